"""Nothing in a private folder is guarded or saved. That follows its mount, which the host can detach."""

import errno
import os
from collections.abc import Callable

from sandbox.core.guards.context import CallContext
from sandbox.core.guards.file_guard import paths_named
from sandbox.core.guards.holding.calls import FileCall
from sandbox.core.guards.holding.host_side import HostSide
from sandbox.core.ipc.messages import Cover
from sandbox.core.linux.process import is_used_in
from sandbox.core.walls.mounts import Mount


class PrivateFolders:
    def __init__(self, context: CallContext, side: HostSide, ask: Callable[[Cover], bool]) -> None:
        self._context, self._side, self._ask = context, side, ask
        mounts = context.plan.view.mounts.values()
        self._sources = {mount.path: os.stat(mount.source) for mount in mounts if mount.is_private_folder}
        self._removed: set[str] = set()  # inside, where each still shows as an empty folder

    def is_in_use(self, mount_point: str) -> bool:
        """For a call on something inside it. False if the host has detached it: `answer` puts it back."""
        if is_in_place := self._is_in_place(mount_point):
            self._removed.discard(mount_point)
        return is_in_place

    def answer(self, call: FileCall) -> int | None:
        """None lets the call take its usual way."""
        view = self._context.plan.view
        for path in paths_named(call.path, call.second):
            if not (mount := view.at(path)).is_private_folder:
                continue
            if not self._is_in_place(mount.path) and not self._put_back(mount):
                return errno.EROFS
            if path == mount.path and (answer := self._on_root(call, mount)) is not None:
                return answer
            self._removed.discard(mount.path)
        return None

    def _on_root(self, call: FileCall, mount: Mount) -> int | None:
        if call.act == "rename":
            return errno.EXDEV
        if call.act == "delete" and call.flags:
            if os.listdir(mount.source):
                return errno.ENOTEMPTY
            self._removed.add(mount.path)
            return 0
        if call.act == "mkdir" and (not call.exists or mount.path in self._removed):
            self._removed.discard(mount.path)
            return 0
        return None

    def _is_in_place(self, mount_point: str) -> bool:
        inside = self._context.paths.status(os.fsencode(mount_point))
        return inside is not None and os.path.samestat(inside, self._sources[mount_point])

    def _put_back(self, mount: Mount) -> bool:
        """As after a `git clean` on the host."""
        try:
            with self._side.saving.unseen(mount.path):
                self._side.placeholders.provide(mount.path, is_folder=True)
        except OSError:
            return False
        return not is_used_in(self._context.paths.root, mount.path) and self._ask(Cover(mount.path, "source"))
