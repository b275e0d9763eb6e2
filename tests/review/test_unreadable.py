"""What cannot be read is never taken for absent, empty or unchanged."""

import os
import sqlite3
import subprocess
from contextlib import closing

import prctl
import pytest

from sandbox.changes.diff.closing import ensure_ledger
from sandbox.changes.diff.review import SessionReview
from sandbox.changes.restore.undo import plan_undo
from sandbox.changes.stage import overlay, stages
from sandbox.changes.versions import ledger
from sandbox.changes.versions.file_slice import FileSlice
from sandbox.cli.undo_flow import UndoOptions, undo
from sandbox.core.folders import Folders
from sandbox.core.ipc.events import FileEvent, Gap
from sandbox.record import sessions
from tests.review.played import PlayedSession
from tests.support.host import write


@pytest.fixture
def lock_out(monkeypatch):
    """Closes a folder to this process as another user's would be: its mode can be neither passed nor lent."""
    had = prctl.cap_effective.dac_override

    def close(folder, mode=0):
        monkeypatch.setattr(os, "geteuid", lambda: 0)
        prctl.cap_effective.dac_override = prctl.cap_effective.dac_read_search = False
        folder.chmod(mode)
        with pytest.raises(PermissionError):
            os.listdir(folder)

    yield close
    prctl.cap_effective.dac_override = prctl.cap_effective.dac_read_search = had


def session(host, *calls, then=()):
    """A session whose observer was killed, with no ledger yet. Each call is an act, a path and a script."""
    played = PlayedSession(host, 1 << 20)
    for action, path, script in calls:
        with played.announce(action, path.encode()):
            subprocess.run(["sh", "-c", script], cwd=host.project, check=True)
        played.saving.catch_up()
    for each in then:
        played.writer.add(each)
    return played.end(sealed=False)


def changes(folder):
    ensure_ledger(folder)
    return {change.path: change for change in ledger.changes(ledger.read(folder))}


def refusals(folder):
    with SessionReview(folder) as review:
        plan = plan_undo(review, lambda _: True, force=False)
    return {refusal.path: refusal.reason for refusal in plan.refusals}, [step.path for step in plan.steps]


@pytest.mark.parametrize("mode", [0, 0o400], ids=["no listing", "no search"])
def test_a_new_folder_that_cannot_be_read_is_named_and_kept(host, lock_out, mode):
    folder = session(host, ("mkdir", "data", "mkdir data; touch data/rows"))
    lock_out(host.project / "data")
    (host.project / "data").chmod(mode)
    assert "could not be read" in changes(folder)["data"].unsaved
    assert refusals(folder) == ({"data": "the folder holds files that stay"}, [])


def test_a_file_that_cannot_be_looked_at_is_neither_deleted_nor_left_out(host, lock_out):
    write(host.project / "src/old", "old\n")
    acts = {"src/old": "write", "src/new": "create", "other": "create"}
    calls = [(act, path, f"echo new > {path}") for path, act in acts.items()]
    folder = session(host, *calls)
    lock_out(host.project / "src")
    found = changes(folder)
    assert (found["src/old"].change, found["src/new"].change) == ("modified", "created")
    assert "could not be read" in found["src/old"].unsaved and "could not be read" in found["src/new"].unsaved
    refused, steps = refusals(folder)
    assert list(refused) == ["src/new", "src/old"] and steps == ["other"]

    (host.project / "src").chmod(0o755)
    with SessionReview(folder) as review:
        assert undo(review, UndoOptions(["src/old"], force=True, yes=True)) == 0
    assert (host.project / "src/old").read_text() == "old\n"


def test_objects_stay_if_the_references_cannot_be_read(host, lock_out):
    write(host.project / ".git/refs/heads/main", "0\n")
    (host.project / ".git/objects").mkdir()
    folder = session(host, ("create", ".git/objects/new", ": > .git/objects/new"))
    os.utime(host.project / ".git/refs/heads/main", (0, 0))
    assert refusals(folder) == ({}, [".git/objects/new"])
    lock_out(host.project / ".git/refs/heads")
    assert refusals(folder) == ({".git/objects/new": "part of its repository cannot be read"}, [])


def test_a_stage_that_cannot_be_read_is_not_copied_in_part(tmp_path, lock_out):
    write(tmp_path / "upper/closed/work", "work\n")
    (tmp_path / "copy").mkdir()
    lock_out(tmp_path / "upper/closed")
    (tmp_path / "upper/closed").chmod(0o400)
    with pytest.raises(PermissionError):
        overlay.copy_layer(str(tmp_path / "upper"), str(tmp_path / "copy"))


def test_a_stage_that_cannot_be_read_still_waits(host, lock_out):
    host.run("touch work", "--stage", check=True)
    ((_, info),) = sessions.every(folders := Folders.of(host.env))
    lock_out(next(host.state.glob("stages/*")))
    assert stages.is_pending(folders, info)


def test_an_edit_of_the_users_is_known_although_the_record_is_damaged(host):
    write(host.project / "a", "old\n")
    mine = FileEvent("write", path=f"{host.project}/a", area="project")
    folder = session(host, ("write", "a", "echo agent >> a; echo mine >> a"), then=[mine])
    with closing(sqlite3.connect(folder.store)) as database, database:
        database.execute("UPDATE events SET line = 'damaged' WHERE seq = 3")
    folder.save(folder.info()._replace(ended=None, reason=None))
    refused, steps = refusals(folder)
    assert list(refused) == ["a"] and not steps


def test_a_file_is_never_restored_in_part(host, monkeypatch):
    write(host.project / "a", "old and whole\n")
    folder = session(host, ("write", "a", "echo new > a"))
    copy_to = FileSlice.copy_to

    def shrinking(source, target):
        os.chmod(f"{folder.path}/contents/o1", 0o600)
        os.truncate(f"{folder.path}/contents/o1", 3)
        return copy_to(source, target)

    with SessionReview(folder) as review:
        monkeypatch.setattr(FileSlice, "copy_to", shrinking)
        assert undo(review, UndoOptions(yes=True)) == 1
    assert (host.project / "a").read_text() == "new\n"


@pytest.mark.parametrize(
    ("missed", "exact"),
    [
        ("the host replaced /p/.git/config, which lifted its wall for a moment", True),
        ("the host replaced ran in place of the program that was judged", False),
    ],
)
def test_only_a_lifted_wall_is_a_gap_that_loses_no_event(host, missed, exact):
    folder = session(host, ("create", "a", ": > a"), then=[Gap(missed, 1)])
    result = host.sandbox("undo", "--yes", "--process", "1", folder.id)
    assert (result.returncode, (host.project / "a").exists()) == ((0, False) if exact else (1, True))


def test_a_time_beyond_the_journals_range(host):
    file = write(host.project / "a", "old\n")
    os.utime(file, (0, 2**33 + 2**32))
    assert file.stat().st_mtime_ns >= 2**63
    host.run("rm a; echo b > b; touch -d 2400-01-01 b", check=True)
    assert "+b\n" in host.sandbox("diff").stdout
    host.sandbox("undo", "--yes", check=True)
    assert [(path.name, path.read_text()) for path in host.project.iterdir()] == [("a", "old\n")]


@pytest.mark.parametrize("command", [["diff"], ["undo", "--yes"]])
def test_an_empty_path_selects_nothing(host, command):
    host.run("touch a", check=True)
    result = host.sandbox(*command, "--path", "", refused=True)
    assert "--path: cannot be empty" in result.stderr
    assert (host.project / "a").exists()
