"""Watches a folder at the moment that it is needed, and recycles watches below the kernel's limit."""

import errno
import itertools
import os
from collections.abc import Callable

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
        for watch in list(itertools.islice(self._live, len(self._live) // 4 + 1)):
            inotify.remove_watch(self.fd, watch)
            del self._live[watch]
        self.by_path.clear()
