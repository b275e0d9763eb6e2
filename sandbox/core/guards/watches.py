"""Watches a folder at the moment that it is needed, and recycles watches below the kernel's limit."""

import contextlib
import errno
import os
from collections.abc import Callable, Collection

from sandbox.core.errors import SandboxError
from sandbox.core.ipc.notes import UNWATCHED, Watching
from sandbox.core.linux import inotify
from sandbox.core.linux.beneath import open_beneath


class Watches:
    def __init__(self, root: int, mask: int, most: int, announce: Callable[[Watching], None]) -> None:
        try:
            self.fd = inotify.init()
        except OSError as error:
            raise SandboxError(
                f"cannot watch files ({error.strerror}). Fix: sudo sysctl fs.inotify.max_user_instances=1024"
            ) from None
        self.by_path: dict[bytes, int] = {}  # only a cache: a path can come to name another folder
        self.missed = 0
        self.before_recycling: Callable[[], Collection[object]] = tuple  # gives the watches to spare
        self._root, self._mask, self._most, self._announce = root, mask, most, announce
        self._live: dict[int, bytes] = {}  # least recently needed first

    def add(self, path: bytes, in_project: bool, recycle: bool = True, kind: int = os.O_DIRECTORY) -> int:
        try:
            fd = open_beneath(self._root, path[1:], os.O_PATH | kind)
        except OSError as error:
            self.missed += error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
            return UNWATCHED
        try:
            watch = self._add(b"/proc/self/fd/%d" % fd, recycle)
        finally:
            os.close(fd)
        if watch != UNWATCHED:
            if self._live.pop(watch, None) != path and in_project:
                self._announce(Watching(watch, os.fsdecode(path)))
            self._live[watch] = path
            self.by_path[path] = watch
        return watch

    def count_closes(self, path: bytes) -> None:
        """The kernel merges two equal events in a row. With a second watch, no two closes are in a row."""
        with contextlib.suppress(OSError):
            fd = open_beneath(self._root, path[1:], os.O_PATH)
            try:
                if len(self._live) >= self._most:
                    self._recycle()
                mask = inotify.CLOSE_WRITE | inotify.MASK_ADD
                self._live.setdefault(inotify.add_watch(self.fd, b"/proc/self/fd/%d" % fd, mask), path)
            finally:
                os.close(fd)

    def forget(self, watch: int, below: bool) -> None:
        """Its folder has moved, with all below it, or else the watch is gone."""
        if below:
            self.by_path.clear()
        elif (path := self._live.pop(watch, None)) and self.by_path.get(path) == watch:
            del self.by_path[path]

    def _add(self, handle: bytes, recycle: bool) -> int:
        if recycle and len(self._live) >= self._most:
            self._recycle()
        while True:
            try:
                return inotify.add_watch(self.fd, handle, self._mask)
            except OSError as error:
                if error.errno != errno.ENOSPC or not recycle or not self._live:
                    self.missed += 1
                    return UNWATCHED
                self._recycle()

    def _recycle(self) -> None:
        busy = self.before_recycling()
        for watch in sorted(self._live, key=busy.__contains__)[: len(self._live) // 4 + 1]:
            inotify.remove_watch(self.fd, watch)
            del self._live[watch]
        self.by_path.clear()
