"""A path from its first touch to its step in the journal: what it held, and what it holds in the end."""

import os
from collections.abc import Iterator, Mapping, Sequence
from stat import S_ISDIR, S_ISREG
from time import monotonic

from msgspec import Struct

from sandbox.changes.timeline.file_versions import FileVersions, Writes
from sandbox.changes.timeline.journal import Author, JournalWriter, Opened, Step
from sandbox.changes.versions.state import UNREADABLE, FileState, is_file, is_folder, same_essence
from sandbox.changes.versions.tree import TOP, FileTree
from sandbox.core.linux import inotify

RENAMING = inotify.CREATE | inotify.DELETE | inotify.MOVED_FROM | inotify.MOVED_TO
_SECONDS_TO_ACT = 1.0  # that a call may take after its answer


class OpenStep(Struct, gc=False):
    """A path that the session has touched since it was last sealed."""

    path: bytes  # absolute
    process: int | None
    time: float  # of its latest call
    before: FileState | None = None
    inode: int = 0  # of the named version that is there now; 0 for one that the session has only just made
    logged: bool = False  # as `Opened`
    expects: int = 0  # the inotify events that the session's calls will cause
    writers: int = 0  # its opens for writing that have not been closed
    opened: bool = False
    updates: bool = False  # opened for reading too, as a database or a mapping is
    seen: bool = False  # an expected event came
    modified: bool = False
    modified_earlier: bool = False  # by the same open, before a checkpoint
    shared: bool = False
    several: bool = False
    linked: bool = False  # what it held was saved by a hard link
    splits: int = 0
    target: "tuple[OpenFolder, bytes] | None" = None  # of its latest rename
    exchange: bool = False

    def is_due(self) -> bool:
        """Its latest call may have yet to act."""
        return bool(self.expects & RENAMING or not self.seen) and monotonic() - self.time < _SECONDS_TO_ACT


class OpenFolder(Struct, gc=False):
    path: bytes
    inode: int | None
    is_new: bool  # the session made it since the last seal, so all in it can be found by a walk
    steps: dict[bytes, OpenStep]  # by name; the empty name is the watched path itself


