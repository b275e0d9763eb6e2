"""What a session notes on the host before its command starts, and settles once its tree has ended."""

import os

from sandbox.core.git.visitor import Visitor
from sandbox.core.walls.placeholders import Placeholders
from sandbox.core.walls.plan import MountPlan


class HostTraces:
    def __init__(self, plan: MountPlan, state: str, session: str) -> None:
        """Makes the mount points of private folders."""
        self._plan = plan
        self._placeholders = Placeholders(state)
        self._visitor = Visitor(state, os.path.basename(session), f"{session}/lock")
        if any(mount.is_private_folder for mount in plan.view.mounts.values()):
            from sandbox.core.walls.private import make_private_folders

            make_private_folders(plan, self._placeholders)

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
