"""Keeps mounts from passing through links that a sandbox planted.

Bubblewrap before 0.12 follows links while it makes mount points (CVE-2026-87766).
"""

import contextlib
import errno
import os
import stat

from sandbox.core.errors import SandboxError
from sandbox.core.linux.beneath import folder_on_host, open_beneath
from sandbox.core.linux.links import follow_partly, real_path
from sandbox.core.walls.mounts import HELD_FOLDER, Mount
from sandbox.core.walls.placeholders import Placeholders
from sandbox.core.walls.plan import MountPlan


def make_in_private_home(plan: MountPlan, placeholders: Placeholders) -> None:
    """Makes the mount points before bubblewrap would. Whatever is in the way is renamed, not lost.

    That of a grant is removed afterwards, or a later run would find an empty file where it should find none.
    """
    for mount in plan.view.ordered():
        if mount.path == plan.home or plan.view.at(os.path.dirname(mount.path)).source != plan.private_home:
            continue
        *folders, name = (relative := os.path.relpath(mount.path, plan.home)).split("/")
        if mount.reason.is_grant or mount.reason.kind == "set-up":
            with contextlib.suppress(OSError):  # something is in the way
                placeholders.provide(f"{plan.private_home}/{relative}", os.path.isdir(mount.source))
        with contextlib.ExitStack() as descriptors:
            parent = os.open(plan.private_home, os.O_PATH)
            descriptors.callback(os.close, parent)
            for folder in folders:
                os.chmod(f"/proc/self/fd/{parent}", 0o700)
                _make(parent, folder, stat.S_IFDIR)
                parent = open_beneath(parent, folder, os.O_PATH | os.O_DIRECTORY)
                descriptors.callback(os.close, parent)
            os.chmod(f"/proc/self/fd/{parent}", 0o700)
            _make(parent, name, _type_for(mount), mount.source)


def make_copies(plan: MountPlan) -> None:
    """Empty ones, which the observer fills while the other workers start."""
    for mount in plan.view.mounts.values():
        if mount.kind == "held":
            make_copy(plan.source_of(mount), mount.mode == HELD_FOLDER)


def make_copy(path: str, is_folder: bool) -> None:
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        if is_folder:
            os.mkdir(path)
        else:
            os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o666))


def _type_for(mount: Mount) -> int:
    if mount.kind == "link":
        return stat.S_IFLNK
    is_file = mount.kind == "data" or (mount.source and not os.path.isdir(mount.source))
    return stat.S_IFREG if is_file else stat.S_IFDIR


def _make(parent: int, name: str, wanted: int, target: str = "") -> None:
    with contextlib.suppress(FileNotFoundError):
        found = stat.S_IFMT(os.lstat(name, dir_fd=parent).st_mode)
        if found == wanted and (found != stat.S_IFLNK or os.readlink(name, dir_fd=parent) == target):
            return
        os.rename(name, f"{name[:200]}.displaced-{os.urandom(3).hex()}", src_dir_fd=parent, dst_dir_fd=parent)
    with contextlib.suppress(FileExistsError):  # another session of the project is starting too
        if wanted == stat.S_IFDIR:
            os.mkdir(name, 0o700, dir_fd=parent)
        elif wanted == stat.S_IFLNK:
            os.symlink(target, name, dir_fd=parent)
        else:
            os.mknod(name, stat.S_IFREG | 0o600, dir_fd=parent)


def check_stage(plan: MountPlan) -> None:
    """An earlier run in the same stage may have replaced a path that is to be covered."""
    if not plan.overlay:
        return
    for mount in plan.view.ordered():
        if mount.path.startswith(plan.project + "/") and mount.kind != "link":
            staged = plan.overlay[0] + mount.path[len(plan.project) :]
            trail, error = follow_partly(staged)
            if error or trail.real != real_path(plan.overlay[0]) + staged[len(plan.overlay[0]) :]:
                obstacle = "a locked folder" if error and error.errno == errno.EACCES else "a link"
                raise SandboxError(
                    f"the stage holds {obstacle} on the way to {mount.path}; apply or discard it first"
                )


def verify(plan: MountPlan, root: int) -> None:
    """Checks the built sandbox, in case another session swapped a path while bubblewrap worked."""
    with folder_on_host("/") as host:
        for mount in plan.view.ordered():
            if mount.kind == "link":
                continue
            try:
                inside = _stat_beneath(root, mount.path)
                is_bound = mount.kind in ("read", "write", "held")
                if is_bound and not os.path.samestat(inside, _stat_beneath(host, plan.source_of(mount))):
                    raise OSError(errno.ESTALE, "it is not the file that was planned")
            except OSError as error:
                raise SandboxError(
                    f"{mount.path} changed during the launch ({error.strerror}); try again"
                ) from None


def _stat_beneath(root: int, path: str) -> os.stat_result:
    fd = open_beneath(root, path[1:], os.O_PATH)
    try:
        return os.fstat(fd)
    finally:
        os.close(fd)
