"""Puts a wall back when the host removes it.

Replacing a file by rename, as editors and `git config` do, detaches whatever a sandbox had mounted on it.
"""

import os
import re
import stat
from collections.abc import Iterator

from sandbox.core.errors import SandboxError
from sandbox.core.globs import is_glob
from sandbox.core.ipc.events import Event, Gap
from sandbox.core.linux.beneath import open_beneath
from sandbox.core.policy.reasons import Reason
from sandbox.core.walls.mounts import Mount
from sandbox.core.walls.plan import MountPlan


class Repairs:
    def __init__(self, plan: MountPlan, init_pid: int, root: int) -> None:
        self._init_pid, self._root = init_pid, root
        self._table = open(f"/proc/{init_pid}/mountinfo", "rb", buffering=0)  # noqa: SIM115
        view = plan.view
        self._walls = {
            mount.path: mount
            for mount in view.mounts.values()
            if mount.kind in ("read", "data", "empty") and view.shows(os.path.dirname(mount.path))
        }
        # A hidden path that the user makes later is covered as soon as it is noticed.
        for path in plan.hide:
            if not is_glob(path) and view.shows(path) and not os.path.lexists(path):
                self._walls[path] = Mount(path, "data", Reason("hidden", path))
        self.lost: list[Mount] = []

    def fileno(self) -> int:
        """Signals POLLPRI when the mounts change."""
        return self._table.fileno()

    def survey(self) -> None:
        self._table.seek(0)
        points = (line.split(b" ")[4] for line in self._table.read().split(b"\n") if line)
        present = {
            os.fsdecode(re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), point)) for point in points
        }
        self.lost = [wall for path, wall in self._walls.items() if path not in present]

    def restore(self) -> Iterator[Event]:
        """Those whose path exists again. A mask that cannot be put back ends the session."""
        for wall in list(self.lost):
            try:
                os.close(open_beneath(self._root, wall.path[1:], os.O_PATH))
            except OSError:
                continue
            self.lost.remove(wall)
            if self._remount(wall):
                yield Gap(f"the host replaced {wall.path}, which lifted its wall for a moment", 1)
            elif not os.path.exists(f"/proc/{self._init_pid}/root"):
                return
            elif wall.hidden:
                raise SandboxError(
                    f"the host replaced the hidden {wall.path}, and it could not be hidden again"
                )
            else:
                del self._walls[wall.path]
                yield Gap(f"the host replaced {wall.path}, which lifted its wall; only the guard is left", 1)

    def _remount(self, wall: Mount) -> bool:
        if helper := os.fork():
            return os.waitpid(helper, 0)[1] == 0
        try:
            _cover(wall, self._init_pid)
            os._exit(0)
        finally:
            os._exit(1)


def _cover(wall: Mount, init_pid: int) -> None:
    from sandbox.core.linux.mounting import bind_read_only
    from sandbox.core.linux.namespaces import enter_namespace

    enter_namespace(init_pid, "mnt")  # from here on nothing may be imported: the files are the sandbox's
    target = open_beneath(os.open("/", os.O_PATH), wall.path[1:], os.O_PATH)
    if wall.kind == "read":
        bind_read_only(target, target)
        return
    run, name = os.open("/run", os.O_PATH), f".mask-{os.urandom(8).hex()}"
    if is_folder := stat.S_ISDIR(os.fstat(target).st_mode):
        os.mkdir(name, wall.mode if wall.kind == "empty" else 0o555, dir_fd=run)
        mask = open_beneath(run, name, os.O_PATH)
    else:
        mask = open_beneath(run, name, os.O_CREAT | os.O_EXCL | os.O_WRONLY, wall.mode)
        os.write(mask, wall.data)
    bind_read_only(mask, target)
    (os.rmdir if is_folder else os.unlink)(name, dir_fd=run)
