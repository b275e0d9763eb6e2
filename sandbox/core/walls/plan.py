"""The frozen plan. It feeds the launch, `explain` and the observer, so what is shown is what runs."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sandbox.core import globs
from sandbox.core.digests import sha256
from sandbox.core.git.visits import Checkout
from sandbox.core.policy.protection import HeldPaths, Protection
from sandbox.core.walls.generated import TrustStore
from sandbox.core.walls.mounts import HELD_FOLDER, Area, Mount, View


class PlanOutline(NamedTuple):
    """A plan as workers get it: with no command, environment or content of a file, which may hold secrets."""

    project: str
    home: str
    overlay: tuple[str, str] | None
    mounts: list[Mount]
    pins: frozenset[str]
    protect: Sequence[str]
    unprotect: Sequence[str]
    git_dirs: Sequence[str]
    hide: Sequence[str]
    env_files_found: Sequence[str] | None
    held: HeldPaths | None
    checkouts: Sequence[Checkout]
    copies: str

    def as_plan(self) -> "MountPlan":
        fields, view = self._asdict(), View()
        for mount in fields.pop("mounts"):
            view.add(mount)
        protection = Protection(self.protect, self.unprotect, self.git_dirs, self.held)
        return MountPlan(
            (), cwd="", private_home="", view=view, protection=protection, environment={}, notes=(), **fields
        )


class MountPlan(NamedTuple):
    command: Sequence[str]
    project: str
    cwd: str
    home: str
    private_home: str
    overlay: tuple[str, str] | None
    view: View
    pins: frozenset[str]  # folders that cannot be renamed away, because a wall is beneath them
    protect: Sequence[str]
    unprotect: Sequence[str]
    git_dirs: Sequence[str]
    protection: Protection
    hide: Sequence[str]  # the policy's patterns, whether or not they match anything yet
    env_files_found: Sequence[str] | None  # where only a part of the project was searched for them
    environment: Mapping[str, str]
    notes: Sequence[str]
    held: HeldPaths | None  # None where nothing is held: without the guard, and in a stage
    checkouts: Sequence[Checkout]  # the work trees that the sandbox can write
    copies: str  # the folder for the copies of held paths
    own_env_files: Sequence[str] = ()  # a sandbox made them, so they are not hidden
    trust_stores: Sequence[TrustStore] = ()
    trust_folder: str = ""
    warnings: Sequence[str] = ()  # those of the notes that no flag silences

    def copy_of(self, root: str, is_folder: bool) -> str:
        """The host path of what is mounted over a held path."""
        return f"{self.copies}/{sha256(os.fsencode(root)).hexdigest()[:16]}{'.d' * is_folder}"

    def source_of(self, mount: Mount) -> str:
        return self.copy_of(mount.path, mount.mode == HELD_FOLDER) if mount.kind == "held" else mount.source

    def area_of(self, path: str) -> Area:
        mount = self.view.at(path)
        in_project = globs.within(path, self.project) and globs.within(mount.path, self.project)
        return "project" if in_project and (mount.is_host or not mount.writable) else mount.area

    def outline(self) -> PlanOutline:
        mounts = [mount._replace(data=b"", files=()) for mount in self.view.mounts.values()]
        shared = {name: getattr(self, name) for name in PlanOutline._fields if name != "mounts"}
        return PlanOutline(mounts=mounts, **shared)

    def for_record(self) -> dict[str, Any]:
        mounts = self.view.ordered()
        return {
            "home": self.home,
            "mounts": [{"kind": m.kind, "path": m.path, "rule": str(m.reason)} for m in mounts],
            "protect": self.protect,
            "unprotect": self.unprotect,
            "hidden": [mount.path for mount in mounts if mount.hidden],
            "environment": sorted(self.environment),
        }
