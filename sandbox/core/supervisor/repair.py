"""Mounts in a running sandbox: the copy of a held path, and a wall that the host has removed.

Replacing a file by rename, as editors and `git config` do, detaches whatever a sandbox had mounted on it.
A tree that a later one covers still holds the processes that were in it, so it is kept in repair too.
"""

import errno
import os
import re
import stat
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.globs import is_glob
from sandbox.core.ipc.events import Event, Gap
from sandbox.core.ipc.messages import Cover
from sandbox.core.linux.beneath import open_beneath, open_in_root
from sandbox.core.linux.lookup import is_folder
from sandbox.core.linux.mounting import attach, bind_read_only, clone_read_only, clone_writable
from sandbox.core.linux.namespaces import enter, enter_namespace, enter_owner_of, unshare_mounts
from sandbox.core.policy.reasons import Reason
from sandbox.core.supervisor.loop import Loop
from sandbox.core.walls.mounts import Mount
from sandbox.core.walls.plan import MountPlan, PlanChange

_LOOK_SECONDS = 0.05  # for a path that is gone for now
_COVERED, _VANISHED, _FAILED = range(3)  # the helper's exit status
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class _PathInTree(NamedTuple):
    tree: int
    path: str  # from there


class Repairs:
    """Raises SandboxError, from the loop too, for a mask that cannot be put back."""

    def __init__(self, loop: Loop, plan: MountPlan, init_pid: int, record: Callable[[Event], None]) -> None:
        self._loop, self._init_pid, self._record = loop, init_pid, record
        self._root = os.open(f"/proc/{init_pid}/root", os.O_PATH)
        self._mountinfo = open(f"/proc/{init_pid}/mountinfo", "rb", buffering=0)  # noqa: SIM115
        self._plan = plan
        self._view = plan.view
        self._walls: dict[str, Mount] = {}
        self._pins: dict[str, str] = {}  # folders that must not be renamed, and where mountinfo lists each
        self._take_in(plan.view.mounts.values(), plan.pins)
        self.covered: list[tuple[str, int]] = []  # each tree's path, and its descriptor
        # Opened now, since the sandbox could move one that lies in its home.
        self.granted = {
            mount.path: open_beneath(self._root, mount.path[1:], os.O_PATH)
            for mount in plan.view.mounts.values()
            if mount.reason.is_grant
        }
        self._lost: list[Mount] = []
        self._is_held = False  # the sandbox is paused, so a missing wall exposes nothing
        loop.watch_priority(self._mountinfo.fileno(), self._survey)
        self._survey()

    def _take_in(self, mounts: Iterable[Mount], pins: Iterable[str]) -> None:
        view = self._view
        self._walls |= {
            mount.path: mount
            for mount in mounts
            if (mount.kind in ("read", "held", "data", "empty") or mount.is_private_folder)
            and view.shows(os.path.dirname(mount.path))
        }
        # A hidden path that the user makes later is covered as soon as it is noticed.
        for path in self._plan.hide:
            if not is_glob(path) and view.shows(path) and not os.path.lexists(path):
                self._walls[path] = Mount(path, "data", self._plan.hidden_by(path))
        self._pins = {path: path for path in pins} | self._pins

    def follow(self, change: PlanChange) -> None:
        """Once the plan has taken it. It puts up the pins, and the walls that lie elsewhere."""
        self._walls.pop(change.top, None)
        self._take_in(change.mounts, change.pins)
        self.catch_up()

    def forget_grant(self, path: str) -> None:
        if path in self.granted:
            os.close(self.granted.pop(path))

    def look_at(self, path: str) -> int:
        """A descriptor of what the sandbox has there now."""
        return open_beneath(self._root, path[1:], os.O_PATH)

    def _places(self, path: str) -> list[_PathInTree]:
        """Where `path` is, in the sandbox's present view (first) and in each covered tree."""
        holder = self._view.at(os.path.dirname(path))
        is_in_view = holder.is_host or holder.reason.kind != "revoked" or path in self._view.mounts
        below = [
            _PathInTree(fd, path[len(top) + 1 :]) for top, fd in self.covered if path.startswith(top + "/")
        ]
        return [_PathInTree(self._root, path[1:]), *below] if is_in_view else below

    def cover(self, request: Cover) -> bool:
        """For the observer, which can mount nothing itself."""
        path, planned = request.path, self._view.mounts.get(request.path)
        self._lost = [wall for wall in self._lost if wall.path != path]
        if request.with_what == "nothing":
            return self._walls.pop(path, None) is not None
        if request.with_what == "copy":
            source = self._plan.copy_of(path, request.is_folder)
        elif planned and planned.kind == "write":
            source = planned.source
        else:
            return False
        results = [
            _in_helper(partial(_bind_in_sandbox, source, at, self._init_pid)) for at in self._places(path)
        ]
        is_done = results[:1] == [_COVERED] and _FAILED not in results
        if is_done and request.with_what == "copy":
            self._walls[path] = Mount(path, "held", Reason("protected", path), path)
        elif not is_done:
            self._loop.later(0, self._survey)
        return is_done

    def hold(self) -> None:
        """While the sandbox is paused: a restore may replace a path several times."""
        self._loop.watch(self._mountinfo.fileno())
        self._loop.cancel(self._restore)
        self._loop.cancel(self._survey)
        self._is_held = True

    def catch_up(self, was_exposed: bool = False) -> None:
        """Puts back all that was lifted since `hold`."""
        self._is_held = not was_exposed
        known = 0
        while known < len(self._walls):  # a link's target may join them
            known = len(self._walls)
            self._survey()
        present = self._mount_points()
        for path in [path for path, listed in self._pins.items() if listed not in present]:
            self._pin(path)
        self._is_held = False
        self._loop.watch_priority(self._mountinfo.fileno(), self._survey)

    def _pin(self, path: str) -> None:
        holder = f"/run/.pin-{os.urandom(8).hex()}"
        status = _in_helper(lambda: _pin_in_sandbox(path, holder, self._init_pid))
        if status == _COVERED:
            self._pins[path] = f"{holder}/{os.path.basename(path)}"
        elif status != _VANISHED and is_folder(f"/proc/{self._init_pid}/root"):
            del self._pins[path]
            self._record(Gap(f"the host replaced {path}; only the guard keeps it from being renamed", 1))

    def _mount_points(self) -> set[str]:
        self._mountinfo.seek(0)
        points = (line.split(b" ")[4] for line in self._mountinfo.read().split(b"\n") if line)
        return {
            os.fsdecode(re.sub(rb"\\(\d{3})", lambda m: bytes([int(m[1], 8)]), point)) for point in points
        }

    def _survey(self) -> None:
        present = self._mount_points()
        self._lost = [wall for path, wall in self._walls.items() if path not in present]
        self._restore()

    def _restore(self) -> None:
        self._lost = [wall for wall in self._lost if not self._put_back(wall)]
        if self._lost:
            self._loop.later(_LOOK_SECONDS, self._restore)

    def _put_back(self, wall: Mount) -> bool:
        """In every place. False if its path exists in none of them yet."""
        results = [self._put_back_at(wall, at) for at in self._places(wall.path)]
        return any(results) or not results

    def _put_back_at(self, wall: Mount, at: _PathInTree) -> bool:
        try:
            os.close(open_beneath(*at, os.O_PATH))
        except OSError as error:
            if error.errno == errno.ELOOP:
                self._cover_target(wall)
            if error.errno in _ABSENT:  # below a folder that is locked, only the helper can look
                return False
        if wall.is_private_folder:
            status = _in_helper(lambda: _bind_in_sandbox(wall.source, at, self._init_pid))
        else:
            status = _in_helper(lambda: _cover_in_sandbox(wall, at, self._init_pid))
        if status == _VANISHED:
            return False
        if status == _COVERED:
            if not (self._is_held or wall.is_private_folder):
                self._record(Gap(f"the host replaced {wall.path}, which lifted its wall for a moment", 1))
        elif not is_folder(f"/proc/{self._init_pid}/root"):
            return True  # the tree has ended
        elif wall.hidden:
            raise SandboxError(f"the host replaced the hidden {wall.path}, and it could not be hidden again")
        else:
            self._walls.pop(wall.path, None)
            self._record(
                Gap(f"the host replaced {wall.path}, which lifted its wall; only the guard is left", 1)
            )
        return True

    def _cover_target(self, wall: Mount) -> None:
        """The path leads through a link now. As at a launch, the wall goes where that leads."""
        try:
            target = open_in_root(self._root, wall.path, os.O_PATH)
        except OSError as error:
            if error.errno in _ABSENT:
                return
            raise SandboxError(
                f"{wall.path} is a link now, and cannot be followed: {error.strerror}"
            ) from None
        path = os.readlink(f"/proc/self/fd/{target}")
        os.close(target)
        if path not in self._walls and self._view.shows(path) and not wall.is_private_folder:
            self._walls[path] = wall._replace(path=path)
            self._loop.later(0, self._survey)


