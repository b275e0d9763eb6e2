"""What a session notes on the host before its command starts, and settles once its tree has ended."""

import os

from sandbox.core.folders import Folders
from sandbox.core.git.visitor import Visitor
from sandbox.core.walls import mount_points
from sandbox.core.walls.generated import make_trust_stores
from sandbox.core.walls.placeholders import Placeholders
from sandbox.core.walls.plan import MountPlan


class HostTraces:
    def __init__(self, plan: MountPlan, folders: Folders, session: str) -> None:
        self._plan, self._folders, self._session = plan, folders, session
        self._placeholders = Placeholders(folders.state)
        self._visitor = Visitor(folders.state, os.path.basename(session), f"{session}/lock")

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
            elif mount.kind == "cache":
                from sandbox.core.walls.caches import open_layers

                layers[mount.path] = open_layers(mount, plan.project, self._folders, f"{self._session}/fresh")
            elif mount.reason.kind == "write grant":
                self._folders.made("granted")
                open(self._folders.of_grant(mount.path), "a").close()
            if mount.needs_mount_point:
                self._placeholders.provide(mount.path, is_folder=mount.kind != "data")
        return layers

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
