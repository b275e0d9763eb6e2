"""The paths that are granted to a running sandbox.

A revoked tree is covered, never unmounted: that would drop its masks for a process that is still in it.
"""

import contextlib
import os
import shlex

from sandbox.core.errors import SandboxError
from sandbox.core.folders import WORKBENCH
from sandbox.core.globs import within
from sandbox.core.linux.process import users_of
from sandbox.core.policy.model import Rule
from sandbox.core.supervisor.repair import Repairs
from sandbox.core.supervisor.run import Run
from sandbox.core.walls.grafting import Graft, graft
from sandbox.core.walls.plan import PlanChange
from sandbox.core.walls.replanning import Access, PathGrants, Replanner, grants_in

MOST_COVERED = 200  # trees; each stays mounted, and open here
_USERS_NAMED = 5


class LiveView:
    def __init__(self, run: Run, repairs: Repairs) -> None:
        launch = run.launch
        self._run, self._repairs, self._plan = run, repairs, launch.mounts
        self._planner = Replanner(launch.mounts, launch.policy.filesystem, launch.folders, launch.plan_with)
        self.grants: PathGrants = grants_in(launch.mounts.view)
        self._movable: set[str] = set()  # mounts on a placeholder of ours, which hide nothing

    def check(self, is_grant: bool, access: Access, rule: Rule) -> str:
        """Returns its real path. Raises SandboxError."""
        top = self._planner.real_path_of(rule)
        if is_grant:
            self._planner.check(rule)
            if len(self._repairs.covered) >= MOST_COVERED:
                raise SandboxError(f"this session has replaced {MOST_COVERED} grants, and takes no more")
        elif (access, top) not in self.grants:
            listed = ", ".join(f"--{each} {shlex.quote(path)}" for each, path in self.grants) or "none"
            raise SandboxError(
                f"nothing to revoke: --{access} {rule.text} is no grant (this session's: {listed})"
            )
        return top

    def plan(self, is_grant: bool, access: Access, top: str, rule: Rule) -> PlanChange | None:
        if is_grant:
            return self._planner.for_grant(self.grants, access, top, rule)
        remaining = {key: each for key, each in self.grants.items() if key != (access, top)}
        return self._planner.for_revocation(remaining, top)

    def note(self, is_grant: bool, access: Access, top: str, rule: Rule) -> None:
        others = {key: each for key, each in self.grants.items() if key != (access, top)}
        self.grants = others | ({(access, top): rule} if is_grant else {})

    def carry_out(self, change: PlanChange) -> list[int]:
        """While the observer is halted. Returns the recorder's detour, if any. Raises SandboxError."""
        covered = self._open_mount_at(change.top)
        try:
            return self._graft(change, covered)
        finally:
            if covered is not None:
                os.close(covered)

    def _open_mount_at(self, top: str) -> int | None:
        """That of an earlier grant even if the sandbox has moved it."""
        if top in self._repairs.granted:
            return os.dup(self._repairs.granted[top])
        with contextlib.suppress(OSError):
            return self._repairs.look_at(top) if self._plan.view.shows(top) else None
        return None

    def _graft(self, change: PlanChange, covered: int | None) -> list[int]:
        top, view, repairs = change.top, self._plan.view, self._repairs
        is_revocation = change.mounts[0].reason.kind == "revoked"
        if is_revocation and not (covered and os.fstat(covered).st_nlink):
            self._plan.take(change)  # the host has removed it, and the mount with it
            repairs.forget_grant(top)
            return []
        self._run.host_setup.prepare_for(change)
        copied = [
            path for path in change.kept if view.shows(os.path.dirname(path)) and path not in self._movable
        ]
        mounts = [each for each in change.mounts if within(each.path, top) and not each.is_deferred]
        wanted = Graft(mounts, change.kept, copied, covered, is_revocation and top in repairs.granted)
        grafted = graft(self._run.tree.init_pid, self._run.launch.folders.made(WORKBENCH), wanted)
        self._movable.update(change.kept)
        if covered and view.shows(top):
            repairs.covered.append((top, os.dup(covered)))
        repairs.forget_grant(top)
        repairs.granted[top] = grafted.top
        for path in repairs.granted.keys() & copied:
            repairs.covered.append((path, repairs.granted[path]))
            repairs.granted[path] = repairs.look_at(path)
        self._plan.take(change)
        repairs.follow(change)
        self._run.host_setup.visit(change)
        return grafted.detour

    def describe_users(self, top: str) -> list[str]:
        """Of a path that was just revoked."""
        kept = [path for path in self._plan.view.mounts if within(path, top) and path != top]
        root = self._repairs.look_at("/")
        users = [f"{name} (pid {pid})" for pid, name in users_of(root, top, kept)]
        os.close(root)
        if not users:
            return []
        more = f" and {len(users) - _USERS_NAMED} more" if len(users) > _USERS_NAMED else ""
        return [
            f"still in {top}, or with a file of it open: {', '.join(users[:_USERS_NAMED])}{more}. "
            "Until it leaves, such a process can read all there that is not hidden, "
            "and write to a file that it has open for writing"
        ]
