"""What a grant or a revocation changes in a running sandbox, by the plan that a launch would get."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.globs import absolute, lineage, within
from sandbox.core.linux.links import follow_partly, real_path_so_far
from sandbox.core.policy.model import FilesystemSettings, Rule
from sandbox.core.policy.protection import HeldPaths
from sandbox.core.policy.reasons import Reason
from sandbox.core.walls import grants
from sandbox.core.walls.mounts import Mount, View
from sandbox.core.walls.plan import MountPlan, PlanChange

Access = Literal["read", "write"]
PathGrants = Mapping[tuple[Access, str], Rule]  # by real path

_KINDS: dict[str, Access] = {"read grant": "read", "write grant": "write"}


def grants_in(view: View) -> dict[tuple[Access, str], Rule]:
    return {
        (_KINDS[mount.reason.kind], mount.path): Rule(mount.path, mount.reason.source)
        for mount in view.mounts.values()
        if mount.reason.kind in _KINDS
    }


class Replanner:
    def __init__(
        self,
        live: MountPlan,
        rules: FilesystemSettings,
        folders: Folders,
        plan_with: Callable[[FilesystemSettings, Sequence[str]], MountPlan],
    ) -> None:
        self._live, self._rules, self._folders, self._plan_with = live, rules, folders, plan_with
        self._at_launch = {path for _, path in grants_in(live.view)}

    def real_path_of(self, rule: Rule) -> str:
        return real_path_so_far(absolute(rule.text, self._live.project, self._folders.home))

    def check(self, rule: Rule) -> None:
        """What can be told without a plan. Raises SandboxError."""
        live, name = self._live, f"{rule.source}: {rule.text}"
        (real, links), error = follow_partly(absolute(rule.text, live.project, self._folders.home))
        grants.refuse_ours(real, name, self._folders)
        if error or not os.path.lexists(real):
            raise SandboxError(f"{name} {grants.why_missing(error)}")
        for link, _ in links:
            holders = [
                top
                for top in lineage(link)
                if top == live.project or os.path.exists(self._folders.of_grant(top))
            ]
            grants.refuse_link_out_of(holders or live.view.folders_left(link, real), link, real, name)
        if (mount := live.view.at(real)).hidden:
            raise SandboxError(f"{name} is {mount.reason}, and no mask is lifted while a session runs")
        if not (os.path.isdir(real) or os.path.isfile(real)):
            raise SandboxError(f"{name} is neither a folder nor a file; start the session with it")
        for mount in live.view.mounts.values():
            is_private = mount.kind in ("scratch", "proc", "dev", "cache") or mount.area == "home"
            if is_private and within(mount.path, real):
                raise SandboxError(f"{name} would cover the sandbox's own {mount.path}; grant a path in it")

    def for_grant(self, before: PathGrants, access: Access, top: str, rule: Rule) -> PlanChange | None:
        """None if the sandbox has that access already. Raises SandboxError."""
        present = self._live.view.at(top)
        if present.is_host and (access == "read" or present.writable):
            return None
        if within(top, self._live.project):
            raise SandboxError(
                f"{rule.source}: {rule.text} is in the project, and stays as it is ({present.reason})"
            )
        after = self._plan({**before, (access, top): rule}, top)
        if reason := after.floor.refusal(top, writes=access == "write"):
            raise SandboxError(f"{rule.source}: {rule.text} cannot be granted ({reason})")
        if not ((planned := after.view.at(top)).is_host and (access == "read" or planned.writable)):
            raise SandboxError(f"{rule.source}: {rule.text} cannot be granted ({planned.reason})")
        change = self._change(after, top, planned._replace(path=top, source=top))
        if access == "read":
            return change
        # A repository's settings may lead elsewhere, such as into the project.
        without = self._plan(before, "")
        elsewhere = [
            mount
            for mount in after.view.ordered()
            if _is_wall(mount) and not within(mount.path, top) and mount.path not in without.view.mounts
        ]
        return change._replace(
            mounts=change.mounts + [each for each in elsewhere if self._live.view.lets_write(each.path)],
            protect=sorted({*after.protect} - {*without.protect}),
            held=_newly_held(after.held or HeldPaths(), without.held or HeldPaths()),
            git_dirs=after.git_dirs,
            checkouts=[each for each in after.checkouts if within(each.work_tree, top)],
        )

    def for_revocation(self, remaining: PathGrants, top: str) -> PlanChange | None:
        """None if another grant gives as much."""
        present, after = self._live.view.at(top), self._plan(remaining, top)
        planned, reason = after.view.at(top), Reason("revoked", top)
        if planned.is_host and planned.writable == present.writable:
            return None
        if planned.is_host:
            return self._change(after, top, Mount(top, "read", reason, top, planned.area))
        return self._change(
            after, top, Mount(top, "data" if os.path.isfile(top) else "empty", reason, mode=0o555)
        )

    def _plan(self, wanted: PathGrants, top: str) -> MountPlan:
        """By real paths, so that no link that was planted since moves an earlier grant."""
        still = [(access, path, rule) for (access, path), rule in wanted.items() if _is_plain(path)]
        read, write = (
            tuple(rule._replace(text=path) for access, path, rule in still if access == each)
            for each in ("read", "write")
        )
        searched = [
            path for _, path, _ in still if top and path not in self._at_launch and os.path.isdir(path)
        ]
        overlapping = [path for path in searched if within(path, top) or within(top, path)]
        return self._plan_with(self._rules._replace(read=read, write=write), list(dict.fromkeys(overlapping)))

    def _change(self, after: MountPlan, top: str, base: Mount) -> PlanChange:
        live, kept, mounts = self._live.view.mounts, list[str](), [base]
        below = [each for each in after.view.mounts.values() if within(each.path, top) and each.path != top]
        for mount in sorted(below, key=lambda each: each.path.split("/")):
            if mount.kind == "link" or any(within(mount.path, each) for each in kept):
                continue
            there = live.get(mount.path)
            is_there = there and (there.kind, there.source) == (mount.kind, mount.source)
            if is_there and not (_is_wall(mount) or mount.is_deferred or mount.kind == "empty"):
                kept.append(mount.path)
            elif mount.kind != "empty" or mount.hidden:
                mounts.append(mount)

        def is_new(path: str) -> bool:
            return within(path, top) and not any(within(path, each) for each in kept)

        pins, hide = list(filter(is_new, after.pins)), list(filter(is_new, after.hide))
        return PlanChange(top, mounts, kept, pins, [], [], hide, HeldPaths(), [], after.floor)


def _newly_held(now: HeldPaths, before: HeldPaths) -> HeldPaths:
    return HeldPaths(
        sorted({*now.roots} - {*before.roots}),
        sorted({*now.of_agents} - {*before.of_agents}),
        sorted({*now.worktrees} - {*before.worktrees}),
    )


def _is_wall(mount: Mount) -> bool:
    return mount.hidden or mount.reason.is_protection


def _is_plain(path: str) -> bool:
    trail, error = follow_partly(path)
    return not (error or trail.links) and os.path.lexists(path)
