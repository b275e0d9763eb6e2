"""Mounts a tree into a sandbox that is built already. All of it appears at once, with its masks on.

A helper joins the user namespace that owns the sandbox, and takes a copy of the host's mounts. There it puts
the tree together, out of sight. Then it joins the sandbox's mounts, and attaches a clone of the tree.
"""

import array  # noqa: F401 (`send_fds` imports it, by then in the sandbox's files)
import contextlib
import itertools
import os
import socket
import stat
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, NoReturn

from sandbox.core.errors import SandboxError
from sandbox.core.globs import within
from sandbox.core.linux import mounting
from sandbox.core.linux.beneath import make_folders, open_beneath
from sandbox.core.linux.mounting import attach, clone_read_only, clone_writable
from sandbox.core.linux.namespaces import enter, enter_owner_of, unshare_mounts
from sandbox.core.walls.kernel import NO_OVERLAYFS, has_overlayfs
from sandbox.core.walls.mounts import Mount


class Graft(NamedTuple):
    mounts: Sequence[Mount]  # its top, and then those below it, parents first
    moved: Sequence[str] = ()  # the sandbox's own mounts below the top. They go onto the new tree
    copied: Collection[str] = ()  # those of them that must stay too, since they hide the host's files
    onto: int | None = None  # the mount to cover, wherever it is by now
    freezes: bool = False  # that one becomes read-only
    overlay: tuple[str, str] | None = None  # the upper and work folders, for a top of that kind


class Grafted(NamedTuple):
    top: int
    detour: list[int]  # for a writable one: see linux/detours.py


class HalfGrafted(SandboxError):
    """The sandbox's view is no longer the one that its plan describes."""


