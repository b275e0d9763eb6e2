"""Saves what a paused call is about to destroy, and no more. This is a guard, and it is on the hot path.

Each name is noted once, under the path that it had when the session began. A file that is only moved or
given a mode is noted but not saved: its inode is watched until a call threatens its bytes. A moved folder is
known again by its inode, so nothing in it is visited. No note depends on whether its call succeeds.
"""

import errno
import os
import time
from enum import Enum, auto
from stat import S_ISDIR, S_ISREG
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from sandbox.changes.versions import journal
from sandbox.changes.versions.file_slice import FileSlice
from sandbox.changes.versions.journal import FirstTouch, FolderEmptied, SaveAttempt, SaveResult
from sandbox.changes.versions.spill import SpillMap
from sandbox.changes.versions.state import ContentId, FileState, original_id
from sandbox.changes.versions.tree import TOP, FileTree
from sandbox.record.sessions import SessionFolder

OVER_BUDGET = "over the budget"

PendingChange = Literal["write", "delete", "move", "attributes"]


class _OriginalBytes(Enum):
    IN_PROJECT = auto()  # and nowhere else
    LINKED = auto()  # also under a link of ours, which a write would reach
    SETTLED = auto()  # copied, or given up


class _WatchedFile(Struct, gc=False, array_like=True):
    content_id: ContentId
    where: _OriginalBytes
    links: int  # at its first touch


# An enum's members are slow to look up on Python 3.11.
_IN_PROJECT, _LINKED, _SETTLED = _OriginalBytes

# The origin of a folder in which nothing needs a note. Any other is a path that is empty or ends in a slash.
_NEW = b"/"

_CACHE_BYTES = 8 << 20
# A rename happens some time after we answer it. Until then, what a path leads to must not be remembered.
_SECONDS_TO_MOVE = 1.0


