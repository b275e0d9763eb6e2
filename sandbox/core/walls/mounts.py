"""The file system as the sandbox will see it."""

import os
import stat
from typing import Literal, NamedTuple

from sandbox.core.folders import Folders, is_present
from sandbox.core.globs import lineage, within
from sandbox.core.linux.links import ResolvedPath
from sandbox.core.policy.reasons import OUTSIDE, Reason

Area = Literal["project", "home", "scratch", "granted", "outside"]
MountKind = Literal[
    "read", "write", "held", "device", "overlay", "cache", "scratch", "proc", "dev", "link", "data", "empty"
]

OURS = "/run/sandbox"  # generated files, inside
DESKTOP = f"{OURS}/desktop"  # holds the socket for opening links and for pasting
HELD_FOLDER = stat.S_IFDIR | 0o755  # the mode of a `held` mount that is a folder


class Mount(NamedTuple):
    path: str
    # `data` is a generated file and `empty` a folder, both read-only. `held` is a copy of the host's path.
    # `cache` starts from its source, and keeps its changes to itself.
    kind: MountKind
    reason: Reason  # why it is there; for a read-only one, what a refused write is told
    source: str = ""  # a host path, or a link's target
    area: Area = "outside"
    data: bytes = b""
    mode: int = 0o644
    files: tuple["Mount", ...] = ()  # generated ones, in an otherwise empty folder
    is_deferred: bool = False  # it is mounted only when the sandbox makes that folder
    needs_mount_point: bool = False  # on the host, for as long as the session lasts

    @property
    def writable(self) -> bool:
        """A held path is not: a call there goes ahead only once its copy is known to be in place."""
        return self.kind in ("write", "overlay", "cache", "scratch", "dev", "device", "proc")

    @property
    def is_host(self) -> bool:
        """It shows the host's own files, at their own path."""
        return self.source == self.path and self.kind not in ("link", "cache")

    @property
    def is_private_folder(self) -> bool:
        return self.reason.kind == "private folder"

    @property
    def hidden(self) -> bool:
        return self.reason.kind == "hidden"

    def without_content(self) -> "Mount":
        """For workers: a generated file may hold a secret."""
        return self._replace(data=b"", files=())

    def for_record(self) -> dict[str, str]:
        return {"kind": self.kind, "path": self.path, "rule": str(self.reason)}


def once_writable(folders: Folders, path: str) -> list[str]:
    """Those of the path and the folders above it that some session, in any project, could write."""
    marks = (folders.of_project, folders.of_grant)
    return [
        each
        for each in lineage(path)
        if each == folders.state or (each != "/" and any(is_present(mark(each)) for mark in marks))
    ]


class View:
    def __init__(self, folders: Folders | None = None) -> None:
        """With `folders`, it also knows what earlier sessions could write."""
        self.folders = folders
        self.mounts = {"/": Mount("/", "empty", OUTSIDE, mode=0o755)}

    def add(self, mount: Mount) -> None:
        self.mounts[mount.path] = mount

    def at(self, path: str) -> Mount:
        """The mount that holds `path`."""
        while (mount := self.mounts.get(path)) is None or mount.kind == "link":
            path = path.rpartition("/")[0] or "/"
        return mount

    def shows(self, path: str) -> bool:
        return self.at(path).is_host

    def lets_write(self, path: str) -> bool:
        """True if the sandbox can change the host's file at `path`."""
        mount = self.at(path)
        return mount.is_host and mount.kind == "write"

    def is_plantable(self, path: str) -> bool:
        """True if this run or an earlier one could have put `path` there."""
        return self.lets_write(path) or any(
            (mount := self.mounts.get(folder)) and mount.area == "project" for folder in lineage(path)
        )

    def has_planted_link(self, trail: ResolvedPath) -> bool:
        """True if a sandbox could have chosen where the path leads.

        In a folder that only earlier sessions could write, a link counts if it leads out of that folder.
        Toolchains are full of the other kind.
        """
        return any(self.is_plantable(link) or self.folders_left(link, trail.real) for link, _ in trail.links)

    def folders_left(self, link: str, real: str) -> list[str]:
        """Those that some session could write, and that hold the link but not `real`."""
        holders = once_writable(self.folders, os.path.dirname(link)) if self.folders else ()
        return [folder for folder in holders if not within(real, folder)]

    def may_be_planted(self, trail: ResolvedPath) -> bool:
        """True if a sandbox could have written a link on the way, or the file at its end."""
        return self.has_planted_link(trail) or self.is_plantable(trail.real)

    def add_links(self, trail: ResolvedPath) -> None:
        for path, target in trail.links:
            self.mounts.setdefault(path, Mount(path, "link", Reason("link", trail.real), target))

    def ordered(self) -> list[Mount]:
        """Parents first, without the links that the host's own folders bring along."""
        needed = (
            mount
            for mount in self.mounts.values()
            if not (mount.is_deferred or (mount.kind == "link" and self.shows(mount.path)))
        )
        return sorted(needed, key=lambda mount: mount.path.split("/"))
