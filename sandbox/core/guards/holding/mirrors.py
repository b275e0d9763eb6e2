"""The session's held paths: which have a copy, whether it is mounted, and when the two sides are compared."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable
from time import monotonic

from sandbox.core.errors import SandboxError
from sandbox.core.globs import within
from sandbox.core.guards.context import CallContext
from sandbox.core.guards.git_config import GitConfigs
from sandbox.core.guards.holding import waiting
from sandbox.core.guards.holding.host_side import HostSide
from sandbox.core.guards.holding.mirror import Mirror
from sandbox.core.guards.holding.trees import FileContent, HeldTree
from sandbox.core.guards.saving import Saving
from sandbox.core.ipc.events import Actor, Gap
from sandbox.core.ipc.messages import Cover
from sandbox.core.linux.beneath import remove_tree
from sandbox.core.linux.process import is_used_in
from sandbox.core.policy.protection import Protection
from sandbox.core.policy.reasons import Reason
from sandbox.core.policy.trust import PROJECT_FILE
from sandbox.core.walls.holding import NEVER_COPIED, is_held_on_demand
from sandbox.core.walls.mount_points import make_copy
from sandbox.core.walls.mounts import HELD_FOLDER, Mount
from sandbox.core.walls.plan import PlanChange

MOST_MIRRORS = 500

_QUIET_SECONDS = 0.03  # after a call: git removes a file and makes it again
_BUSY_SECONDS, _IDLE_SECONDS = 0.25, 1.0  # between two looks
_SHARE_OF_THE_TIME = 1 / 300  # the most that comparing all mirrors may take


class Mirrors:
    def __init__(
        self,
        context: CallContext,
        saving: Saving,
        configs: GitConfigs,
        session: str,
        ask: Callable[[Cover], bool],
    ) -> None:
        """`ask` has the supervisor mount something, and tells whether it did."""
        self.side, self.by_root = HostSide(context, saving, session), dict[str, Mirror]()
        self.removed_file: Mirror | None = None  # it was unlinked just now, and may be made again at once
        self._context, self._plan, self._view = context, context.plan, context.plan.view
        self._configs, self._ask, self._hidden = configs, ask, Protection(context.plan.hide, ())
        self._is_removal_fresh = False
        self._at_launch = set(self._view.mounts)
        self._touched: dict[str, float] = {}  # when, by root, for those that have not been compared since
        self._troubles: dict[str, str] = {}
        self._compared_at, self._cost = monotonic(), 0.0
        self.has_slept = False  # the observer, since the last command began
        for mount in list(self._view.mounts.values()):
            if mount.kind == "held":
                self.side.placeholders.join(mount.path)
                try:
                    self._add(mount.path, mount.mode == HELD_FOLDER).reconcile()
                except OSError as error:
                    raise SandboxError(f"cannot copy {mount.path}, which is held: {error.strerror}") from None

    def follow(self, change: PlanChange) -> None:
        self._hidden = Protection(self._plan.hide, ())
        self._at_launch.update(mount.path for mount in change.mounts)

    def root_of(self, path: str) -> str | None:
        """The held file or folder that the path lies in, whether or not it has a copy yet."""
        mount, protection = self._view.at(path), self._plan.protection
        if self._hidden.pattern_for(path) or protection.is_fixed(path):
            return None
        if mount.kind == "held":
            return mount.path
        root = protection.held_root(path)
        if root and mount.kind == "read" and not is_held_on_demand(root, protection):
            return None  # it was too large to copy
        return root if root and self._view.lets_write(os.path.dirname(root)) and not mount.hidden else None

    def is_mounted(self, root: str) -> bool:
        mirror, inside = self.by_root.get(root), self._context.paths.status(os.fsencode(root))
        return bool(mirror and inside and os.path.samestat(inside, os.stat(mirror.copy_path)))

    def mounted(self, root: str, makes_folder: bool = False) -> Mirror | None:
        """Mounts the copy if need be. An absent root gets an empty mount point, and stays removed."""
        if self.is_mounted(root):
            return self.by_root[root]
        side, inside = self.side, self._context.paths.mode(os.fsencode(root))
        is_folder = stat.S_ISDIR(inside) if inside else makes_folder
        if (inside and not (is_folder or stat.S_ISREG(inside))) or len(self.by_root) >= MOST_MIRRORS:
            return None
        # Whoever has the folder open would go on to write the host's.
        if stat.S_ISDIR(inside) and is_used_in(self._context.paths.root, root):
            return None
        try:
            mirror = self.by_root.get(root)
            if mirror is None or mirror.is_folder != is_folder:
                mirror = self._add(root, is_folder)
            if inside:
                side.placeholders.join(root)
            else:
                with side.saving.unseen(root):
                    side.placeholders.make(root, is_folder)
            mirror.may_go |= not inside or (
                root not in self._at_launch and bool(self._plan.protection.git_role(root))
            )
            mirror.reconcile()
        except OSError:
            return None
        if not self._ask(Cover(root, "copy", is_folder)):
            return None
        reason = self._plan.protection.reason_for(root) or Reason("protected", root)
        self._view.add(
            Mount(root, "held", reason, root, self._view.at(root).area, mode=HELD_FOLDER * is_folder)
        )
        for folder in self._worktrees_in(root):
            if os.path.isdir(folder):
                self.open_worktrees(folder)
        return mirror

    def open_worktrees(self, folder: str) -> bool:
        """The host's own folder is mounted within the copy."""
        inside = self._context.paths.status(os.fsencode(folder))
        with contextlib.suppress(OSError):
            if inside and os.path.lexists(folder) and os.path.samestat(inside, os.lstat(folder)):
                return True
            if mirror := self.mounted(os.path.dirname(folder), makes_folder=True):
                mirror.make_on_host(name := "/" + os.path.basename(folder))
                mirror.copy.make_folder(name)
                mirror.is_removed = False
                return self._ask(Cover(folder, "source"))
        return False

    def holds_mounts(self, folder: str) -> bool:
        return any(within(root, folder) and self.is_mounted(root) for root in self.by_root)

    def touch(self, mirror: Mirror, path: str, actor: Actor | None) -> None:
        mirror.is_touched, self._touched[mirror.root] = True, monotonic()
        self.side.note_actor(path, actor)

    def note_removal(self, mirror: Mirror) -> None:
        """Of a single file. The host's stays for one more call, which may make it again, as git's does."""
        if self.removed_file:
            self.settle(self.removed_file)
        self.removed_file, self._is_removal_fresh = mirror, True

    def remove_pointer(self, path: str, actor: Actor | None) -> None:
        """A submodule's `.git`, for `git rm` and `deinit`. From then on it is guarded like a new one."""
        self._forget_mount(path)
        self.side.note_actor(path, actor)
        with self.side.changing(path, "delete"):
            HeldTree(self.side.root, path).remove("")

    def after_call(self) -> None:
        if self.removed_file and not self._is_removal_fresh:
            self.settle(self.removed_file)
        self._is_removal_fresh = False

    def inherit(self) -> None:
        for change, earlier in waiting.lasting_changes(self.side.state, self._plan.project):
            root = self.root_of(path := change.path)
            if root and os.path.isdir(os.path.dirname(root)) and (mirror := self.mounted(root, root != path)):
                with contextlib.suppress(OSError):
                    mirror.inherit(
                        change, change.after and FileContent(change.after.mode, earlier.content(change.after))
                    )

    def seconds_to_sleep(self) -> float | None:
        """How long the observer may sleep. Git's hooks matter only once a command starts."""
        if self._touched:
            return _QUIET_SECONDS
        if any(
            each.is_touched or not self._plan.protection.git_role(root) for root, each in self.by_root.items()
        ):
            return max(_IDLE_SECONDS, self._cost / _SHARE_OF_THE_TIME)
        return None

    def tick(self) -> None:
        now = monotonic()
        if now - self._compared_at > max(_BUSY_SECONDS, self._cost / _SHARE_OF_THE_TIME):
            self._compare_all()
        for root in [root for root, when in self._touched.items() if now - when > _QUIET_SECONDS]:
            self.settle(self.by_root[root])

    def before_exec(self) -> None:
        """A command should see the user's edits, and the outcome of the command before it."""
        self.settle_touched()
        if self.has_slept and monotonic() - self._compared_at > 10 * self._cost:
            self._compare_all()
            self.has_slept = False

    def settle_touched(self) -> None:
        for root in list(self._touched):
            self.settle(self.by_root[root])

    def settle(self, mirror: Mirror, is_final: bool = False) -> None:
        self._touched.pop(mirror.root, None)
        if self.removed_file is mirror:
            self.removed_file = None
        try:
            mirror.reconcile(is_final)
            if mirror.is_removed and not mirror.is_folder and mirror.root in self.side.placeholders:
                mirror.before_removal()
                mirror.remove_placeholder()
            self._troubles.pop(mirror.root, None)
            self.side.save()
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise SandboxError(
                    f"cannot keep the held changes of {mirror.root}: {error.strerror}"
                ) from None
            self._troubles[mirror.root] = str(error.strerror)

    def finish(self) -> None:
        """A copy that could not be compared stays in the session's folder: it may be the only one."""
        for mirror in self.by_root.values():
            self.settle(mirror, is_final=True)
            if mirror.root in self.side.placeholders:
                mirror.remove_placeholder()
            if trouble := mirror.is_touched and self._troubles.get(mirror.root):
                where = f"the sandbox's version is in {mirror.copy_path}"
                self._context.batch.append(
                    Gap(f"changes to {mirror.root} are not offered: {trouble}; {where}", 1)
                )
            else:
                with contextlib.suppress(OSError):
                    remove_tree(mirror.copy_path)
        self.side.placeholders.release()
        with contextlib.suppress(OSError):
            os.rmdir(self._plan.copies)

    def _compare_all(self) -> None:
        began = monotonic()
        for root, mirror in list(self.by_root.items()):
            if root not in self._touched:
                self.settle(mirror)
                # The host has replaced it, and the supervisor has covered the new one read-only.
                if not mirror.is_removed and not self.is_mounted(root) and os.path.lexists(root):
                    self.mounted(root)
        self._compared_at = monotonic()
        self._cost = min(self._compared_at - began, 2 * self._cost + 0.001)  # one slow look delays no others

    def _add(self, root: str, is_folder: bool) -> Mirror:
        def is_skipped(name: str) -> bool:
            path = root + name
            is_mounted = path in self._view.mounts and self._view.mounts[path].kind != "link"
            return (
                is_mounted
                or name.endswith("/" + NEVER_COPIED)
                or bool(self._plan.hide and self._hidden.pattern_for(path))
            )

        plan = self._plan
        make_copy(plan.copy_of(root, is_folder), is_folder)
        mirror: Mirror
        if plan.protection.git_role(root) == "config" and not is_folder:
            from sandbox.core.guards.holding.config_mirror import ConfigMirror

            mirror = ConfigMirror(self.side, root, self._configs, is_skipped)
        else:
            agents, alike = plan.held.of_agents if plan.held else (), plan.protection.in_main_tree(root)
            lasts = not (any(within(path, alike) for path in agents) or root.endswith(f"/{PROJECT_FILE}"))
            mirror = Mirror(self.side, root, is_folder, lasts, is_skipped)
        mirror.may_go = root in self.side.placeholders
        mirror.before_removal = lambda: self._forget_mount(root)
        self.by_root[root] = mirror
        return mirror

    def _forget_mount(self, root: str) -> None:
        self._ask(Cover(root, "nothing"))
        self._view.mounts.pop(root, None)

    def _worktrees_in(self, root: str) -> list[str]:
        folders = self._plan.held.worktrees if self._plan.held else []
        return [folder for folder, _ in folders if os.path.dirname(folder) == root]
