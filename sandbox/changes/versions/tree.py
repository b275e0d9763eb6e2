"""A folder that the sandbox could write, entered through descriptors: any depth, any modes, and no link."""

import errno
import os
from collections.abc import Iterator
from contextlib import suppress
from stat import S_IMODE, S_ISDIR, S_ISLNK, S_ISREG
from typing import Self

from msgspec.structs import replace

from sandbox.changes.versions.attributes import read_attributes
from sandbox.changes.versions.state import NO_CONTENT, FileState, mtime_of
from sandbox.core.linux import detours
from sandbox.core.linux.beneath import open_beneath

TOP = "."
READ, WRITE = 0o500, 0o700

_OPEN_FOLDERS = 64
_FOLDER = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG)


def split(path: str) -> tuple[str, str]:
    folder, _, name = path.rpartition("/")
    return folder or TOP, name


def join(folder: str, name: str) -> str:
    return name if folder == TOP else f"{folder}/{name}"


def parents(path: str) -> Iterator[str]:
    """Nearest first, without the top."""
    while path := path.rpartition("/")[0]:
        yield path


def is_outside(path: str) -> bool:
    """In a folder that was granted, or in a linked worktree's repository."""
    return path.startswith("../") or path == ".."


def _way_up(path: str) -> tuple[str, str]:
    """The `..` that a path begins with, and the rest."""
    names = path.split("/")
    count = next((count for count, name in enumerate(names) if name != ".."), len(names))
    return "/".join(names[:count]) or TOP, "/".join(names[count:])


def depth(path: str) -> int:
    return -1 if path == TOP else path.count("/")


