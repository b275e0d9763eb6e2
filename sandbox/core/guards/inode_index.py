"""Finds the names of an inode in the folders that a sandbox can write. No file system keeps such a list.

One walk reads the inode numbers that folders list beside their names, with no `stat`, and keeps 8 bytes for
each file. What it kept is only a hint: each name is checked before it is given out. So a stale index can
miss a name, but never gives a wrong one.
"""

import bisect
import contextlib
import os
import stat
import time
from array import array
from collections import deque
from collections.abc import Iterable, Iterator

from sandbox.core.linux.beneath import folder_on_host, open_beneath
from sandbox.core.linux.descriptors import closing_fd
from sandbox.core.walls.mounts import View

MOST_ENTRIES = 1_000_000
_MOST_NEW_NAMES = 10_000
_SHORTEST_LIFE = 1.0  # seconds; for the links that the host makes
_LIFE_IN_WALKS = 50  # the index lasts this many times as long as it took to build


class InodeIndex:
    def __init__(self, view: View) -> None:
        self.is_partial = False  # the last walk reached its limit
        self._view = view
        self._new_names: deque[str] = deque(maxlen=_MOST_NEW_NAMES)
        self._expires = 0.0
        self._clear()

    def _clear(self) -> None:
        self._inodes = bytearray()
        self._folders: list[str] = []
        self._starts = array("Q")  # where each folder's inodes begin

    def notice(self, *paths: str) -> None:
        """Names that a link or a rename is about to make."""
        if len(self._new_names) + len(paths) > _MOST_NEW_NAMES:
            self.expire()
        self._new_names += paths

    def expire(self) -> None:
        self._expires = 0.0

    def names_of(self, path: str, file: os.stat_result) -> set[str]:
        """With `path` itself. The cheapest places come first, and it stops when it has them all."""
        names = {path}
        for candidates in self._places(path, file.st_ino):
            names.update(name for name in set(candidates) - names if _is_same(name, file))
            if len(names) >= file.st_nlink:
                break
        return names

    def _places(self, path: str, inode: int) -> Iterator[Iterable[str]]:
        self._take_in_new_names()
        yield self._listed(inode)
        if time.monotonic() >= self._expires:
            yield _names_in(os.path.dirname(path), inode)
            self._rebuild()
            yield self._listed(inode)

    def _listed(self, inode: int) -> Iterator[str]:
        wanted, at, folders = array("Q", [inode]).tobytes(), -1, set()
        while (at := self._inodes.find(wanted, at + 1)) >= 0:
            if at % len(wanted) == 0:
                folders.add(self._folders[bisect.bisect_right(self._starts, at) - 1])
        for folder in folders:
            yield from _names_in(folder, inode)

    def _take_in_new_names(self) -> None:
        while self._new_names:
            if not (status := _status_of(path := self._new_names.pop())):
                continue
            if stat.S_ISDIR(status.st_mode):
                if self._expires:  # else a whole walk is due, and will find it
                    self._walk([path])
            elif status.st_nlink > 1 and not self._is_full():
                self._add(os.path.dirname(path), [status.st_ino])

    def _rebuild(self) -> None:
        began = time.monotonic()
        self._clear()
        mounts = (mount for mount in self._view.mounts.values() if self._view.lets_write(mount.path))
        self._walk([mount.path for mount in sorted(mounts, key=lambda mount: mount.area == "project")])
        now = time.monotonic()
        self._expires = now + max(_SHORTEST_LIFE, _LIFE_IN_WALKS * (now - began))

    def _walk(self, pending: list[str]) -> None:
        while pending and not self._is_full():
            folder, inodes = pending.pop(), []
            for entry in _entries(folder):
                if not entry.is_dir(follow_symlinks=False):
                    inodes.append(entry.inode())
                elif (path := f"{folder}/{entry.name}") not in self._view.mounts:
                    pending.append(path)
            self._add(folder, inodes)
        self.is_partial = bool(pending)

    def _add(self, folder: str, inodes: list[int]) -> None:
        self._folders.append(folder)
        self._starts.append(len(self._inodes))
        self._inodes += array("Q", inodes)

    def _is_full(self) -> bool:
        return len(self._inodes) // 8 + 4 * len(self._folders) >= MOST_ENTRIES


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    """Nothing, where it cannot be listed: the names in it then count as outside."""
    with (
        contextlib.suppress(OSError),
        folder_on_host(folder) as handle,
        closing_fd(open_beneath(handle, ".", os.O_RDONLY | os.O_DIRECTORY)) as fd,
        os.scandir(fd) as entries,
    ):
        yield from entries


def _names_in(folder: str, inode: int) -> Iterator[str]:
    return (f"{folder}/{entry.name}" for entry in _entries(folder) if entry.inode() == inode)


def _status_of(path: str) -> os.stat_result | None:
    folder, name = os.path.split(path)
    with contextlib.suppress(OSError), folder_on_host(folder) as handle:
        return os.lstat(name, dir_fd=handle)
    return None


def _is_same(path: str, file: os.stat_result) -> bool:
    return (status := _status_of(path)) is not None and os.path.samestat(status, file)
