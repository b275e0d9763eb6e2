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
from collections.abc import Callable, Sequence
from time import monotonic

from sandbox.changes.timeline.file_versions import FileVersions
from sandbox.changes.timeline.journal import CHECKPOINTS, STEPS, JournalWriter, Marked, Relabelled
from sandbox.changes.timeline.steps import RENAMING, OpenFolder, OpenStep, StepWriter
from sandbox.changes.versions.tree import FileTree
from sandbox.core.guards.saving import Place, WatchCache
from sandbox.core.ipc.events import CheckpointKind
from sandbox.core.ipc.notes import UNWATCHED, Act
from sandbox.core.linux import inotify
from sandbox.core.linux.inotify import ATTRIB, CLOSE_WRITE, CREATE, DELETE, MODIFY, MOVED_FROM, MOVED_TO
from sandbox.record.sessions import SessionFolder

MOST_OPEN = 20_000

# One command's version of a file is also saved before the next command's, for `undo --process`.
_LARGEST_BETWEEN_COMMANDS = 1 << 20
_MOST_BETWEEN_COMMANDS = 100  # of one path, between two checkpoints

_DISPLACING = DELETE | MOVED_FROM | MOVED_TO
_LOSING = inotify.IGNORED | inotify.MOVE_SELF | inotify.OVERFLOW

# What moves with a file from one name to another.
_OF_THE_FILE = ("inode", "writers", "opened", "updates", "modified", "modified_earlier", "shared", "linked")