def _in_helper(work: Callable[[], int]) -> int:
    if helper := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(helper, 0)[1])
    try:
        os._exit(work())
    finally:
        os._exit(_FAILED)


def _pin_in_sandbox(path: str, holder: str, init_pid: int) -> int:
    """The kernel refuses to rename a folder that is a mount point, even by way of another bind mount.

    A mount on `path` itself would keep files from being moved into it. So its parent is bound to `holder`,
    the folder is mounted on there, and an empty folder then covers all of `holder`.
    """
    enter_namespace(init_pid, "mnt")
    root, name = os.open("/", os.O_PATH), os.path.basename(path)
    try:
        parent = open_beneath(root, os.path.dirname(path)[1:], os.O_PATH)
        os.close(open_beneath(parent, name, os.O_PATH | os.O_DIRECTORY))
    except OSError as error:
        return _VANISHED if error.errno in _ABSENT else _FAILED
    os.mkdir(holder)
    empty = open_beneath(root, holder[1:], os.O_PATH)
    over_holder = clone_read_only(empty)
    over_folder = clone_read_only(empty)
    bind_read_only(parent, empty)
    shown = open_beneath(root, holder[1:], os.O_PATH)
    try:
        attach(over_folder, open_beneath(shown, name, os.O_PATH))
    finally:
        attach(over_holder, shown)
    return _COVERED


