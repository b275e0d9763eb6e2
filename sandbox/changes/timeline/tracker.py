"""Follows what the session does to files, inside the observer. This is a guard, and it is on the hot path.

A paused call says what the session is about to do, and inotify says what happened, but not who did it. So
each touched path has an open step, which lists the events that the session's calls will cause. Any other
event on that name is someone else's, and seals the step at once. Events are read before each call
that could destroy something.

Invariant: when a call goes on, what it may destroy is saved, unless the same open step made it.

For `echo agent >> a`, the call saves `a` and opens a step with one writer. MODIFY and CLOSE_WRITE are
expected. The user's `echo mine >> a` brings a MODIFY with no writer, which seals the step as `outside`.
The session's `git checkout a` is then a first touch again, and saves the user's version.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

from sandbox.changes.timeline.evidence import EvidenceReader
from sandbox.changes.timeline.file_versions import FileVersions
from sandbox.changes.timeline.journal import CHECKPOINTS, STEPS, JournalWriter, Marked, Relabelled
from sandbox.changes.timeline.open_steps import StepTable
from sandbox.changes.timeline.resting import RestMark
from sandbox.changes.timeline.steps import OpenStep, StepWriter
from sandbox.changes.versions.tree import FileTree
from sandbox.core.guards.saving import Place, WatchCache
from sandbox.core.ipc.events import CheckpointKind
from sandbox.core.ipc.notes import Act
from sandbox.core.linux.inotify import ATTRIB, CREATE, DELETE, MODIFY, MOVED_FROM, MOVED_TO
from sandbox.record.sessions import SessionFolder

MOST_OPEN = 20_000

_DISPLACING = DELETE | MOVED_FROM | MOVED_TO


class Tracker:
    def __init__(self, folder: SessionFolder, project: str, budget: int) -> None:
        self._tree, self._journal = FileTree(project), JournalWriter(f"{folder.path}/{STEPS}")
        self._checkpoints = JournalWriter(f"{folder.path}/{CHECKPOINTS}")
        self._versions = FileVersions(folder, self._tree, self._journal, budget)
        self._steps = StepWriter(project, self._tree, self._journal, self._versions)
        self._table = StepTable(self._tree, self._steps)
        self._evidence = EvidenceReader(self._table, self._steps, self.flush)
        self._checkpoint, self._rest = 0, RestMark(folder)
        self.effects: Callable[[bytes, WatchCache], None] = self._evidence.effects
        self.catch_up: Callable[[], None] = lambda: None

    def before(self, act: Act, place: Place, exists: bool, process: int | None, updates: bool) -> None:
        if self._rest.is_set:
            self._rest.clear()
        watch, where, name = place
        folder = self._table.folders.get(watch)
        step = folder.steps.get(name) if folder else None
        if folder is None or folder.path != where:
            self.catch_up()
        elif step is None:
            if exists:
                self.catch_up()
            elif act == "create" and folder.is_new:  # the commonest call of all
                self._table.count += 1
                step = folder.steps[name] = OpenStep(where + b"/" + name, process, monotonic())
                step.expects, step.writers, step.opened, step.updates = CREATE, 1, True, updates
                return
        elif act != "attributes" or step.expects & _DISPLACING:
            self.catch_up()
            # The commonest deletion is of the step's own new file. It needs no more than this.
            is_new = not (step.before or step.inode) and folder.steps.get(name) is step
            if is_new and act == "delete" and exists and folder.path == where:
                step.several |= step.seen and step.process != process
                step.process, step.time, step.expects = process, monotonic(), step.expects | DELETE
                return
        step = self._table.touch(place, exists, process, act if exists else None)
        if act == "attributes":
            step.expects |= ATTRIB | MODIFY  # setting the modification time alone gives MODIFY
            if step.inode:
                self._versions.expect_new_time(step.inode)
        elif not exists:
            step.expects |= CREATE
            if act == "create":
                step.writers += 1
                step.opened, step.updates = True, updates
            elif act == "mkdir":
                self._table.new_folders.add(step.path)
        elif act == "delete":
            step.expects |= DELETE
            if step.inode:
                self._save_before_removal(step)
        else:
            self._before_write(step, act, updates)
        if self._table.has_looked:
            self.flush()

    def before_move(
        self, act: Act, source: Place, target: Place, process: int | None, exchange: bool
    ) -> None:
        """A rename, or a hard link."""
        if self._rest.is_set:
            self._rest.clear()
        # A second name for the step's own new file destroys nothing. Git stores each object so.
        known = self._table.at(source)
        is_new = known and not (known.before or known.inode or known.expects & _DISPLACING)
        if act == "rename" or not is_new or self._table.at(target):
            self.catch_up()
        origin = self._table.touch(source, True, process, None, acts=act == "rename")
        step = self._table.touch(target, act == "rename", process, "write" if act == "rename" else None)
        if act == "link":
            step.expects |= CREATE
            step.inode = origin.inode
        elif step is not origin:
            origin.expects |= MOVED_FROM
            origin.target, origin.exchange = (self._table.folder(target), target[2]), exchange
            step.expects |= MOVED_TO
            if step.inode and not exchange:
                self._save_before_removal(step)
        if self._table.has_looked:
            self.flush()

    def before_other_name(self, act: Act, place: Place, process: int | None) -> None:
        """The file is about to change through another of its names, so no event will name this one."""
        self.catch_up()
        step = self._table.touch(place, True, process, act)
        step.seen, step.updates = True, step.updates or act != "attributes"
        if step.inode and act == "attributes":
            step.expects |= ATTRIB  # if its mode shuts us out, we open it up by this name
            self._versions.expect_new_time(step.inode)
        elif step.inode:
            self._versions.save_before_write(self._steps.relative(step.path), step.inode)
        self.flush()

    def before_replacing(self, places: Sequence[Place], process: int | None) -> None:
        """The hard-link guard is about to put one copy in the place of these names of a file."""
        self.catch_up()
        for place in places:
            self._table.touch(place, True, process, "write")
        self.flush()

    def after_replacing(self, places: Sequence[Place]) -> None:
        for place in places:
            step = self._table.at(place)
            if step and step.inode and (inode := self._steps.inode_of(step.path)) and inode != step.inode:
                self._versions.pass_on(step.inode, self._steps.relative(step.path))
                step.inode = inode
        self.flush()

    @contextmanager
    def changing(self, path: bytes, process: int | None, was_absent: bool) -> Iterator[None]:
        if self._rest.is_set:
            self._rest.clear()
        step = OpenStep(path, process, monotonic())
        self._steps.begin(step, not was_absent)
        if step.inode:
            self._versions.save_before_write(self._steps.relative(path), step.inode)
        self.flush()
        try:
            yield
            step.seen = step.modified = True
        finally:
            if step.seen and self._steps.inode_of(path) is None:
                self._steps.end_in_removal(step, moved=False)
            else:
                self._steps.seal(step, set(), last=True)
            self.flush()

    def retouches(self, place: Place, process: int | None) -> bool:
        folder = self._table.folders.get(place[0])
        step = folder.steps.get(place[2]) if folder else None
        if not (step and step.opened and step.process == process and (step.seen or step.before is None)):
            return False
        if step.expects & _DISPLACING:
            return False
        step.expects |= ATTRIB | MODIFY
        step.time = monotonic()
        if step.inode:
            self._versions.expect_new_time(step.inode)
        return True

    def rest(self) -> None:
        """Saves git's refs as the session has left them. The user's git replaces them, unseen by us."""
        for folder in filter(None, map(self._table.folders.get, self._table.of_refs)):
            for name, step in list(folder.steps.items()):
                if not (step.writers or step.is_due() or name == b"index" or name.endswith(b".lock")):
                    self._table.seal(folder, name, set())
                    self._versions.save_if_small(self._steps.relative(step.path))
        self.flush()
        if self._table.folders:
            self._rest.set()

    def is_awaiting(self) -> bool:
        return any(step.is_due() for folder in self._table.folders.values() for step in folder.steps.values())

    def is_full(self) -> bool:
        return max(self._table.count, len(self._table.new_folders), len(self._evidence.own_moves)) > MOST_OPEN

    def seal(self, last: bool, are_calls_over: bool) -> set[int | bytes]:
        """Returns the watches that are still needed."""
        named: set[int] = set()
        self._steps.is_over = last
        for key, folder in list(self._table.folders.items()):
            for step in folder.steps.values() if are_calls_over else ():
                step.time = 0
            self._table.seal_folder(folder, named, last)
            if not folder.steps:
                del self._table.folders[key]
        self._table.new_folders.clear()
        self._table.of_refs &= self._table.folders.keys()
        if are_calls_over or len(self._evidence.own_moves) > MOST_OPEN:
            self._evidence.own_moves.clear()
        self._table.count = 0
        self.flush()
        return set(self._table.folders)

    def checkpoint(self, kind: CheckpointKind, label: str) -> int:
        """After `seal`."""
        offset = self._journal.offset
        for folder in self._table.folders.values():
            for step in folder.steps.values():
                self._steps.log(step)  # a reader looks for open steps only after the last checkpoint
        self.flush()
        self._checkpoint += 1
        self._checkpoints.add(Marked(time.time(), kind, _encoded(label), offset))
        self._checkpoints.flush()
        return self._checkpoint

    def relabel(self, number: int, label: str) -> None:
        self._checkpoints.add(Relabelled(number, _encoded(label)))
        self._checkpoints.flush()

    def flush(self) -> None:
        self._table.has_looked = False
        self._tree.release()
        self._journal.flush()

    def close(self) -> None:
        """It seals nothing."""
        self._rest.close()
        self._versions.close()
        self._journal.close()
        self._checkpoints.close()
        self._tree.__exit__()

    def _before_write(self, step: OpenStep, act: Act, updates: bool) -> None:
        if step.inode:
            self._table.has_looked, path = True, self._steps.relative(step.path)
            if not step.opened and self._versions.is_open_for_writing(path):
                step.shared = True
            self._versions.save_before_write(path, step.inode)
        step.opened, step.updates = True, step.updates or updates
        if act == "truncate":
            step.expects |= MODIFY
        else:
            step.writers += 1

    def _save_before_removal(self, step: OpenStep) -> None:
        self._table.has_looked = True
        step.linked |= self._versions.save_before_removal(self._steps.relative(step.path), step.inode)


def _encoded(label: str) -> bytes:
    return label.encode(errors="surrogatepass")
