"""Finds the paths that a direct run may have changed, from its journal and the project as it is now."""

import os
from collections.abc import Iterable, Iterator
from stat import S_ISDIR, S_ISREG

from msgspec import Struct
from msgspec.structs import replace

from sandbox.changes.diff import actors, unexplained
from sandbox.changes.diff.v1 import journal
from sandbox.changes.diff.v1.journal import FirstTouch, SaveAttempt, SaveResult
from sandbox.changes.diff.v1.owners import DirectOwners
from sandbox.changes.versions.file_slice import FileSlice
from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.spill import SpillMap
from sandbox.changes.versions.state import UNREADABLE, ContentId, FileState, carried_id, is_folder, result_id
from sandbox.changes.versions.tree import TOP, FileTree, join, parents, split
from sandbox.record.sessions import SessionFolder, SessionState


class _OriginalFile(Struct, gc=False, array_like=True):
    """As first seen, under the first of its names."""

    path: bytes
    state: FileState


class JournalScan:
    def __init__(self, folder: SessionFolder, project: FileTree, state: SessionState) -> None:
        self._folder, self._project, self._owners = folder, project, DirectOwners(folder, project, state)
        self._before: SpillMap[bytes, FileState | None] = SpillMap(folder.path, FileState | None)
        # By inode, the origin of each folder that holds something which was not noted.
        self._folders: SpillMap[int, bytes] = SpillMap(folder.path, bytes)
        self._files: SpillMap[int, _OriginalFile] = SpillMap(folder.path, _OriginalFile)  # by inode
        self._saves: SpillMap[bytes, SaveAttempt] = SpillMap(folder.path, SaveAttempt)  # by content id
        self._listed: SpillMap[bytes, bool] = SpillMap(folder.path, bool)
        self._session_path, self._began = folder.path, folder.info().started * 1e9
        self.spent = 0  # of the budget
        for record in journal.read(f"{folder.path}/journal"):
            if isinstance(record, FirstTouch):
                self._take(record.path, record.state)
            elif isinstance(record, SaveAttempt):
                self._saves.put(record.content_id.encode(), record)
                self.spent += record.state.size if record.result is SaveResult.COPIED else 0
            else:
                self._folders.drop(record.state.inode)

    def entries(self, strays: Iterable[tuple[str, str]]) -> Iterator[LedgerEntry]:
        """Each path once. An entry whose owner is `unknown` has a `before` that is only a guess."""
        if self._folders:
            self._find_carried()
        for path, now in self._now():
            if entry := self._entry(path, now):
                yield entry
                # The path that it came from goes next, so that they meet in one batch.
                first = self._files.get(now.inode) if now else None
                if first and self._state(origin := os.fsdecode(first.path)) is None:
                    yield from filter(None, [self._entry(origin, None)])
        for action, path in strays:
            yield from filter(None, [self._unexplained(action, path)])

    def before(self, path: str) -> FileState | None:
        return self._before.get(os.fsencode(path))

    def failure_of(self, content_id: ContentId) -> str | None:
        save = self.save_of(content_id)
        return save.reason if save and save.result is SaveResult.FAILED else None

    def attribute(self, entries: list[LedgerEntry]) -> None:
        histories, is_whole = actors.follow(self._folder, self._folder.info().project, entries)
        for entry in entries:
            self._owners.judge(entry, histories.get(entry.path), is_whole)

    def save_of(self, content_id: ContentId) -> SaveAttempt | None:
        """The last attempt to save that content."""
        return self._saves.get(content_id.encode())

    def _take(self, path: bytes, state: FileState | None) -> None:
        if state and S_ISREG(state.mode):
            first = self._files.get(state.inode)
            if first and first.state.content_id == state.content_id:
                state = first.state  # by now it may have been changed through its other name
            else:
                self._files.put(state.inode, _OriginalFile(path, state))
        elif state and S_ISDIR(state.mode) and path != TOP.encode():
            self._folders.put(state.inode, path)
        self._before.put(path, state)

    def _origin_of(self, inode: int) -> str | None:
        origin = self._folders.get(inode)
        return None if origin is None else os.fsdecode(origin)

    def _state(self, path: str) -> FileState | None:
        try:
            return self._project.state(path)
        except PermissionError:
            return UNREADABLE

    def _stayed(self, path: str, now: FileState) -> bool:
        return path == TOP or self._origin_of(now.inode) == path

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
        pending = [(top, self._origin_of(state.inode))]
        while pending:
            folder, folder_origin = pending.pop()
            for path, state in self._project.readable_children(folder):
                origin = None
                if folder_origin is not None:
                    origin = join(folder_origin, split(path)[1])
                    origin = None if os.fsencode(origin) in self._before else origin
                yield path, state, origin
                if S_ISDIR(state.mode) and (inner := self._origin_of(state.inode) or origin) != path:
                    pending.append((path, inner))

    def _find_carried(self) -> None:
        """What a moved folder took along untouched was, before, just what it is now."""
        carried: SpillMap[bytes, FileState] = SpillMap(self._session_path, FileState)
        walked: SpillMap[bytes, bool] = SpillMap(self._session_path, bool)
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
                    carried.put(os.fsencode(origin), self._as_first_seen(origin, state))
        for key in carried.keys_in_order():
            before = carried.get(key)
            self._before.put(key, before)
            if before and S_ISDIR(before.mode):
                self._folders.put(before.inode, key)

    def _is_in_place(self, inode: int) -> bool:
        now = self._state(self._origin_of(inode) or TOP)
        return now is not None and now.inode == inode

    def _as_first_seen(self, origin: str, state: FileState) -> FileState:
        if not S_ISREG(state.mode):
            return state
        if first := self._files.get(state.inode):
            return first.state
        state = state.holding(carried_id(state.inode))
        self._files.put(state.inode, _OriginalFile(os.fsencode(origin), state))
        return state

    def _entry(self, path: str, now: FileState | None) -> LedgerEntry | None:
        key = os.fsencode(path)
        if self._listed.get(key):
            return None
        self._listed.put(key, True)
        before = self._before.get(key)
        if not before and not now:
            return None
        if now is UNREADABLE and is_folder(before):
            now = before
        return LedgerEntry(path, before and self._as_saved(before), now and self._named(path, now))

    def _as_saved(self, before: FileState) -> FileState:
        save = self.save_of(before.content_id) if S_ISREG(before.mode) else None
        return replace(before, size=save.state.size) if save and save.state.size != before.size else before

    def _named(self, path: str, now: FileState) -> FileState:
        """A file that no call could write keeps the name of its original content."""
        if not S_ISREG(now.mode) or now is UNREADABLE:
            return now
        content = result_id(now.inode)
        if first := self._files.get(now.inode):
            original = first.state
            save = self.save_of(original.content_id)
            unwritten = save is None or save.result is SaveResult.LINKED
            if original.size == now.size and (unwritten or self._is_intact(path, now, original)):
                content = original.content_id
        return now.holding(content)

    def _is_intact(self, path: str, now: FileState, original: FileState) -> bool:
        """For a file that was opened for writing. It is worth knowing only where it has other names."""
        if now.links == 1 or now.mtime != original.mtime:
            return False
        try:
            with (
                FileSlice.whole(
                    os.open(f"{self._session_path}/originals/{original.content_id}", os.O_RDONLY)
                ) as saved,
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
        is_linked = first and first.state.links > 1
        if (
            now
            and first
            and is_linked
            and unexplained.may_be_another_name(action, path, self._project, self._began)
        ):
            return LedgerEntry(path, self._as_saved(first.state), self._named(path, now))
        if now is None and any(self._was_replaced(parent) for parent in parents(path)):
            return None
        return unexplained.entry_for(action, path, now and self._named(path, now))

    def _was_replaced(self, folder: str) -> bool:
        if os.fsencode(folder) not in self._before:
            return False
        now = self._state(folder)
        return now is None or not self._stayed(folder, now)
