"""A step is the session's only on evidence, and what it destroys of the user's is kept."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from sandbox.changes.diff.following import CheckpointFollower
from sandbox.changes.diff.net_changes import NetChanges
from sandbox.changes.timeline.journal import Step
from sandbox.changes.timeline.resting import resting_since
from sandbox.changes.timeline.timeline import Timeline
from sandbox.changes.versions.contents import ContentFinder
from sandbox.changes.versions.state import FileState
from sandbox.changes.versions.tree import FileTree
from tests.review.driven import DrivenSession
from tests.review.played import PlayedSession, run_undo
from tests.review.trees import snapshot
from tests.support.host import eventually, write

OUTSIDE = "something outside the session changed it too"


def append(path, text):
    with open(path, "a") as file:
        file.write(text)


def overwritten(host):
    return [item["subject"] for item in host.report()["attention"] if item["kind"] == "overwrote"]


@pytest.mark.parametrize("sealed", [False, True], ids=["at once", "after a checkpoint"])
def test_an_edit_that_the_session_overwrites_is_saved_and_reported(host, sealed):
    host.repository({"a": "old\n", "kept": "old\n"})
    with DrivenSession(host) as session:
        session.sh("echo agent >> a; echo agent >> kept")
        if sealed:
            session.checkpoint()
        append(host.project / "a", "mine\n")
        append(host.project / "kept", "mine\n")
        session.sh("git checkout -q -- a; echo more >> kept")
        assert "overwrote your edit of a;" in session.end()
    assert overwritten(host) == ["a"]
    assert "the session overwrote your edit" in host.sandbox("report").stdout
    saved = [path.read_bytes() for path in host.state.glob("sessions/*/[co]*/o*")]
    assert b"old\nagent\nmine\n" in saved


def test_a_file_that_the_session_takes_away_comes_back_with_the_users_edit(host):
    for name in ("deleted", "moved"):
        write(host.project / name, "old\n")
    with DrivenSession(host) as session:
        session.sh("echo agent >> deleted; echo agent >> moved; mkdir -p new/sub; echo agent > new/own")
        for name in ("deleted", "moved", "new/sub/notes"):
            append(host.project / name, "mine\n")
        session.sh("rm -r deleted new; mv moved elsewhere")
    assert overwritten(host) == ["deleted", "new/sub/notes"]
    host.sandbox("undo", "--yes", check=True)
    found = {path: content for path, (_, content) in snapshot(host.project).items() if content}
    assert found == {
        "deleted": b"old\nagent\nmine\n",
        "moved": b"old\nagent\nmine\n",
        "new/sub/notes": b"mine\n",
    }


def test_a_recycled_watch_is_no_evidence(host):
    file = write(host.project / "src/a", "old\n")
    with DrivenSession(host) as session:
        session.sh("echo agent >> src/a")
        session.python("for i in range(4500): os.mkdir(f'd{i}'); open(f'd{i}/f', 'w').close()")
        append(file, "mine\n")
    result = host.sandbox("undo", "--yes", "--path", "src")
    assert result.returncode == 1 and f"src/a: {OUTSIDE}" in result.stdout
    assert file.read_text() == "old\nagent\nmine\n"


@pytest.mark.parametrize("how", ["move the folder away and back", "replace the folder", "overflow the queue"])
def test_what_no_watch_saw_is_the_users(host, how):
    file = write(host.project / "src/a", "old\n")
    session = PlayedSession(host)
    with session.announce("write", b"src/a"):
        append(file, "agent\n")
    session.saving.catch_up()
    if how == "overflow the queue":
        with open("/proc/sys/fs/inotify/max_queued_events") as limit:
            others = [write(host.project / f"src/{name}", "") for name in "xy"]
            for number in range(int(limit.read()) + 1):
                os.utime(others[number % 2])
    elif how == "replace the folder":
        os.rename(file.parent, host.root / "away")
        shutil.copytree(host.root / "away", file.parent)
    else:
        os.rename(file.parent, host.root / "away")
        append(host.root / "away/a", "mine\n")
        os.rename(host.root / "away", file.parent)
    append(file, "mine\n")
    session.close()
    assert run_undo(session.folder) == 1
    assert file.read_text().endswith("mine\n")


@pytest.mark.parametrize("stays_open", [False, True])
@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_an_open_file_that_others_write_too_is_no_evidence(host, mode, stays_open):
    path = host.project / "app.db"
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"PRAGMA journal_mode = {mode}; CREATE TABLE t (v); INSERT INTO t VALUES (1)")
    with DrivenSession(host) as session, closing(sqlite3.connect(path)) as database:
        session.python("db = sqlite3.connect('app.db'); db.execute('SELECT * FROM t').fetchall()")
        database.executescript("INSERT INTO t VALUES (2)")
        if not stays_open:
            database.close()
        session.python("db.close()")
        session.end()
    host.sandbox("undo", "--yes")
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("SELECT * FROM t").fetchall() == [(1,), (2,)]


def test_a_granted_folder_is_summarised_diffed_and_restored(host):
    library, single = host.project.parent / "lib", write(host.home / "notes/todo", "old\n")
    for name, text in {"x": "x\n", "y": "y\n", ".gitignore": "*.o\n"}.items():
        write(library / name, text)
    before = snapshot(library)
    with DrivenSession(host, "--write", "../lib", "--write", single) as session:
        session.sh("rm ../lib/x; echo own > own")
        session.checkpoint()
        session.sh(f"cd ../lib; echo new >> y; mkdir d; echo o > d/z.o; echo new > {single}")
        assert session.api.rewind(1, [library / "y"]) == {} and (library / "y").read_text() == "y\n"
        assert "2 files (+2 -2), 1 deleted, 1 ignored by git" in session.end()
    assert "deleted   ../lib/x" in host.sandbox("diff", "--stat").stdout
    assert "-x\n" in host.sandbox("diff", "--path", "../lib").stdout
    assert "../" not in host.sandbox("diff", "--path", ".").stdout
    host.sandbox("undo", "--yes", check=True)
    assert snapshot(library) == before and single.read_text() == "old\n"


def test_an_edit_from_before_the_sessions_first_touch_is_reported_where_it_is_plainly_gone(host):
    names = ("checked-out", "deleted", "edited", "moved", "rewritten")
    host.repository(dict.fromkeys((*names, "untouched"), "one\ntwo\n"))
    with DrivenSession(host) as session:
        for name in names:
            append(host.project / name, "mine\n")
        session.sh(
            "git checkout -q checked-out; rm deleted untouched; sed -i s/one/1/ edited; mv moved there"
        )
        session.sh("echo new > rewritten")
    assert sorted(overwritten(host)) == ["checked-out", "deleted", "rewritten"]


def test_a_file_that_was_only_moved_comes_back_after_the_user_overwrote_it(host):
    write(host.project / "old", "precious\n")
    host.run("mv old new", check=True)
    write(host.project / "new", "mine\n")
    assert host.sandbox("undo", "--yes").returncode == 1
    host.sandbox("undo", "--yes", "--force", check=True)
    assert [(path.name, path.read_text()) for path in host.project.iterdir()] == [("old", "precious\n")]


def test_a_late_copy_does_not_take_a_forged_file_for_the_checkpoints(host, monkeypatch):
    monkeypatch.chdir(host.project)
    session, file = PlayedSession(host), host.project / "a"
    with session.announce("create", b"a"):
        file.write_text("real")
    session.checkpoint()
    stamp = file.stat()
    eventually(
        lambda: (
            file.write_text("fake") and file.stat().st_ctime > Timeline(session.folder).checkpoints[1].time
        )
    )
    os.utime(file, ns=(0, stamp.st_mtime_ns))
    CheckpointFollower(session.folder, b"", 1 << 30).catch_up(1)
    session.end()
    assert not list(host.state.glob("sessions/*/contents/*"))


def test_an_edit_just_after_a_resting_session_was_killed_is_the_users(host):
    for name in ("both", "own"):
        write(host.project / name, "old\n")
    with DrivenSession(host) as session:
        session.sh("echo agent | tee -a both own")
        eventually(lambda: resting_since(session.api.folder))
        session.kill()
    append(host.project / "both", "mine\n")
    assert session.api.rewind(0) == {"both": OUTSIDE}
    assert [(host.project / name).read_text() for name in ("both", "own")] == ["old\nagent\nmine\n", "old\n"]


@pytest.mark.parametrize("seen_as", ["create", "write"])
def test_the_users_new_file_is_not_taken_for_a_hard_link_whose_inode_it_got(host, seen_as):
    session = PlayedSession(host)
    mine = host.project / "mine"

    def is_born_later():
        mine.unlink(missing_ok=True)
        return write(mine, "mine\n").stat().st_mtime > session.info.started

    eventually(is_born_later)
    removed = FileState(0o100644, 3, 0, mine.stat().st_ino, 2, 0, 0, "o1")
    with FileTree(str(host.project)) as project, ContentFinder(session.end(), project, None) as contents:
        changes = NetChanges(
            Timeline(session.folder), [Step(b"gone", removed, None)], project, contents, True
        )
        owners = {entry.path: entry.owner for entry in changes.entries([(seen_as, "mine")])}
    assert owners == {"gone": "session", "mine": "unknown"}