class FileTree:
    """A folder of ours that lacks the `needed` permissions gets them until `release`."""

    def __init__(self, root: str, needed: int = READ) -> None:
        self._root = os.open(root, _FOLDER)
        self._device = os.fstat(self._root).st_dev
        self._needed = needed if os.geteuid() else 0
        self._open: dict[str, int] = {}
        self.owed_modes: dict[str, int] = {}  # of folders; set by `release`

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.release()
        finally:
            os.close(self._root)

    def fileno(self) -> int:
        return self._root

    def inode(self, status: os.stat_result) -> int:
        """Tells apart the file systems within the tree, yet outlasts a reboot that renumbers the top one."""
        other = status.st_dev << 36 if status.st_dev != self._device else 0
        return (status.st_ino ^ other) & (2**63 - 1)

    def folder(self, path: str) -> int:
        """A descriptor that is valid until the next call on this tree."""
        if (fd := self._open.get(path)) is not None:
            return fd
        if path == TOP:
            return self._keep(TOP, os.dup(self._root))
        parent, name = split(path)
        try:
            if detour := detours.are_in_use() and is_outside(path) and detours.find(self._real(path)):
                return self._keep(path, open_beneath(*detour, _FOLDER & ~os.O_NOFOLLOW))
            if parent in self._open and name != "..":
                return self._keep(path, os.open(name, _FOLDER, dir_fd=self._open[parent]))
            if is_outside(path):
                return self._folder_outside(path)
            return self._keep(path, open_beneath(self._root, path, _FOLDER & ~os.O_NOFOLLOW))
        except PermissionError:
            if not self._needed or name == "..":
                raise
        known, rest = _way_up(path)
        fd = self.folder(known)
        for name in filter(None, rest.split("/")):
            known = join(known, name)
            self._forget(known)
            fd = self._keep(known, open_beneath(fd, name, _FOLDER & ~os.O_NOFOLLOW))
        return fd

    def _folder_outside(self, path: str) -> int:
        up, rest = _way_up(path)
        if not rest:
            self._open[up] = os.open(up, _FOLDER, dir_fd=self._root)
            return self._open[up]
        return self._keep(path, open_beneath(self.folder(up), rest, _FOLDER & ~os.O_NOFOLLOW))

    def place(self, path: str) -> tuple[int, str]:
        """Its open folder, and its name there."""
        folder, _, name = path.rpartition("/")
        if detour := detours.are_in_use() and is_outside(path) and detours.at(self._real(path)):
            return detour
        return self._open.get(folder) or self.folder(folder or TOP), name

    def _real(self, path: str) -> str:
        return os.path.normpath(f"{os.readlink(f'/proc/self/fd/{self._root}')}/{path}")

    def status(self, path: str) -> os.stat_result | None:
        try:
            fd, name = self.place(path)
            return os.lstat(name, dir_fd=fd)
        except OSError as error:
            if error.errno in _GONE:
                return None
            raise

    def changed_since(self, path: str, time: float) -> bool:
        """In any way, by a clock that no process can set. True where we cannot look."""
        try:
            status = self.status(path)
        except PermissionError:
            return True
        return status is not None and status.st_ctime > time

    def state(self, path: str) -> FileState | None:
        status = self.status(path)
        return self.state_of(path, status) if status else None

    def state_of(self, path: str, status: os.stat_result) -> FileState | None:
        mode, inode, device, links, uid, gid, size = status[:7]
        target = b""
        if S_ISLNK(mode):
            fd, name = self.place(path)
            try:
                target = os.readlink(os.fsencode(name), dir_fd=fd)
            except OSError as error:
                if error.errno not in (*_GONE, errno.EINVAL):
                    raise
                return None  # it was replaced just now
        elif path in self.owed_modes and S_ISDIR(mode):
            mode = mode & ~0o7777 | self.owed_modes[path]
        if device != self._device or inode >> 63:
            inode = self.inode(status)
        return FileState(mode, size, mtime_of(status), inode, links, uid, gid, NO_CONTENT, target)

    def full_state(self, path: str) -> tuple[FileState | None, int]:
        """With its attributes, unless its mode keeps us from them; and its ctime."""
        status = self.status(path)
        if not (status and (state := self.state_of(path, status))):
            return None, 0
        try:
            attributes = b"" if state.target else self.attributes(path)
        except PermissionError:
            attributes = b""
        return replace(state, attributes=attributes) if attributes else state, status.st_ctime_ns

    def attributes(self, path: str) -> bytes:
        """Packed, for `FileState.attributes`. Empty for what is gone. PermissionError if we are kept out."""
        try:
            fd, name = self.place(path)
            try:
                return read_attributes(f"/proc/self/fd/{fd}/{name}")
            except PermissionError:
                return self._attributes_of_closed(fd, name)
        except OSError as error:
            if error.errno in _GONE:
                return b""
            raise

    def _attributes_of_closed(self, folder: int, name: str) -> bytes:
        handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
        again = f"/proc/self/fd/{handle}"
        try:
            mode = os.fstat(handle).st_mode
            if not self._needed or S_ISLNK(mode):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)
            os.chmod(again, S_IMODE(mode) | 0o400)
            try:
                return read_attributes(again, follow=True)
            finally:
                os.chmod(again, S_IMODE(mode))
        finally:
            os.close(handle)

    def names(self, path: str) -> list[str]:
        """Empty for what is no folder. PermissionError if we are kept out."""
        try:
            fd = os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=self.folder(path))
        except OSError as error:
            if error.errno in _GONE:
                return []
            raise
        try:
            return os.listdir(fd)
        finally:
            os.close(fd)

    def children(self, folder: str) -> Iterator[tuple[str, FileState]]:
        prefix = join(folder, "")
        for name in self.names(folder):
            try:
                state = self.state_of(path := prefix + name, os.lstat(name, dir_fd=self.folder(folder)))
            except OSError as error:
                if error.errno not in _GONE:
                    raise
            else:
                if state:
                    yield path, state

    def readable_children(self, folder: str) -> Iterator[tuple[str, FileState]]:
        """For a caller that must go on, and that tells of a closed folder by way of `keeps_us_out`."""
        with suppress(PermissionError):
            yield from self.children(folder)

    def keeps_us_out(self, folder: str) -> bool:
        try:
            os.close(os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=self.folder(folder)))
        except OSError as error:
            return error.errno not in _GONE
        return False

    def walk(self, top: str, skip_closed: bool = False) -> Iterator[tuple[str, FileState]]:
        """Everything below `top`, each folder before what it holds."""
        pending, children = [top], self.readable_children if skip_closed else self.children
        while pending:
            for path, state in children(pending.pop()):
                if S_ISDIR(state.mode):
                    pending.append(path)
                yield path, state

    def open(self, path: str) -> int:
        """Opens a regular file for reading, and never anything else."""
        return self.open_with_status(path)[0]

    def open_with_status(self, path: str) -> tuple[int, os.stat_result]:
        fd, name = self.place(path)
        handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=fd)
        again = f"/proc/self/fd/{handle}"
        try:
            status = os.fstat(handle)
            if not S_ISREG(status.st_mode):
                raise OSError(errno.EINVAL, "not a regular file", path)
            if status.st_mode & 0o400 or not self._needed or status.st_uid != os.geteuid():
                return os.open(again, os.O_RDONLY | os.O_NONBLOCK), status
            os.chmod(again, S_IMODE(status.st_mode) | 0o400)
            try:
                return os.open(again, os.O_RDONLY | os.O_NONBLOCK), status
            finally:
                os.chmod(again, S_IMODE(status.st_mode))
        finally:
            os.close(handle)

    def read(self, path: str, limit: int) -> bytes | None:
        """None for what is missing, not a regular file, or too large."""
        try:
            with open(self.open(path), "rb") as file:
                return file.read() if os.fstat(file.fileno()).st_size <= limit else None
        except OSError:
            return None

    def removed(self, folder: str) -> None:
        self.owed_modes.pop(folder, None)
        self._forget(folder)

    def _forget(self, folder: str) -> None:
        if folder in self._open:
            os.close(self._open.pop(folder))

    def release(self) -> None:
        """Sets the modes that are owed, and forgets every folder that it has entered."""
        for path in sorted(self.owed_modes, key=depth, reverse=True) if self.owed_modes else ():
            try:
                os.chmod(f"/proc/self/fd/{self.folder(path)}", self.owed_modes[path])
            except OSError as error:
                if error.errno not in _GONE:
                    raise
        self.owed_modes.clear()
        while self._open:
            os.close(self._open.popitem()[1])

    def _keep(self, path: str, fd: int) -> int:
        if len(self._open) >= _OPEN_FOLDERS:
            os.close(self._open.pop(next(iter(self._open))))
        self._open[path] = fd
        if self._needed:
            status = os.fstat(fd)
            if ~status.st_mode & self._needed and status.st_uid == os.geteuid():
                self.owed_modes.setdefault(path, S_IMODE(status.st_mode))
                os.chmod(f"/proc/self/fd/{fd}", S_IMODE(status.st_mode) | self._needed)
        return fd
