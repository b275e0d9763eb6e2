"""Reads inotify's events against the open steps: each was expected, or shows that someone else was there."""

from collections.abc import Callable

from sandbox.changes.timeline.open_steps import StepTable
from sandbox.changes.timeline.steps import RENAMING, OpenFolder, OpenStep, StepWriter
from sandbox.core.guards.saving import WatchCache
from sandbox.core.linux import inotify
from sandbox.core.linux.inotify import ATTRIB, CLOSE_WRITE, CREATE, DELETE, MODIFY, MOVED_FROM, MOVED_TO

_LOSING = inotify.IGNORED | inotify.MOVE_SELF | inotify.OVERFLOW

# What moves with a file from one name to another.
_OF_THE_FILE = ("inode", "writers", "opened", "updates", "modified", "modified_earlier", "shared", "linked")


class EvidenceReader:
    def __init__(self, table: StepTable, steps: StepWriter, flush: Callable[[], None]) -> None:
        self._table, self._steps, self._flush = table, steps, flush
        self.own_moves: set[int] = set()  # by cookie, until their second event
        self._returning: tuple[OpenFolder, bytes] | None = None  # the second move of an exchange

    def effects(self, data: bytes, watches: WatchCache) -> None:
        folders = self._table.folders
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
                self._table.remove(folder, name)
            elif mask & MODIFY and (step.writers or step.expects & MODIFY):
                step.seen = True
                step.modified |= step.opened
            elif mask & CLOSE_WRITE:
                step.seen, step.shared = step.seen or step.writers > 0, step.shared or not step.writers
                step.writers -= step.writers > 0
            elif not mask & step.expects or mask & MOVED_TO:
                self._seal_for_stranger(folder, name, mask)
            elif mask & MOVED_FROM:
                self.own_moves.add(cookie)
                self._moved(folder, name, bool(mask & inotify.IS_FOLDER))
            else:
                step.expects &= ~(mask & CREATE)
                step.seen = True
                if step.inode and mask & CREATE:
                    self._table.seal(folder, name, set())  # so that no crash takes an original for a new file
        if self._table.has_looked:
            self._flush()

    def _is_own_move(self, folder: OpenFolder | None, name: bytes, mask: int, cookie: int) -> bool:
        if cookie in self.own_moves:
            self.own_moves.remove(cookie)
        elif self._returning and self._returning[0] is folder and self._returning[1] == name:
            self._returning = None
            self.own_moves.add(cookie)
        else:
            return False
        return True

    def _moved(self, folder: OpenFolder, name: bytes, is_folder: bool) -> None:
        origin = folder.steps[name]
        origin.expects &= ~MOVED_FROM
        assert origin.target
        new_folder, new_name = origin.target
        step, origin.target = new_folder.steps.get(new_name), None
        if step is None:  # the call took so long that we gave it up
            self._table.seal(folder, name, set(), outside=True)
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
            self._table.seal(folder, name, set())
        else:
            self._table.remove(folder, name, moved=True)
        if step.inode or is_folder or origin.exchange:
            self._table.seal(new_folder, new_name, set())  # so that no crash takes an original for a new file

    def _carry(self, moves: list[tuple[bytes, bytes]], mover: OpenStep) -> None:
        """What is open below the moved folders is sealed under its old name first."""
        self._table.has_looked = True
        held: dict[bytes, OpenStep] = {}
        named: set[int] = set()
        for folder in self._table.folders.values():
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
        self._table.seal(folder, name, set(), outside=True)

    def _lose(self, watch: int, mask: int, watches: WatchCache) -> None:
        """With events missing, nothing shows whose a change is."""
        watches.forget(watch, below=not mask & inotify.IGNORED)
        if mask & inotify.OVERFLOW:
            for each in self._table.folders.values():
                for step in each.steps.values():
                    step.shared = True
        elif mask & inotify.IGNORED and (folder := self._table.folders.pop(watch, None)):
            self._table.seal_folder(folder, set(), True)
