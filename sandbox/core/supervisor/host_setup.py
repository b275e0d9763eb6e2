"""What a session makes on the host before its command starts, and clears up once its tree has ended."""

import contextlib
import os

from sandbox.core import versioned
from sandbox.core.folders import Folders
from sandbox.core.git.visitor import Visitor
from sandbox.core.walls import mount_points
from sandbox.core.walls.broker_inside import make_trust_stores
from sandbox.core.walls.mounts import DESKTOP
from sandbox.core.walls.placeholders import Placeholders
from sandbox.core.walls.plan import LATER_GRANTS, MountPlan, PlanChange


class HostSetup:
    def __init__(self, plan: MountPlan, folders: Folders, session: str) -> None:
        self._plan, self._folders, self._session = plan, folders, session
        self._placeholders = Placeholders(folders.state)
        self._visitor = Visitor(folders.state, os.path.basename(session), f"{session}/lock")
        self._later_mounts: list[dict[str, str]] = []
        self._later_hidden: list[str] = []

    def prepare_mounts(self) -> dict[str, tuple[str, str]]:
        """Returns the upper and work folders of each cache."""
        plan, layers = self._plan, {}
        mount_points.check_stage(plan)
        mount_points.make_in_private_home(plan, self._placeholders)
        mount_points.make_copies(plan)
        make_trust_stores(plan.trust_stores, plan.trust_folder)
        for mount in plan.view.mounts.values():
            if mount.is_private_folder:
                from sandbox.core.walls.private import open_stored

                open_stored(os.path.dirname(mount.source), plan.project, mount.path, alone=False)
            elif mount.path == DESKTOP:
                os.makedirs(mount.source, 0o700)
            elif mount.kind == "cache":
                from sandbox.core.walls.caches import open_layers

                layers[mount.path] = open_layers(mount, plan.project, self._folders, f"{self._session}/fresh")
            elif mount.reason.kind == "write grant":
                self._note_write_grant(mount.path)
            if mount.needs_mount_point:
                self._placeholders.provide(mount.path, is_folder=mount.kind != "data")
        return layers

    def prepare_for(self, change: PlanChange) -> None:
        """Before it is mounted."""
        plan, base = self._plan, change.mounts[0]
        if base.kind == "write":
            self._note_write_grant(base.path)
        if plan.view.at(base.path).source == plan.private_home:
            with contextlib.suppress(OSError):  # something is in the way, and the mount will say so
                inside = f"{plan.private_home}/{os.path.relpath(base.path, plan.home)}"
                self._placeholders.provide(inside, os.path.isdir(base.path))
        for mount in change.mounts:
            if mount.needs_mount_point:
                self._placeholders.provide(mount.path, is_folder=mount.kind != "data")

    def _note_write_grant(self, path: str) -> None:
        """So that no later session runs a host program from there."""
        self._folders.made("granted")
        open(self._folders.of_grant(path), "a").close()

    def visit(self, change: PlanChange) -> None:
        """Before the sandbox can use it. Later readers of the record learn of the grant from the file."""
        self._visitor.begin(change.checkouts, self._plan.protect)
        granted = (mount for mount in change.mounts if mount.reason.kind != "revoked")
        self._later_mounts += (mount.for_record() for mount in granted)
        self._later_hidden += (mount.path for mount in change.mounts if mount.hidden)
        added = {"mounts": self._later_mounts, "hidden": self._later_hidden}
        versioned.save(f"{self._session}/{LATER_GRANTS}", 1, added)

    def begin_visits(self) -> None:
        """At every level, since a commit made without the guard is no more the user's than any other."""
        plan = self._plan
        self._visitor.begin(
            (each for each in plan.checkouts if plan.view.lets_write(each.common_dir)), plan.protect
        )

    def end_visits(self) -> None:
        self._visitor.end()

    def remove_mount_points(self) -> None:
        """Those of an observer that was killed too."""
        self._placeholders.release()
        self._placeholders.sweep()
