"""The steps that the observer has not sealed, because the session still runs or was interrupted.

The journal says what each such path held before. The project says what it holds now.
"""

import os
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import closing, suppress

from sandbox.changes.timeline import journal
from sandbox.changes.timeline.file_versions import LARGEST_COMPARED
from sandbox.changes.timeline.journal import Author, JournalWriter, Opened, Step, StepRecord
from sandbox.changes.timeline.lifetime import end_of_activity
from sandbox.changes.versions.file_slice import FileSlice
from sandbox.changes.versions.state import (
    UNREADABLE,
    ContentId,
    FileState,
    found_id,
    is_file,
    is_folder,
    same_stamp,
)
from sandbox.changes.versions.store import ContentStore
from sandbox.changes.versions.tree import READ, FileTree
from sandbox.core.linux import locks
from sandbox.record.sessions import SessionFolder

FailureLookup = Callable[[], Container[ContentId]]  # the versions that could not be saved


def follow(opened: dict[bytes, Opened], records: Iterable[StepRecord]) -> None:
    for record in records:
        if type(record) is Opened:
            opened[record.path] = record
        elif type(record) is Step:
            opened.pop(record.path, None)


def steps(
    folder: SessionFolder, opened: dict[bytes, Opened], offset: int, is_over: bool, failures: FailureLookup
) -> Iterator[Step]:
    """`opened` was gathered from `offset` on. An interrupted session's are worked out once, and stored."""
    if not opened or not os.path.isdir(project := folder.info().project):
        return
    if not is_over:
        with FileTree(project, 0) as tree:
            yield from _OpenSteps(folder, tree, opened, None, failures).find(offset)
        return
    path = f"{folder.path}/{journal.TAIL}"
    with open(locks.hold(f"{path}.lock")):
        if not os.path.exists(path):
            with suppress(FileNotFoundError):
                os.unlink(f"{path}.tmp")
            with FileTree(project, READ) as tree, closing(JournalWriter(f"{path}.tmp")) as writer:
                for step in _OpenSteps(folder, tree, opened, end_of_activity(folder), failures).find(offset):
                    writer.add(step)
            os.rename(f"{path}.tmp", path)
    for _, records in journal.frames(path, Step):
        yield from records


def look(tree: FileTree, path: str) -> FileState | None:
    try:
        return tree.full_state(path)[0]
    except PermissionError:
        return UNREADABLE


class _OpenSteps:
    def __init__(
        self,
        folder: SessionFolder,
        tree: FileTree,
        opened: dict[bytes, Opened],
        ended: float | None,
        failures: FailureLookup,
    ) -> None:
        self._folder, self._tree, self._opened, self._ended = folder, tree, opened, ended
        self._store, self._failures = ContentStore(folder), failures
        self._by_inode = {each.before.inode: each for each in opened.values() if each.before}

    def find(self, offset: int) -> Iterator[Step]:
        below: dict[bytes, Step] = {}  # what lies in folders that the session made or moved
        for path, opened in self._opened.items():
            now = look(self._tree, os.fsdecode(path))
            if now is UNREADABLE and is_folder(opened.before):
                now = opened.before
            yield self._step(path, opened.before, now, opened.process)
            if now and is_folder(now) and not (opened.before and opened.before.inode == now.inode):
                yield from self._walk(opened, self._by_inode.get(now.inode), below)
        sealed: dict[bytes, bool] = {}
        if below:
            for _, records in journal.frames(f"{self._folder.path}/{journal.STEPS}", StepRecord, offset):
                sealed |= {r.path: bool(r.after) for r in records if type(r) is Step and r.path in below}
        yield from (step for path, step in below.items() if not sealed.get(path))

    def _walk(self, top: Opened, origin: Opened | None, below: dict[bytes, Step]) -> Iterator[Step]:
        """Gives the steps by which a moved folder's files left their old paths."""
        for text, _ in self._tree.walk(os.fsdecode(top.path), skip_closed=True):
            if (path := os.fsencode(text)) in self._opened or path in below:
                continue
            step = below[path] = self._step(path, None, look(self._tree, text), top.process)
            if origin and is_folder(origin.before):
                step.author, step.wrote = "session", False
                if (old := origin.path + path[len(top.path) :]) not in self._opened:
                    yield Step(old, step.after, None, top.process, moved=True)

    def _step(
        self, path: bytes, before: FileState | None, now: FileState | None, process: int | None
    ) -> Step:
        author: Author = "session"
        may_be_newer = now and not is_folder(now)
        if may_be_newer and self._ended and self._tree.changed_since(os.fsdecode(path), self._ended):
            author = "shared"
        if not now or not is_file(now) or now is UNREADABLE:
            return Step(path, before, now, process, author)
        known = self._by_inode.get(now.inode)
        earlier = known and known.before
        if earlier and is_file(earlier) and self._is_unwritten(os.fsdecode(path), earlier, now):
            return Step(path, before, now.holding(earlier.content_id), process, author)
        return Step(path, before, now.holding(found_id(now)), process, author, wrote=True)

    def _is_unwritten(self, path: str, earlier: FileState, now: FileState) -> bool:
        """A file that was opened for writing has been saved, or has failed to be."""
        if earlier.size != now.size:
            return False
        if (saved := self._store.open(earlier.content_id)) is None:
            return same_stamp(earlier, now) or earlier.content_id not in self._failures()
        with saved, suppress(OSError):  # a write can keep the size and the time
            if now.size <= LARGEST_COMPARED:
                with FileSlice(self._tree.open(path), now.size) as found:
                    return saved.equals(found)
        return same_stamp(earlier, now)
