"""The closing pass: one walk of the project, for what changed since the session started."""

import contextlib
import errno
import json
import os
from collections import deque
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from sandbox.core.git import visits
from sandbox.core.ipc.events import Event, FileAction, FileEvent, Gap
from sandbox.core.linux.beneath import open_beneath
from sandbox.core.linux.process import memfd_create
from sandbox.core.linux.statx import birth_time_ns
from sandbox.core.walls.plan import MountPlan
from sandbox.core.walls.search import is_env_file
from sandbox.record.touched import Touched

_ALONE = 5000  # entries looked at before a second process is worth starting
_FOLDER = os.O_RDONLY | os.O_DIRECTORY

Known = Callable[[str], bool]


class Found(NamedTuple):
    # `env` for a name that starts with .env, changed or not.
    action: Literal[FileAction, "env", "unreadable"]
    path: str  # relative to the project


class ClosingPass:
    def __init__(self, plan: MountPlan, since_ns: int, env_files: list[str]) -> None:
        """It adds to `env_files` those that it sees, and the folders that it cannot search for any."""
        self._plan, self._since_ns, self._env_files = plan, since_ns, env_files
        self._top = plan.project.rstrip("/") + "/"
        self._mounts = [mount for mount in plan.view.mounts.values() if mount.path.startswith(self._top)]

    def unexplained_changes(self, touched: Touched) -> Iterator[Event]:
        plan, top, unreadable = self._plan, self._top, set()
        elsewhere = frozenset(mount.path[len(top) :] for mount in self._mounts if not mount.is_host)
        found = plan.env_files_found and frozenset(plan.env_files_found)
        for action, path in sweep(
            top, self._since_ns, elsewhere, lambda path: touched.has_lately(top + path)
        ):
            if action == "unreadable":
                unreadable.add(path)
            elif action != "env":
                if not plan.overlay and not touched.explains(top + path):
                    yield FileEvent(action, top + path, "project", found="closing pass")
            elif is_env_file(path):
                self._env_files.append(path)
                is_unmasked = found is not None and top + path not in found
                if is_unmasked and (birth_time_ns(-1, top + path) or 0) < self._since_ns:
                    yield Gap(f"the launch searched only a part of this large project, and missed {path}", 1)
        if unreadable:
            self._env_files += filter(None, unreadable)  # the next launch searches them if it can
            yield Gap("the closing pass could not look into some of the project's folders", len(unreadable))

    def committed_masks(self) -> Iterator[Event]:
        project, masks = self._plan.project, [mount for mount in self._mounts if mount.hidden]
        own = [each.common_dir for each in self._plan.checkouts if each.work_tree == project]
        for common_dir in (*own, f"{project}/.jj/repo/store/git") if masks else ():
            if any(visits.new_object_folders(common_dir, self._since_ns)):
                from sandbox.record.committed_masks import committed_masks

                yield from committed_masks(common_dir, project, masks, self._since_ns)


def sweep(project: str, since_ns: int, skipped: frozenset[str], is_known: Known) -> Iterator[Found]:
    """By ctime, which no process can set back. `skipped` and `is_known` go by relative paths."""
    top = os.open(project, _FOLDER)
    try:
        pending = deque([""])
        yield from _walk(top, pending, since_ns, skipped, is_known, _ALONE)
        if len(pending) < 2:
            yield from _walk(top, pending, since_ns, skipped, is_known, None)
            return
        with open(memfd_create("sweep"), "w+") as theirs:
            ours, other_half = (deque(list(pending)[start::2]) for start in (0, 1))
            if not (helper := os.fork()):
                try:
                    for found in _walk(top, other_half, since_ns, skipped, is_known, None):
                        print(json.dumps(found), file=theirs)
                    theirs.flush()
                    os._exit(0)
                finally:
                    os._exit(1)
            yield from _walk(top, ours, since_ns, skipped, is_known, None)
            if os.waitpid(helper, 0)[1]:
                yield from _walk(top, other_half, since_ns, skipped, is_known, None)
                return
            theirs.seek(0)
            yield from (Found(*json.loads(line)) for line in theirs)
    finally:
        os.close(top)


def _walk(
    top: int, pending: deque[str], since: int, skipped: frozenset[str], is_known: Known, enough: int | None
) -> Iterator[Found]:
    looked_at = 0
    while pending and (enough is None or looked_at < enough or len(pending) < 2):
        folder = pending.popleft()
        try:
            fd = open_beneath(top, folder, _FOLDER)
        except OSError as error:
            yield from _unless_gone(error, top, folder, since)
            continue
        is_touched = is_known(folder[:-1])  # then most of its names are too, and need no stat
        try:
            for entry in os.scandir(fd):
                looked_at += 1
                name = entry.name
                if is_folder := entry.is_dir(follow_symlinks=False):
                    if folder + name in skipped:
                        continue
                    pending.append(f"{folder}{name}/")
                elif name[0] == "." and name[1:4].lower() == "env":
                    yield Found("env", folder + name)
                if is_touched and is_known(folder + name):
                    continue
                try:
                    status = entry.stat(follow_symlinks=False)
                except OSError as error:
                    yield from _unless_gone(error, top, folder, since)
                    continue
                is_new = status.st_ctime_ns >= since and not is_known(folder + name)
                if is_new and (action := _action(fd, name, status, is_folder, since)):
                    yield Found(action, folder + name)
        finally:
            os.close(fd)


def _unless_gone(error: OSError, top: int, folder: str, since: int) -> Iterator[Found]:
    """A folder that was closed before the session began was closed to the session too."""
    with contextlib.suppress(OSError):
        if error.errno == errno.EACCES and os.lstat(folder or ".", dir_fd=top).st_ctime_ns < since:
            return
    if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
        yield Found("unreadable", folder)


def _action(fd: int, name: str, status: os.stat_result, is_folder: bool, since: int) -> FileAction | None:
    if (birth_time_ns(fd, name) or 0) >= since:
        return "mkdir" if is_folder else "create"
    if status.st_mtime_ns >= since:
        return None if is_folder else "write"  # a folder's own time only echoes its entries
    return "attributes"
