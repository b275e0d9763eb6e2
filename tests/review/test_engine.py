"""Many more random cases than whole sessions have time for: the calls are announced here, in one process."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time

import pytest

from sandbox.changes.diff import closing, ledger_builder
from sandbox.changes.diff.closing_inputs import ClosingInputs
from sandbox.changes.diff.patch import Patcher
from sandbox.changes.diff.review import SessionReview
from sandbox.changes.versions import spill, transactions
from sandbox.changes.versions.originals import Originals
from sandbox.cli.undo_flow import undo
from sandbox.core.folders import Folders
from sandbox.core.ipc.events import Actor, Exec, FileEvent
from sandbox.core.policy.model import HistorySettings
from sandbox.record import sessions
from sandbox.record.writer import Writer
from tests.review.operations import Operations
from tests.review.trees import as_git_sees, differences, exactly, link_groups, populate, reported, snapshot

SEEDS = int(os.environ.get("REVIEW_SEEDS", "60"))


class Killed(BaseException):
    pass


def play(host, seed, **options):
    """Returns the session's folder and its changes."""
    project = str(host.project)
    folder, lock = sessions.create(Folders.of(host.env))
    info = sessions.Info(folder.id, project, ["operations"], time.time())
    folder.save(info)
    originals, writer = Originals(folder, project, 1 << 30), Writer(folder.store, folder.id)
    linked = {
        path: os.lstat(f"{project}/{path}") for paths, n in link_groups(project) if n > 1 for path in paths
    }
    actor = Actor(0, 2, "operations")
    writer.add(Exec(info.command, str(project), None, actor=actor))

    @contextlib.contextmanager
    def announce(action, path, target):
        originals.before(action, path, target, os.path.lexists(path))
        fields = {"folder": os.path.isdir(path) or None, "exchange": action == "exchange" or None}
        fields |= {key: f"{project}/{os.fsdecode(p)}" for key, p in (("path", path), ("target", target)) if p}
        yield
        writer.add(
            FileEvent("rename" if fields["exchange"] else action, area="project", actor=actor, **fields)
        )

    with contextlib.chdir(project):
        Operations(seed, announce, **options).run(5 + seed % 50)
    # As the closing pass would: a file that was changed through another of its names.
    found = [path for path, status in linked.items() if _was_changed(f"{project}/{path}", status)]
    for path in found:
        writer.add(FileEvent("write", path=f"{project}/{path}", area="project", found="closing pass"))
    writer.close()
    changes = [
        change._asdict()
        for change in closing.close(folder, HistorySettings(), bool(found), ClosingInputs(b"", {}))
    ]
    folder.save(info._replace(ended=time.time(), reason="exited"))
    os.close(lock)
    return folder, changes


def _was_changed(path, status):
    with contextlib.suppress(OSError):
        return os.lstat(path).st_ctime_ns != status.st_ctime_ns


def start(host, seed, **options):
    populate(host.project, seed, **options)
    return exactly(host.project)


def run_undo(folder, redo=False, progress=lambda *_: None):
    with SessionReview(folder, progress) as review:
        return undo(review, [], None, redo, force=False, yes=True, dry_run=False)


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
