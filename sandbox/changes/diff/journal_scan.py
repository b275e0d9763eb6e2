"""Finds the paths that a direct run may have changed, from its journal and the project as it is now."""

import os
from collections.abc import Iterable, Iterator
from stat import S_IFREG, S_ISDIR, S_ISREG
from typing import Any

from sandbox.changes.versions import journal
from sandbox.changes.versions.file_slice import FileSlice
from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.spill import SpillMap
from sandbox.changes.versions.tree import TOP, FileState, FileTree, is_folder, join, parents, split
from sandbox.record.sessions import SessionFolder

StateTuple = tuple[Any, ...]  # a State as a plain tuple; empty where nothing was

_UNKNOWN_FILE = FileState(S_IFREG | 0o644, 0, 0, 0, 1, 0, 0)


class JournalScan:
    def __init__(self, folder: SessionFolder, project: FileTree) -> None:
        self._project = project
        self._before: SpillMap[bytes, StateTuple] = SpillMap(folder.path)
        # The origin of each folder that holds something which was not noted.
        self._folders: SpillMap[int, str] = SpillMap(folder.path)
        self._files: SpillMap[int, tuple[str, StateTuple]] = SpillMap(
            folder.path
        )  # as first seen, with their path
        self._saves: SpillMap[bytes, tuple[bytes, StateTuple]] = SpillMap(folder.path)
        self._listed: SpillMap[bytes, bool] = SpillMap(folder.path)
        self._home = folder.path
        self.spent = 0  # of the budget
        for note in journal.read(f"{folder.path}/journal"):
            self._take(note)

    def entries(self, unexplained: Iterable[tuple[str, str]]) -> Iterator[LedgerEntry]:
        """Each path once. An entry whose owner is `unknown` has a `before` that is only a guess."""
        if self._folders:
            self._find_carried()
        for path, now in self._now():
            if entry := self._entry(path, now):
                yield entry
                # The path that it came from goes next, so that they meet in one batch.
                first = self._files.get(now.inode) if now else None
                if first and self._state(first[0]) is None:
                    yield from filter(None, [self._entry(first[0], None)])
        for action, path in unexplained:
            yield from filter(None, [self._unexplained(action, path)])

    def before(self, path: str) -> FileState | None:
        row = self._before.get(os.fsencode(path))
        return FileState._make(row) if row else None

    def save_of(self, content: str) -> tuple[bytes, FileState] | None:
        """How the content was saved, and the file's state at that moment."""
        save = self._saves.get(content.encode())
        return (save[0], FileState._make(save[1])) if save else None

    def _take(self, note: journal.JournalRecord) -> None:
        kind, name, state = note
        if kind == journal.FOUND:
            if state and S_ISREG(state.mode):
                first = self._files.get(state.inode)
                if first and first[1][-1] == state.content:
                    state = FileState._make(
                        first[1]
                    )  # by now it may have been changed through its other name
                else:
                    self._files.put(state.inode, (os.fsdecode(name), tuple(state)))
            elif state and S_ISDIR(state.mode) and name != TOP.encode():
                self._folders.put(state.inode, os.fsdecode(name))
            self._before.put(name, tuple(state or ()))
        elif state and kind == journal.EMPTIED:
            self._folders.drop(state.inode)
        elif state:
            self._saves.put(name, (kind, tuple(state)))
            self.spent += state.size if kind == journal.COPIED else 0

    def _state(self, path: str) -> FileState | None:
        try:
            return self._project.state(path)
        except PermissionError:
            return None

    def _stayed(self, path: str, now: FileState) -> bool:
        return path == TOP or self._folders.get(now.inode) == path

    def _now(self) -> Iterator[tuple[str, FileState | None]]:
        """The noted paths, and all that is below those that are now another folder."""
        for key in self._before.keys_in_order():
            if not self._listed.get(key):
                path = os.fsdecode(key)
                now = self._state(path)
                yield path, now
                if now and is_folder(now) and not self._stayed(path, now):
                    yield from ((below, state) for below, state, _ in self._walk(path, now))

    def _walk(self, top: str, state: FileState) -> Iterator[tuple[str, FileState, str | None]]:
        """With each path comes its origin, if only a moved folder took it there."""
        pending = [(top, self._folders.get(state.inode))]
        while pending:
            folder, folder_origin = pending.pop()
            for path, state in self._project.children(folder):
                origin = None
                if folder_origin is not None:
                    origin = join(folder_origin, split(path)[1])
                    origin = None if self._before.get(os.fsencode(origin)) is not None else origin
                yield path, state, origin
                if S_ISDIR(state.mode) and (inner := self._folders.get(state.inode) or origin) != path:
                    pending.append((path, inner))

    def _find_carried(self) -> None:
        """What a moved folder took along untouched was, before, just what it is now."""
        carried: SpillMap[bytes, StateTuple] = SpillMap(self._home)
        walked: SpillMap[bytes, bool] = SpillMap(self._home)
        if all(self._is_in_place(inode) for inode in self._folders.keys_in_order()):
            return
        for key in self._before.keys_in_order():
            top = os.fsdecode(key)
            now = None if walked.get(key) else self._state(top)
            if not now or not is_folder(now) or self._stayed(top, now):
                continue
            for path, state, origin in self._walk(top, now):
                if S_ISDIR(state.mode):
                    walked.put(os.fsencode(path), True)
                if origin is not None:
                    carried.put(os.fsencode(origin), tuple(self._as_first_seen(origin, state)))
        for key in carried.keys_in_order():
            row = carried.get(key) or ()
            self._before.put(key, row)
            if S_ISDIR(row[0]):
                self._folders.put(FileState._make(row).inode, os.fsdecode(key))

    def _is_in_place(self, inode: int) -> bool:
        now = self._state(self._folders.get(inode) or TOP)
        return now is not None and now.inode == inode

    def _as_first_seen(self, origin: str, state: FileState) -> FileState:
        if not S_ISREG(state.mode):
            return state
        if first := self._files.get(state.inode):
            return FileState._make(first[1])
        state = state._replace(content=f"m{state.inode}")
        self._files.put(state.inode, (origin, tuple(state)))
        return state

    def _entry(self, path: str, now: FileState | None) -> LedgerEntry | None:
        key = os.fsencode(path)
        row = self._before.get(key)
        if self._listed.get(key):
            return None
        self._listed.put(key, True)
        if not row and not now:
            return None
        return LedgerEntry(
            path, self._as_saved(FileState._make(row)) if row else None, now and self._named(path, now)
        )

    def _as_saved(self, before: FileState) -> FileState:
        save = self.save_of(before.content) if S_ISREG(before.mode) else None
        return before._replace(size=save[1].size) if save and save[1].size != before.size else before

    def _named(self, path: str, now: FileState) -> FileState:
        """A file that no call could write keeps the name of its original content."""
        if not S_ISREG(now.mode):
            return now
        content = f"a{now.inode}"
        if first := self._files.get(now.inode):
            original = FileState._make(first[1])
            save = self.save_of(original.content)
            unwritten = save is None or save[0] == journal.LINKED
            if original.size == now.size and (unwritten or self._is_intact(path, now, original)):
                content = original.content
        return FileState._make((*now[:-1], content))

    def _is_intact(self, path: str, now: FileState, original: FileState) -> bool:
        """For a file that was opened for writing. It is worth knowing only where it has other names."""
        if now.links == 1 or now.mtime != original.mtime:
            return False
        try:
            with (
                FileSlice.whole(os.open(f"{self._home}/originals/{original.content}", os.O_RDONLY)) as saved,
                FileSlice.whole(self._project.open(path)) as found,
            ):
                return saved.equals(found)
        except OSError:
            return False

    def _unexplained(self, action: str, path: str) -> LedgerEntry | None:
        if self._listed.get(os.fsencode(path)):
            return None
        self._listed.put(os.fsencode(path), True)
        now = self._state(path)
        first = self._files.get(now.inode) if now else None
        if now and first and FileState._make(first[1]).links > 1:
            return LedgerEntry(path, self._as_saved(FileState._make(first[1])), self._named(path, now))
        is_new = action in ("create", "mkdir", "link")
        if now is None and (is_new or any(self._was_replaced(parent) for parent in parents(path))):
            return None
        if is_folder(now) and action == "write":
            return None
        entry = LedgerEntry(path, None if is_new else now or _UNKNOWN_FILE, now and self._named(path, now))
        entry.owner = "unknown"
        return entry

    def _was_replaced(self, folder: str) -> bool:
        if self._before.get(os.fsencode(folder)) is None:
            return False
        now = self._state(folder)
        return now is None or not self._stayed(folder, now)