def _bind_in_sandbox(source: str, at: _PathInTree, init_pid: int) -> int:
    """Only a mount of our own namespace can be cloned, so we take a copy of the host's first."""
    namespace = enter_owner_of(init_pid, "mnt")
    unshare_mounts()
    tree = clone_writable(open_beneath(os.open("/", os.O_PATH), source[1:], os.O_PATH))
    enter(namespace)
    try:
        attach(tree, open_beneath(*at, os.O_PATH))
    except OSError as error:
        return _VANISHED if error.errno in _ABSENT else _FAILED
    return _COVERED


def _cover_in_sandbox(wall: Mount, at: _PathInTree, init_pid: int) -> int:
    enter_namespace(init_pid, "mnt")  # from here on nothing may be imported: the files are the sandbox's
    try:
        target = open_beneath(*at, os.O_PATH)
    except OSError as error:
        return _VANISHED if error.errno in _ABSENT else _FAILED
    try:
        _cover(wall, target)
    except OSError:
        return _FAILED if os.fstat(target).st_nlink else _VANISHED  # the host has replaced it once more
    return _COVERED


def _cover(wall: Mount, target: int) -> None:
    if wall.kind in ("read", "held"):  # the observer has a held path's copy mounted on top
        bind_read_only(target, target)
        return
    run, name = os.open("/run", os.O_PATH), f".mask-{os.urandom(8).hex()}"
    if covers_folder := stat.S_ISDIR(os.fstat(target).st_mode):
        # Git would take the tracked files of an empty folder for deleted, but not those of a closed one.
        os.mkdir(name, 0 if wall.files else wall.mode if wall.kind == "empty" else 0o555, dir_fd=run)
        mask = open_beneath(run, name, os.O_PATH)
    else:
        mask = open_beneath(run, name, os.O_CREAT | os.O_EXCL | os.O_WRONLY, wall.mode)
        os.write(mask, wall.data)
    try:
        bind_read_only(mask, target)
    finally:
        (os.rmdir if covers_folder else os.unlink)(name, dir_fd=run)
