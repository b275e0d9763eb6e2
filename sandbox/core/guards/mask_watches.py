"""Notices that the mask of a hidden path is opened, without pausing any read.

inotify names no process. But the observer looks before it lets any process start or end, so whoever opened
the mask is among those that were running at the time of the note. The recorder chooses among them.
"""

import contextlib
import os
import select
from collections.abc import Callable
from time import time_ns

from sandbox.core.ipc.events import Gap
from sandbox.core.ipc.notes import MaskOpened, Note
from sandbox.core.linux import inotify
from sandbox.core.linux.beneath import open_beneath
from sandbox.core.policy.reasons import ROOTS_SECRETS
from sandbox.core.walls.mounts import Mount, View


class MaskWatches:
    def __init__(self, root: int, view: View, note: Callable[[Note], None]) -> None:
        self._root, self._view, self._note = root, view, note
        self._fd: int | None = None  # a user has few inotify instances, so only where there is a mask
        self.poller = select.epoll()
        self._watched: dict[int, Mount] = {}
        self._padded: set[str] = set()
        self._lifted: list[Mount] = []  # the host has replaced the file, and a new mask is on its way
        self.follow_plan()

    def follow_plan(self) -> None:
        known = {mount.path for mount in self._watched.values()}
        masks = (m for m in self._view.mounts.values() if m.hidden and m.path not in known)
        try:
            self._lifted = [mask for mask in masks if not self._watch(mask)]
        except OSError as error:
            self._note(Gap(f"not all hidden files can be watched for being opened: {error.strerror}", None))

    def look(self) -> None:
        if self._fd is None:
            return
        for watch, happened, _, name in dict.fromkeys(inotify.parse(inotify.drain(self._fd))):
            if happened & inotify.OVERFLOW:
                self._note(Gap("hidden files were opened faster than that could be recorded", None))
            elif happened & inotify.IGNORED and watch in self._watched:
                self._lifted.append(self._watched.pop(watch))
            elif happened == inotify.OPEN and (mask := self._watched.get(watch)):
                path = f"{mask.path}/{os.fsdecode(name)}" if name else mask.path
                self._note(MaskOpened(time_ns(), path, mask.reason, mask.path in self._padded))
        if self._lifted:
            with contextlib.suppress(OSError):
                self._lifted = [mask for mask in self._lifted if not self._watch(mask)]

    def _watch(self, mask: Mount) -> bool:
        """False while no mask is there."""
        if mask.kind == "empty" and not mask.files:
            return True  # it holds nothing to open
        if mask.reason == ROOTS_SECRETS:
            return True  # they are many, and would take the watches that the project needs
        with contextlib.ExitStack() as opened:
            try:
                folder, name = os.path.split(mask.path[1:])
                opened.callback(os.close, above := open_beneath(self._root, folder or ".", os.O_PATH))
                opened.callback(os.close, fd := open_beneath(above, name, os.O_PATH))
            except OSError:
                return False
            if (status := os.fstat(fd)).st_dev == os.fstat(above).st_dev:
                return False
            if status.st_size:
                self._padded.add(mask.path)
            if self._fd is None:
                self._fd = inotify.init()
                self.poller.register(self._fd, select.EPOLLIN)
            self._watched[inotify.add_watch(self._fd, b"/proc/self/fd/%d" % fd, inotify.OPEN)] = mask
        return True