class StepWriter:
    def __init__(self, project: str, tree: FileTree, journal: JournalWriter, versions: FileVersions) -> None:
        self._project, self._prefix = project, os.fsencode(project).rstrip(b"/") + b"/"
        self._tree, self._journal, self._versions = tree, journal, versions
        self.is_over = False  # the session

    def relative(self, path: bytes) -> str:
        if path.startswith(self._prefix):
            return os.fsdecode(path[len(self._prefix) :]) or TOP
        return os.path.relpath(os.fsdecode(path) or "/", self._project)

    def _relative_bytes(self, path: bytes) -> bytes:
        inside = path.removeprefix(self._prefix)
        return inside if 0 < len(inside) < len(path) else os.fsencode(self.relative(path))

    def inode_of(self, path: bytes) -> int | None:
        try:
            status = self._tree.status(self.relative(path))
        except PermissionError:
            return None
        return status and self._tree.inode(status)

    def begin(self, step: OpenStep, exists: bool) -> None:
        if exists:
            try:
                step.before = state = self._versions.before(self.relative(step.path))
            except PermissionError:
                return  # someone else's folder, which the call cannot enter either
            if state and S_ISREG(state.mode):
                step.inode = state.inode
            if state and ~state.mode & (0o500 if S_ISDIR(state.mode) else 0o400):
                step.expects = inotify.ATTRIB  # we open it up for a moment, to read it
        self.log(step)

    def log(self, step: OpenStep) -> None:
        step.logged = True
        self._journal.add(Opened(self._relative_bytes(step.path), step.before, step.process))

    def end_in_removal(self, step: OpenStep, moved: bool) -> None:
        """The session's own, which leaves nothing to look at."""
        if step.logged:
            self._write(step, None, "shared" if step.shared and step.modified else "session", False, moved)
        step.before, step.inode, step.writers, step.logged = None, 0, 0, False
        step.opened = step.seen = step.modified = step.shared = step.linked = False

    def seal(
        self,
        step: OpenStep,
        named: set[int],
        outside: bool = False,
        last: bool = False,
        moved_to: bytes = b"",
    ) -> bool:
        """Writes its step. True if it stays open: the session may still change it with no further call."""
        path = self.relative(moved_to or step.path)
        is_due = not last and step.is_due()
        is_held = self._is_held(step, path, outside, last, is_due)
        writes: Writes = "seen" if step.modified else "unseen" if step.updates else "none"
        try:
            after, wrote = self._versions.after(path, step.inode, "unknown" if outside else writes, named)
        except PermissionError:
            after, wrote = UNREADABLE if step.seen and not is_folder(step.before) else step.before, False
        self._write_judged(step, after, wrote, outside, is_held)
        stays = is_held or is_due
        if step.linked and not stays and after and after.inode == step.inode:
            self._versions.unlink_saved(step.inode)
        if stays:
            self._reopen(step, after, is_held)
            if step.inode and is_held:
                self._versions.save_before_write(path, step.inode)
            elif step.inode and step.expects & (inotify.DELETE | inotify.MOVED_TO):
                step.linked |= self._versions.save_before_removal(path, step.inode)
        return stays

    def carry(
        self, moves: Sequence[tuple[bytes, bytes]], process: int | None, held: Mapping[bytes, OpenStep]
    ) -> None:
        """A step for all that moved folders took along. In an exchange, a name is left before it is taken."""
        passes = [(True, True)] if len(moves) == 1 else [(True, False), (False, True)]
        known = {self.relative(path): step.before for path, step in held.items()}
        for leaves, arrives in passes:
            for old, new in moves:
                start, top = os.fsencode(self.relative(old)), self.relative(new)
                for path, state in self._below(top, known):
                    if leaves:
                        self._journal.add(
                            Step(start + os.fsencode(path[len(top) :]), state, None, process, moved=True)
                        )
                    if arrives:
                        self._journal.add(Step(os.fsencode(path), None, state, process))

    def _below(self, top: str, known: Mapping[str, FileState | None]) -> Iterator[tuple[str, FileState]]:
        for path, _ in self._tree.walk(top, skip_closed=True):
            if state := known[path] if path in known else self._versions.before(path):
                yield path, state

    def _is_held(self, step: OpenStep, path: str, outside: bool, last: bool, is_due: bool) -> bool:
        """Open for writing inside. Counting alone cannot tell: an open may fail, and two closes may merge."""
        if not (step.writers or step.updates or (step.opened and (outside or step.inode))):
            return False
        is_open = self._versions.is_open_for_writing(path)
        if is_open and (last or not step.writers):
            step.shared, step.writers = True, 1
        elif is_open is False and (step.seen or not is_due):
            step.writers = 0
        return bool(step.writers) and not last

    def _write_judged(
        self, step: OpenStep, after: FileState | None, wrote: bool, outside: bool, is_held: bool
    ) -> None:
        """A step is the session's only on evidence."""
        author: Author = "session"
        if outside and not step.seen:
            after = step.before  # the session's call came to nothing, so the change is not its business
        elif outside:
            author = "outside"
        elif same_essence(step.before, after):
            author = "shared" if step.shared and step.modified_earlier else "session"
        elif step.shared or not (step.seen or is_held) or after is None:
            author = "shared"
        if step.logged or after:
            self._write(step, after, author, wrote)

    def _write(
        self, step: OpenStep, after: FileState | None, author: Author, wrote: bool, moved: bool = False
    ) -> None:
        path = self._relative_bytes(step.path)
        process = None if author == "shared" and step.shared else step.process
        self._journal.add(
            Step(path, step.before, after, process, author, wrote, step.several, moved, self.is_over)
        )

    @staticmethod
    def _reopen(step: OpenStep, state: FileState | None, is_held: bool) -> None:
        step.before, step.inode = state, state.inode if state and is_file(state) else 0
        step.modified_earlier = is_held and (step.modified_earlier or step.modified)
        step.seen = is_held and step.seen
        if not step.is_due():
            step.expects &= ~RENAMING  # that call has failed
        step.modified = step.several = step.logged = False
        step.shared &= is_held