class Tracker:
    def __init__(self, folder: SessionFolder, project: str, budget: int) -> None:
        self._tree, self._journal = FileTree(project), JournalWriter(f"{folder.path}/{STEPS}")
        self._checkpoints = JournalWriter(f"{folder.path}/{CHECKPOINTS}")
        self._versions = FileVersions(folder, self._tree, self._journal, budget)
        self._steps = StepWriter(project, self._tree, self._journal, self._versions)
        self._folders: dict[int | bytes, OpenFolder] = {}  # by watch, or by path where there is none
        self._new_folders: set[bytes] = set()
        self._own_moves: set[int] = set()  # by cookie, until their second event
        self._returning: tuple[OpenFolder, bytes] | None = None  # the second move of an exchange
        self._open = self._checkpoint = 0
        self._has_looked = False
        self.catch_up: Callable[[], None] = lambda: None

    def before(self, act: Act, place: Place, exists: bool, process: int | None, updates: bool) -> None:
        watch, where, name = place
        folder = self._folders.get(watch)
        step = folder.steps.get(name) if folder else None
        if folder is None or folder.path != where:
            self.catch_up()
        elif step is None:
            if exists:
                self.catch_up()
            elif act == "create" and folder.is_new:  # the commonest call of all
                self._open += 1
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
        step = self._touch(place, exists, process, act if exists else None)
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
                self._new_folders.add(step.path)
        elif act == "delete":
            step.expects |= DELETE
            if step.inode:
                self._save_before_removal(step)
        else:
            self._before_write(step, act, updates)
        if self._has_looked:
            self.flush()

    def before_move(
        self, act: Act, source: Place, target: Place, process: int | None, exchange: bool
    ) -> None:
        """A rename, or a hard link."""
        # A second name for the step's own new file destroys nothing. Git stores each object so.
        known = self._step_at(source)
        is_new = known and not (known.before or known.inode or known.expects & _DISPLACING)
        if act == "rename" or not is_new or self._step_at(target):
            self.catch_up()
        origin = self._touch(source, True, process, None, acts=act == "rename")
        step = self._touch(target, act == "rename", process, "write" if act == "rename" else None)
        if act == "link":
            step.expects |= CREATE
            step.inode = origin.inode
        elif step is not origin:
            origin.expects |= MOVED_FROM
            origin.target, origin.exchange = (self._folder(target), target[2]), exchange
            step.expects |= MOVED_TO
            if step.inode and not exchange:
                self._save_before_removal(step)
        if self._has_looked:
            self.flush()

    def before_other_name(self, act: Act, place: Place, process: int | None) -> None:
        """The file is about to change through another of its names, so no event will name this one."""
        self.catch_up()
        step = self._touch(place, True, process, act)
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
            self._touch(place, True, process, "write")
        self.flush()

    def after_replacing(self, places: Sequence[Place]) -> None:
        for place in places:
            step = self._step_at(place)
            if step and step.inode and (inode := self._steps.inode_of(step.path)) and inode != step.inode:
                self._versions.pass_on(step.inode, self._steps.relative(step.path))
                step.inode = inode
        self.flush()

    def retouches(self, place: Place, process: int | None) -> bool:
        folder = self._folders.get(place[0])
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

    def _step_at(self, place: Place) -> OpenStep | None:
        folder = self._folders.get(place[0])
        return folder.steps.get(place[2]) if folder and folder.path == place[1] else None

    def effects(self, data: bytes, watches: WatchCache) -> None:
        folders = self._folders
        for watch, mask, cookie, name in inotify.parse(data):
            folder = folders.get(watch)
            step = folder.steps.get(name) if folder else None
            if cookie and self._is_own_move(folder, name, mask, cookie):
                continue
            if mask & _LOSING:
                self._lose(watch, mask, watches)
            elif folder is None or step is None:
                continue
            elif mask & step.expects & DELETE:
                step.expects &= ~DELETE
                self._removed(folder, name)
            elif mask & MODIFY and (step.writers or step.expects & MODIFY):
                step.seen = True
                step.modified |= step.opened
            elif mask & CLOSE_WRITE:
                step.seen, step.shared = step.seen or step.writers > 0, step.shared or not step.writers
                step.writers -= step.writers > 0
            elif not mask & step.expects or mask & MOVED_TO:
                self._seal_for_stranger(folder, name, mask)
            elif mask & MOVED_FROM:
                self._own_moves.add(cookie)
                self._moved(folder, name, bool(mask & inotify.IS_FOLDER))
            else:
                step.expects &= ~(mask & CREATE)
                step.seen = True
                if step.inode and mask & CREATE:
                    self._seal(folder, name, set())  # so that no crash takes an original for a new file
        if self._has_looked:
            self.flush()

    def is_awaiting(self) -> bool:
        return any(step.is_due() for folder in self._folders.values() for step in folder.steps.values())

    def is_full(self) -> bool:
        return max(self._open, len(self._new_folders), len(self._own_moves)) > MOST_OPEN

    def seal(self, last: bool, are_calls_over: bool) -> set[int | bytes]:
        """Returns the watches that are still needed."""
        named: set[int] = set()
        self._steps.is_over = last
        for key, folder in list(self._folders.items()):
            for step in folder.steps.values() if are_calls_over else ():
                step.time = 0
            self._seal_folder(folder, named, last)
            if not folder.steps:
                del self._folders[key]
        self._new_folders.clear()
        if are_calls_over or len(self._own_moves) > MOST_OPEN:
            self._own_moves.clear()
        self._open = 0
        self.flush()
        return set(self._folders)

    def checkpoint(self, kind: CheckpointKind, label: str) -> int:
        """After `seal`."""
        offset = self._journal.offset
        for folder in self._folders.values():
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
        self._has_looked = False
        self._tree.release()
        self._journal.flush()

    def close(self) -> None:
        """It seals nothing."""
        self._versions.close()
        self._journal.close()
        self._checkpoints.close()
        self._tree.__exit__()

    def _folder(self, place: Place) -> OpenFolder:
        watch, path, _ = place
        folder = self._folders.get(key := watch if watch >= 0 else path)
        if folder is None or folder.path != path:
            if folder:  # someone else has moved it
                self._seal_folder(folder, set(), True)
            self._has_looked = True
            is_new = path in self._new_folders
            folder = self._folders[key] = OpenFolder(path, self._steps.inode_of(path), is_new, {})
        return folder

    def _touch(
        self, place: Place, exists: bool, process: int | None, threat: Act | None, acts: bool = True
    ) -> OpenStep:
        folder, name = self._folders.get(place[0]), place[2]
        if folder is None or folder.path != place[1]:
            folder = self._folder(place)
        step, splits = folder.steps.get(name), 0
        if step and step.process != process and acts:
            if threat and self._is_worth_a_step(step, threat):
                splits = step.splits + 1
                self._seal(folder, name, set())
                step = folder.steps.get(name)
            if step:
                step.several, step.process = step.several or step.seen, process
        if step:
            step.time = monotonic()
            return step
        self._open += 1
        step = folder.steps[name] = OpenStep(
            place[1] + b"/" + name if name else place[1], process, monotonic()
        )
        step.splits, step.shared = splits, place[0] == UNWATCHED
        if exists or not folder.is_new:
            self._has_looked = True
            self._steps.begin(step, exists)
        return step

    def _is_worth_a_step(self, step: OpenStep, threat: Act) -> bool:
        if threat == "attributes" or (threat == "delete" and step.before is None):
            return False
        if step.writers or not step.seen or step.splits >= _MOST_BETWEEN_COMMANDS or b"/.git/" in step.path:
            return False
        self._has_looked = True
        try:
            status = self._tree.status(self._steps.relative(step.path))
        except PermissionError:
            return False
        return status is not None and status.st_size <= _LARGEST_BETWEEN_COMMANDS

    def _before_write(self, step: OpenStep, act: Act, updates: bool) -> None:
        if step.inode:
            self._has_looked, path = True, self._steps.relative(step.path)
            if not step.opened and self._versions.is_open_for_writing(path):
                step.shared = True
            self._versions.save_before_write(path, step.inode)
        step.opened, step.updates = True, step.updates or updates
        if act == "truncate":
            step.expects |= MODIFY
        else:
            step.writers += 1

    def _save_before_removal(self, step: OpenStep) -> None:
        self._has_looked = True
        step.linked |= self._versions.save_before_removal(self._steps.relative(step.path), step.inode)

    def _is_own_move(self, folder: OpenFolder | None, name: bytes, mask: int, cookie: int) -> bool:
        if cookie in self._own_moves:
            self._own_moves.remove(cookie)
        elif self._returning and self._returning[0] is folder and self._returning[1] == name:
            self._returning = None
            self._own_moves.add(cookie)
        else:
            return False
        return True

    def _removed(self, folder: OpenFolder, name: bytes, moved: bool = False) -> None:
        step = folder.steps[name]
        if step.logged or step.expects & RENAMING:
            self._steps.end_in_removal(step, moved)
        if not step.expects & RENAMING:
            del folder.steps[name]
            self._open -= 1

    def _moved(self, folder: OpenFolder, name: bytes, is_folder: bool) -> None:
        origin = folder.steps[name]
        origin.expects &= ~MOVED_FROM
        assert origin.target
        new_folder, new_name = origin.target
        step, origin.target = new_folder.steps.get(new_name), None
        if step is None:  # the call took so long that we gave it up
            self._seal(folder, name, set(), outside=True)
            return
        if is_folder or origin.exchange:
            self._carry([(origin.path, step.path), *[(step.path, origin.path)] * origin.exchange], origin)
        for field in _OF_THE_FILE:
            ours, theirs = getattr(origin, field), getattr(step, field)
            setattr(step, field, ours)
            setattr(origin, field, theirs)
        step.expects = step.expects & ~MOVED_TO | origin.expects & (ATTRIB | MODIFY)
        step.seen = True
        if origin.exchange:
            origin.seen, origin.expects = True, origin.expects | step.expects & (ATTRIB | MODIFY)
            self._returning = new_folder, new_name
            self._seal(folder, name, set())
        else:
            self._removed(folder, name, moved=True)
        if step.inode or is_folder or origin.exchange:
            self._seal(new_folder, new_name, set())  # so that no crash takes an original for a new file

    def _carry(self, moves: list[tuple[bytes, bytes]], mover: OpenStep) -> None:
        """What is open below the moved folders is sealed under its old name first."""
        self._has_looked = True
        held: dict[bytes, OpenStep] = {}
        named: set[int] = set()
        for folder in self._folders.values():
            for old, new in moves:
                if folder.path == old or folder.path.startswith(old + b"/"):
                    folder.path, folder.is_new = new + folder.path[len(old) :], False
                    for name, step in list(folder.steps.items()):
                        path = new + step.path[len(old) :]
                        if self._steps.seal(step, named, moved_to=path):
                            step.path, held[path] = path, step
                        else:
                            del folder.steps[name]
                    break
        self._steps.carry(moves, mover.process, held)
        for step in held.values():
            self._steps.log(step)

    def _seal_for_stranger(self, folder: OpenFolder, name: bytes, mask: int) -> None:
        if mask & RENAMING:
            step = folder.steps[name]
            step.writers, step.opened = 0, False  # what the session has open is no longer at this name
        self._seal(folder, name, set(), outside=True)

    def _lose(self, watch: int, mask: int, watches: WatchCache) -> None:
        """With events missing, nothing shows whose a change is."""
        watches.forget(watch, below=not mask & inotify.IGNORED)
        if mask & inotify.OVERFLOW:
            for each in self._folders.values():
                for step in each.steps.values():
                    step.shared = True
        elif mask & inotify.IGNORED and (folder := self._folders.pop(watch, None)):
            self._seal_folder(folder, set(), True)

    def _seal_folder(self, folder: OpenFolder, named: set[int], last: bool) -> None:
        folder.is_new = False
        is_replaced = bool(folder.steps) and self._steps.inode_of(folder.path) != folder.inode
        for name in list(folder.steps):
            self._seal(folder, name, named, is_replaced, last or is_replaced)

    def _seal(
        self, folder: OpenFolder, name: bytes, named: set[int], outside: bool = False, last: bool = False
    ) -> None:
        self._has_looked, step = True, folder.steps[name]
        if self._steps.seal(step, named, outside, last):
            self._steps.log(step)
        else:
            del folder.steps[name]
            self._open -= 1


def _encoded(label: str) -> bytes:
    return label.encode(errors="surrogatepass")