class Originals:
    def __init__(self, folder: SessionFolder, project: str, budget: int) -> None:
        self._session_path = folder.path
        self._tree = FileTree(project)
        self._budget = budget
        self._may_link = budget > 0
        self._origins: dict[bytes, bytes] = {b"": b""}
        self._cached_bytes = 0
        self._cache_from = 0.0
        self._noted: SpillMap[bytes, bool] = SpillMap(folder.path, bool)
        self._folders: SpillMap[int, bytes] = SpillMap(folder.path, bytes)  # noted ones: inode -> origin
        self._files: SpillMap[int, _WatchedFile] = SpillMap(folder.path, _WatchedFile)  # by inode
        self._in_project = 0
        self._serial = 0
        self._notes: list[bytes] = []
        self._journal = self._saved = -1

    def before(self, action: str, path: bytes, target: bytes | None, exists: bool) -> None:
        if not exists:
            if action in ("write", "create", "mkdir", "link"):
                self._touch(path, None)
                if action == "link" and target is not None:
                    self._touch(target, "move")
                elif action == "mkdir" and path in self._origins:
                    self._origins[path] = _NEW
        elif action == "delete":
            self._touch(path, "delete")
        elif action in ("write", "create"):
            self._touch(path, "write")
        elif action == "attributes":
            self._touch(path, "attributes")
        elif action in ("rename", "exchange"):
            if target is not None:
                self._touch(target, "delete" if action == "rename" else "move")
            self._touch(path, "move")

    def _touch(self, path: bytes, pending: PendingChange | None) -> None:
        folder, _, name = path.rpartition(b"/")
        origin = self._origins.get(folder)
        if origin is None:
            origin = self._find_origin(folder)
        if origin != _NEW and not self._noted.get(origin + name):
            self._examine(path, pending, origin + name)
        elif pending and self._may_be_original(path, pending):
            self._examine(path, pending, None)

    def _may_be_original(self, path: bytes, pending: PendingChange) -> bool:
        """For a name that needs no note, but may lead to a noted file or folder."""
        if pending == "delete":
            watching = bool(self._in_project or self._folders)
        else:
            watching = bool(self._folders if pending == "move" else self._files)
        if not watching:
            return False
        try:
            status = os.lstat(path or b".", dir_fd=self._tree.fileno())
        except OSError as error:
            return error.errno != errno.ENOENT
        if S_ISDIR(status.st_mode):
            # A new folder can carry an original one along.
            return pending == "move" or self._folders.get(self._tree.inode(status)) is not None
        return self._files.get(self._tree.inode(status)) is not None

    def _find_origin(self, folder: bytes) -> bytes:
        unknown = []
        while (origin := self._origins.get(folder)) is None:
            unknown.append(folder)
            folder = folder.rpartition(b"/")[0]
        for folder in reversed(unknown):
            name = folder.rpartition(b"/")[2]
            if origin != _NEW and not self._noted.get(origin + name):
                origin += name + b"/"
            else:
                origin = self._origin_by_inode(folder) if self._folders else _NEW
            self._remember(folder, origin)
        self._tree.release()
        return origin

    def _remember(self, folder: bytes, origin: bytes) -> None:
        if time.monotonic() >= self._cache_from:
            self._cached_bytes += 200 + 2 * len(folder)
            if self._cached_bytes > _CACHE_BYTES:
                self._origins, self._cached_bytes = {b"": b""}, 0
            self._origins[folder] = origin

    def _origin_by_inode(self, folder: bytes) -> bytes:
        try:
            status = self._tree.status(os.fsdecode(folder))
        except PermissionError:
            return _NEW
        origin = self._folders.get(self._tree.inode(status)) if status else None
        return _NEW if origin is None else origin

    def _examine(self, raw_path: bytes, pending: PendingChange | None, origin: bytes | None) -> None:
        """`origin` is given at a name's first touch."""
        path = os.fsdecode(raw_path) or TOP
        try:
            try:
                state = self._tree.state(path)
            except PermissionError:
                return  # someone else's folder, which the call cannot enter either
            if origin is not None:
                self._note(origin, state)
            if state is None:
                return
            if S_ISREG(state.mode) and pending not in (None, "move"):
                self._save(path, state, pending, first_touch=origin is not None)
            elif S_ISDIR(state.mode) and pending == "delete":
                self._note_if_emptied(raw_path, state)
            elif S_ISDIR(state.mode) and pending == "move":
                self._origins = {b"": b""}
                self._cache_from = time.monotonic() + _SECONDS_TO_MOVE
        finally:
            self._tree.release()
            self._write_notes()

    def _note(self, origin: bytes, state: FileState | None) -> None:
        self._noted.put(origin, True)
        if state and S_ISREG(state.mode):
            known = self._files.get(state.inode)
            if known is None:
                self._serial += 1
                self._in_project += 1
                known = _WatchedFile(original_id(self._serial), _IN_PROJECT, state.links)
                self._files.put(state.inode, known)
            state = state.holding(known.content_id)
        elif state and S_ISDIR(state.mode) and origin:
            self._folders.put(state.inode, origin + b"/")
        self._notes.append(FirstTouch(origin or TOP.encode(), state).encode())

    def _note_if_emptied(self, path: bytes, state: FileState) -> None:
        """The inode of a removed folder is soon another's, so it must not stay known."""
        origin = self._folders.get(state.inode)
        if origin is None:
            return
        try:
            names = self._tree.names(os.fsdecode(path))
        except PermissionError:
            return
        if all(self._noted.get(origin + os.fsencode(name)) for name in names):
            self._folders.drop(state.inode)
            self._origins.pop(path, None)
            self._notes.append(FolderEmptied(state).encode())

    def _save(self, path: str, state: FileState, pending: PendingChange | None, first_touch: bool) -> None:
        known = self._files.get(state.inode)
        if known is None:
            return
        content, where, links = known.content_id, known.where, known.links
        if where == _SETTLED or pending == ("attributes" if where == _IN_PROJECT else "delete"):
            return
        self._in_project -= where == _IN_PROJECT
        # A link of ours to a file that stays in the project would show in its count of links.
        if pending == "delete" and (first_touch or state.links == 1) and self._link(path, content):
            self._files.put(state.inode, _WatchedFile(content, _LINKED, links))
            self._notes.append(SaveAttempt(SaveResult.LINKED, content, state).encode())
            return
        self._copy(path, state, content)
        if links > 1:
            # Its other names are yet to be met.
            self._files.put(state.inode, _WatchedFile(content, _SETTLED, links))
        else:
            self._files.drop(state.inode)

    def _link(self, path: str, content: ContentId) -> bool:
        """A link takes no more of the disk than the file did, so the budget does not count it."""
        if not self._may_link:
            return False
        self._open_files()
        try:
            fd, name = self._tree.place(path)
            os.link(name, content, src_dir_fd=fd, dst_dir_fd=self._saved, follow_symlinks=False)
        except OSError:
            return False
        return True

    def _copy(self, path: str, state: FileState, content: ContentId) -> None:
        reason = OVER_BUDGET
        if state.size <= self._budget:
            self._open_files()
            try:
                fd = self._tree.open(path)
            except OSError as error:
                reason = f"it could not be read ({error.strerror})"
            else:
                with FileSlice(fd, state.size) as source:
                    size = source.save_as(content, self._saved)
                self._budget -= size
                self._notes.append(
                    SaveAttempt(SaveResult.COPIED, content, replace(state, size=size)).encode()
                )
                return
        self._notes.append(SaveAttempt(SaveResult.FAILED, content, state, reason).encode())

    def _open_files(self) -> None:
        if self._saved < 0:
            os.makedirs(f"{self._session_path}/originals", 0o700, exist_ok=True)
            self._saved = os.open(f"{self._session_path}/originals", os.O_PATH | os.O_DIRECTORY)

    def _write_notes(self) -> None:
        if not self._notes:
            return
        if self._journal < 0:
            self._journal = os.open(
                f"{self._session_path}/journal", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600
            )
            self._notes.insert(0, journal.HEADER)
        data = b"".join(self._notes)
        self._notes.clear()
        while data:
            data = data[os.write(self._journal, data) :]