def graft(init_pid: int, workbench: str, wanted: Graft) -> Grafted:
    """Raises SandboxError."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours:
        with theirs:
            if not (helper := os.fork()):
                _become_helper(theirs, init_pid, workbench, wanted)
        said, descriptors, _, _ = socket.recv_fds(ours, 4096, 3)
        if is_attached := said == b"attached":
            said, descriptors, _, _ = socket.recv_fds(ours, 4096, 3)
        os.waitpid(helper, 0)
    if said != b"done":
        problem = f"cannot mount {wanted.mounts[0].path}: {os.fsdecode(said) or 'our helper was killed'}"
        if wanted.overlay and not has_overlayfs():
            problem += f". {NO_OVERLAYFS}"
        raise HalfGrafted(problem) if is_attached else SandboxError(problem)
    for fd in descriptors:
        os.set_inheritable(fd, False)
    return Grafted(descriptors[0], descriptors[1:])


def _become_helper(line: socket.socket, init_pid: int, workbench: str, wanted: Graft) -> NoReturn:
    try:
        descriptors = _graft(init_pid, workbench, wanted, lambda: line.send(b"attached"))
        socket.send_fds(line, [b"done"], descriptors)
    except OSError as error:
        line.send(os.fsencode(f"{error.strerror}{f' at {error.filename}' if error.filename else ''}")[:4000])
    finally:
        os._exit(0)


def _graft(init_pid: int, workbench: str, wanted: Graft, on_attached: Callable[[], object]) -> list[int]:
    base, *below = wanted.mounts
    root = os.open(f"/proc/{init_pid}/root", os.O_PATH)
    sandbox = enter_owner_of(init_pid, "mnt")
    unshare_mounts()
    own_namespace, bench = os.open("/proc/self/ns/mnt", os.O_RDONLY), _Workbench(workbench)
    if wanted.overlay:
        top = bench.place(bench.overlay(base, wanted.overlay))
    else:
        moved = [Mount(path, "read", base.reason, path) for path in wanted.moved]
        top = bench.place(bench.tree_for(base, to_hold=[*below, *moved]))
    for mount in below:
        attach(bench.tree_for(mount), _below(top, base.path, mount.path))
    for path in wanted.moved:  # nothing may show through where one is moved away again
        target = _below(top, base.path, path)
        attach(bench.tree_for(Mount(path, "empty" if _is_folder(target) else "data", base.reason)), target)
    tree = clone_writable(top)
    detour = [bench.holder_of(base.path), own_namespace] if base.kind == "write" else []

    enter(sandbox)  # from here on nothing may be imported: the files are the sandbox's
    staying = {path: open_beneath(root, path[1:], os.O_PATH) for path in wanted.moved}
    staying |= {path: clone_writable(staying[path]) for path in wanted.copied}
    attach(tree, wanted.onto or _mount_point(root, base.path, _is_folder(tree)))
    on_attached()
    for path, mount_of_ours in staying.items():
        attach(mount_of_ours, _below(tree, base.path, path))
    if wanted.onto and wanted.freezes:
        _freeze(wanted.onto)
    return [tree, *detour]


class _Workbench:
    """Only an attached mount can be cloned or mounted on, so each part is put here first."""

    def __init__(self, folder: str) -> None:
        self._host, self._names = os.open("/", os.O_PATH), map(str, itertools.count())
        self._scratch = mounting.new_file_system("tmpfs")
        os.makedirs(f"{folder}/here", 0o700, exist_ok=True)
        attach(self._scratch, os.open(f"{folder}/here", os.O_PATH))
        os.umask(0)

    def tree_for(self, mount: Mount, to_hold: Sequence[Mount] = ()) -> int:
        """A detached mount. An empty folder gets a mount point for each of `to_hold`."""
        if mount.kind == "data":
            return clone_read_only(_new_file(self._scratch, next(self._names), mount))
        if mount.kind != "empty":
            source = open_beneath(self._host, mount.source[1:], os.O_PATH)
            # The observer has a held path's copy mounted on top, at the first write.
            return clone_writable(source) if mount.kind == "write" else clone_read_only(source)
        folder = make_folders(self._scratch, next(self._names), 0o755)
        for each in (*mount.files, *to_hold):
            above, name = os.path.split(os.path.relpath(each.path, mount.path))
            if os.path.isdir(each.path):
                make_folders(folder, f"{above}/{name}", 0o755)
            else:
                _new_file(make_folders(folder, above, 0o755), name, each)
        os.fchmod(folder, mount.mode)
        return clone_read_only(folder)

    def overlay(self, mount: Mount, layers: tuple[str, str]) -> int:
        """By descriptors, since a comma or a colon in a path would be taken apart."""
        lower = open_beneath(self._host, mount.source[1:], os.O_PATH)
        named = (f"/proc/self/fd/{fd}" for fd in (lower, *(os.open(each, os.O_PATH) for each in layers)))
        options = dict(zip(("lowerdir", "upperdir", "workdir"), named, strict=True))
        return mounting.new_file_system("overlay", {**options, "userxattr": None})

    def place(self, tree: int, folder: int | None = None, name: str = "") -> int:
        folder, name = folder or self._scratch, name or next(self._names)
        if _is_folder(tree):
            os.mkdir(name, dir_fd=folder)
        else:
            os.mknod(name, dir_fd=folder)
        attach(tree, open_beneath(folder, name, os.O_PATH))
        return tree

    def holder_of(self, path: str) -> int:
        holder = make_folders(self._scratch, next(self._names), 0o700)
        self.place(
            clone_writable(open_beneath(self._host, path[1:], os.O_PATH)), holder, os.path.basename(path)
        )
        return holder


def _new_file(folder: int, name: str, mount: Mount) -> int:
    os.write(file := open_beneath(folder, name, os.O_CREAT | os.O_WRONLY, mount.mode), mount.data)
    os.close(file)  # or no mount of it could be made read-only
    return open_beneath(folder, name, os.O_PATH)


def _below(top: int, top_path: str, path: str) -> int:
    assert within(path, top_path)
    return open_beneath(top, os.path.relpath(path, top_path), os.O_PATH)


def _is_folder(fd: int) -> bool:
    return stat.S_ISDIR(os.fstat(fd).st_mode)


def _mount_point(root: int, path: str, is_folder: bool) -> int:
    """One that is missing lies in a folder of the sandbox's own, since the host has it."""
    above, missing = path, list[str]()
    while True:
        with contextlib.suppress(FileNotFoundError):
            existing = open_beneath(root, above[1:], os.O_PATH)
            break
        above, name = os.path.split(above)
        missing.insert(0, name)
    if missing:
        folder = make_folders(mounting.clone_made_writable(existing), "/".join(missing[:-1]), 0o755)
        (os.mkdir if is_folder else os.mknod)(missing[-1], dir_fd=folder)
    return open_beneath(root, path[1:], os.O_PATH)


def _freeze(covered: int) -> None:
    """For the processes that are still in it. Where that fails, the guard is left."""
    with contextlib.suppress(OSError):
        mounting.make_read_only(covered)
