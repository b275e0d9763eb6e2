"""Many more random cases than whole sessions have time for: the calls are announced here, in one process."""

import contextlib
import os
import shutil
import subprocess
import tempfile

import pytest

from sandbox.changes.diff import ledger_builder
from sandbox.changes.diff.patch import Patcher
from sandbox.changes.diff.review import SessionReview
from sandbox.changes.versions import spill, transactions
from tests.review.operations import Operations
from tests.review.played import PlayedSession, run_undo
from tests.review.trees import as_git_sees, differences, exactly, populate, reported, snapshot

SEEDS = int(os.environ.get("REVIEW_SEEDS", "60"))


class Killed(BaseException):
    pass


def play(host, seed, **options):
    """Returns the session's folder and its changes."""
    session = PlayedSession(host)
    with contextlib.chdir(host.project):
        Operations(seed, session.announce, **options).run(5 + seed % 50)
    return session.folder, session.close()


def start(host, seed, **options):
    populate(host.project, seed, **options)
    return exactly(host.project)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_changes_undo_and_redo_are_exact(host, seed, monkeypatch):
    if seed % 5 == 0:
        monkeypatch.setattr(spill, "IN_MEMORY", 3)
    before = start(host, seed)
    folder, changes = play(host, seed)
    after = exactly(host.project)
    assert reported(changes) == differences(before, after)
    assert all(change["process"] == 1 and not change["unsaved"] for change in changes)
    for _ in range(2):
        assert run_undo(folder) == 0
        assert exactly(host.project) == before
        if before != after:
            assert run_undo(folder, redo=True) == 0
            assert exactly(host.project) == after


@pytest.mark.parametrize("seed", range(SEEDS // 4))
def test_small_batches_lose_nothing(host, seed, monkeypatch):
    monkeypatch.setattr(ledger_builder, "BATCH", 4)
    before = start(host, seed, hard_links=False)
    folder, changes = play(host, seed + 30, hard_links=False)
    assert reported(changes) == differences(before, snapshot(host.project))
    assert run_undo(folder) == 0
    assert exactly(host.project) == before


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_an_undo_that_stops_at_any_step_is_finished_by_the_next(host, seed):
    before = start(host, seed)
    folder, _ = play(host, seed + 20)
    after = exactly(host.project)

    def die(label, done, total):
        if label == ("preparing", "writing")[seed % 2] and done == seed % total:
            raise Killed

    with pytest.raises(Killed):
        run_undo(folder, progress=die)
    assert run_undo(folder) == 0
    assert exactly(host.project) == before
    assert all(edit.finished for edit in transactions.every(folder))
    assert run_undo(folder, redo=True) == 0
    assert exactly(host.project) == after


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_git_apply_turns_the_old_tree_into_the_new(host, seed):
    start(host, seed, plain=True, hard_links=False)
    copy = shutil.copytree(host.project, host.root / "copy", symlinks=True)
    subprocess.run(["find", copy, "-mindepth", "1", "-type", "d", "-empty", "-delete"], check=True)
    folder, _ = play(host, seed + 10, plain=True)
    with SessionReview(folder) as review:
        patcher = Patcher(review)
        shown = [entry for entry in review.entries if entry.changed and not entry.moved_to]
        (host.root / "patch").write_bytes(b"".join(line for e in shown for line in patcher.lines(e)))
    host.git("apply", "--allow-empty", "--whitespace=nowarn", host.root / "patch", cwd=copy)
    assert as_git_sees(snapshot(copy)) == as_git_sees(snapshot(host.project))


@pytest.mark.parametrize("seed", range(SEEDS // 6))
def test_with_the_state_folder_on_another_file_system(host, seed):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as state:
        assert os.stat(state).st_dev != host.project.stat().st_dev
        host.env["XDG_STATE_HOME"] = state
        before = start(host, seed, hard_links=False)
        folder, _ = play(host, seed + 30)
        after = snapshot(host.project)
        assert run_undo(folder) == 0
        assert exactly(host.project) == before
        assert run_undo(folder, redo=True) == 0
        assert snapshot(host.project) == after
