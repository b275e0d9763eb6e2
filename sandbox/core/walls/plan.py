"""The plan. It feeds the launch, `explain` and the observer, so what is shown is what runs.

Only `take` changes it, for a grant or a revocation, and that lifts no protection.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

from sandbox.core import globs
from sandbox.core.digests import path_digest
from sandbox.core.git.visits import Checkout
from sandbox.core.policy.protection import FloorPaths, HeldPaths, Protection
from sandbox.core.policy.reasons import FLOOR_FILE, Reason
from sandbox.core.walls.broker_inside import TrustStore
from sandbox.core.walls.mounts import HELD_FOLDER, Area, Mount, View

LATER_GRANTS = "grants.json"  # in a session's folder


class PlanChange(NamedTuple):
    """`mounts` replace all from `top` down, but for the `kept` ones and what is below those."""

    top: str
    mounts: list[Mount]  # parents first, and then any new walls elsewhere
    kept: list[str]
    # The fields below are added to those of the plan.
    pins: list[str]
    protect: list[str]
    git_dirs: list[str]
    hide: list[str]
    held: HeldPaths
    checkouts: list[Checkout]
    floor: FloorPaths

    def outline(self) -> "PlanChange":
        return self._replace(mounts=[mount.without_content() for mount in self.mounts])


class PlanOutline(NamedTuple):
    """A plan as workers get it: with no command, environment or content of a file, which may hold secrets."""

    project: str
    home: str
    overlay: tuple[str, str] | None
    mounts: list[Mount]
    pins: set[str]
    protect: list[str]
    unprotect: Sequence[str]
    git_dirs: list[str]
    hide: list[str]
    env_files_found: Sequence[str] | None
    held: HeldPaths | None
    checkouts: list[Checkout]
    copies: str
    floor: FloorPaths

    def as_plan(self) -> "MountPlan":
        fields, view = self._asdict(), View()
        for mount in fields.pop("mounts"):
            view.add(mount)
        protection = Protection(self.protect, self.unprotect, self.git_dirs, self.held, self.floor)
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
    pins: set[str]  # folders that cannot be renamed away, because a wall is beneath them
    protect: list[str]
    unprotect: Sequence[str]
    git_dirs: list[str]
    protection: Protection
    hide: list[str]  # the policy's patterns, whether or not they match anything yet
    env_files_found: Sequence[str] | None  # where only a part of the project was searched for them
    environment: Mapping[str, str]
    notes: Sequence[str]
    held: HeldPaths | None  # None where nothing is held: without the guard, and in a stage
    checkouts: list[Checkout]  # the work trees that the sandbox can write
    copies: str  # the folder for the copies of held paths
    floor: FloorPaths
    own_env_files: Sequence[str] = ()  # a sandbox made them, so they are not hidden
    trust_stores: Sequence[TrustStore] = ()
    trust_folder: str = ""
    warnings: Sequence[str] = ()  # those of the notes that no flag silences

    def take(self, change: PlanChange) -> None:
        """In place, since many objects refer to the plan."""
        for path in [path for path in self.view.mounts if globs.within(path, change.top)]:
            if not any(globs.within(path, kept) for kept in change.kept):
                del self.view.mounts[path]
        for mount in change.mounts:
            self.view.add(mount)
        self.pins.update(change.pins)
        for name in ("protect", "git_dirs", "hide", "checkouts"):
            _add_new(getattr(self, name), getattr(change, name))
        for ours, theirs in zip(self.held or (), change.held, strict=False):
            _add_new(cast(list[Any], ours), theirs)
        for patterns, more in zip(self.floor, change.floor, strict=True):
            _add_new(patterns, more)
        self.protection.reset(self.protect, self.unprotect, self.git_dirs, self.held, self.floor)

    def hidden_by(self, pattern: str) -> Reason:
        return Reason("hidden", pattern, FLOOR_FILE if pattern in self.floor.hide else "")

    def copy_of(self, root: str, is_folder: bool) -> str:
        """The host path of what is mounted over a held path."""
        return f"{self.copies}/{path_digest(root)}{'.d' * is_folder}"

    def source_of(self, mount: Mount) -> str:
        return self.copy_of(mount.path, mount.mode == HELD_FOLDER) if mount.kind == "held" else mount.source

    def area_of(self, path: str) -> Area:
        mount = self.view.at(path)
        in_project = globs.within(path, self.project) and globs.within(mount.path, self.project)
        return "project" if in_project and (mount.is_host or not mount.writable) else mount.area

    def outline(self) -> PlanOutline:
        mounts = [mount.without_content() for mount in self.view.mounts.values()]
        shared = {name: getattr(self, name) for name in PlanOutline._fields if name != "mounts"}
        return PlanOutline(mounts=mounts, **shared)

    def for_record(self) -> dict[str, Any]:
        mounts = self.view.ordered()
        return {
            "home": self.home,
            "mounts": [mount.for_record() for mount in mounts],
            "protect": self.protect,
            "unprotect": self.unprotect,
            "floor": self.floor._asdict(),
            "hidden": [mount.path for mount in mounts if mount.hidden],
            "environment": sorted(self.environment),
        }


def _add_new(present: list[Any], more: Sequence[Any]) -> None:
    known = set(present)
    present += (each for each in more if each not in known)
