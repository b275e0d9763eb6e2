"""Says which wall will refuse a file call, and guards the protected paths that no mount can cover."""

import errno
import os
import stat
from typing import NamedTuple

from sandbox.core.git import layout
from sandbox.core.git.worktrees import serves_unseen_worktree
from sandbox.core.globs import fold, within
from sandbox.core.guards.paths import PathResolver
from sandbox.core.ipc.notes import Act, Target
from sandbox.core.linux import lookup
from sandbox.core.linux.barriers import entries_of
from sandbox.core.linux.notify import CONTINUE
from sandbox.core.policy.protection import Protection
from sandbox.core.policy.reasons import OUTSIDE, Reason
from sandbox.core.walls.plan import MountPlan

_MOST_MOVED = 200_000  # entries looked at in a folder that moves to a sensitive place


class FileRefusal(NamedTuple):
    reason: Reason
    answer: int = errno.EROFS  # or CONTINUE, which leaves the refusing to the kernel


class FileGuard:
    def __init__(self, plan: MountPlan, paths: PathResolver) -> None:
        self._plan, self._paths, self._view = plan, paths, plan.view
        self._protection = plan.protection
        self.follow_plan()

    def follow_plan(self) -> None:
        plan = self._plan
        self._revoked = {path for path, mount in plan.view.mounts.items() if mount.reason.kind == "revoked"}
        self._hidden = Protection(plan.hide, ())
        self._with_mounts = {os.path.dirname(path) for path in (*plan.view.mounts, *plan.pins)}

    def is_plain(self, folder: str) -> bool:
        mount = self._view.at(folder)
        sensitive = mount.is_host and (self._protection.concerns(folder) or self._hidden.concerns(folder))
        return mount.writable and not sensitive and folder not in self._with_mounts

    def is_like_parent(self, folder: str) -> bool:
        """For a folder whose parent is plain."""
        return folder not in self._with_mounts and not fold(folder).endswith("/.git")

    def judge(
        self, act: Act, path: str, exists: bool, likely: bool, target: Target | None
    ) -> FileRefusal | None:
        for each in paths_named(path, target) if self._revoked else ():
            # A process that is still in the covered tree finds files there that we do not.
            if (mount := self._view.at(each)).path in self._revoked and not (exists and act == "mkdir"):
                return FileRefusal(mount.reason)
        if exists and not likely and act in ("mkdir", "create", "node", "link"):
            return None  # EEXIST comes first, and `mkdir -p` relies on it
        if act == "rename" and target:
            if not exists:
                return self._missing(act, path)
            refusal = self._leaving(path) or self._arriving(path, target.path)
            return refusal or (self._arriving(target.path, path) if target.exchange else None)
        if not exists and not likely:
            return self._missing(act, path)
        if act == "attributes" and not self._paths.exists(os.fsencode(path)):
            return None  # an inherited descriptor, such as a redirected standard output
        if target and not target.symbolic and (reason := self._reason_for(target.path)):
            return FileRefusal(reason)  # a second name would be a way to write to it
        if target and target.symbolic and self._diverts(path):
            return FileRefusal(self._protection.floor_reason(path, is_link=True) or Reason("protected", path))
        return self._wall(path, act) or self._guard(act, path) or self._unshown_parent(act, path)

    def judge_read(self, path: str, exists: bool) -> FileRefusal | None:
        mount = self._view.at(path)
        if mount.hidden:
            return FileRefusal(mount.reason, CONTINUE)
        # Elsewhere, programs probe for optional files all day.
        in_real_home = not mount.is_host and within(path, self._plan.home)
        unshown = not exists and in_real_home and "/.cache/" not in path and os.path.isfile(path)
        return FileRefusal(OUTSIDE, CONTINUE) if unshown else None

    def _wall(self, path: str, act: Act) -> FileRefusal | None:
        mount = self._view.at(path)
        if not mount.writable:
            # A mount on a file is lost when the host replaces that file, so the guard answers for it.
            covers_host_files = mount.hidden or mount.reason.is_protection
            return FileRefusal(mount.reason, errno.EROFS if covers_host_files else CONTINUE)
        if act == "rename" and (path in self._plan.pins or mount.path == path):
            walls = (m for m in self._view.mounts.values() if within(m.path, path) and not m.writable)
            return FileRefusal(next((wall.reason for wall in walls), OUTSIDE), CONTINUE)
        return None

    def _reason_for(self, path: str) -> Reason | None:
        if self._view.shows(path) and (pattern := self._hidden.pattern_for(path)):
            return self._plan.hidden_by(pattern)
        return self._protection.reason_for(path) if self._view.lets_write(path) else None

    def _diverts(self, link: str) -> bool:
        """Git itself makes a link in each new git folder, to learn whether links work."""
        folder, name = os.path.split(link)
        in_git_folder = self._protection.git_role(f"{folder}/config") and os.path.exists(f"{folder}/config")
        harmless = in_git_folder and fold(name) not in layout.NESTS
        leads = self._view.lets_write(link) and self._protection.leads_to_protected(link)
        return leads and not harmless and not self._reason_for(link)

    def _guard(self, act: Act, path: str) -> FileRefusal | None:
        is_pruned = act == "delete" and serves_unseen_worktree(path, self._view.shows)
        if is_pruned and not self._protection.is_unprotected(path):
            return FileRefusal(Reason("git file", "worktree"))
        reason = self._reason_for(path)
        if reason is None:
            return None
        if reason.kind == "git file" and self._is_git_at_work(act, path):
            return None
        return FileRefusal(reason)

    def _is_git_at_work(self, act: Act, path: str) -> bool:
        """Repositories come and go in a project. The pointer files that git writes are checked afterwards."""
        if fold(path) == fold(f"{self._plan.project}/.git"):
            return act == "mkdir" or stat.S_ISDIR(self._paths.mode(os.fsencode(path)))
        if act in ("delete", "rename"):
            return True
        folder, name = os.path.split(fold(path))
        if name in (".git", "hooks"):
            is_folder = act == "mkdir" or stat.S_ISDIR(self._paths.mode(os.fsencode(path)))
            return is_folder or (name == ".git" and act != "link")
        in_worktrees = os.path.basename(os.path.dirname(folder)) == "worktrees"
        return name in layout.POINTERS and in_worktrees and act != "link"

    def _leaving(self, path: str) -> FileRefusal | None:
        refusal = self._wall(path, "rename") or self._guard("rename", path)
        return refusal or (FileRefusal(Reason("protected", path)) if self._holds_protected(path) else None)

    def _holds_protected(self, folder: str) -> bool:
        """A protected link, or a file that the user made since the start, has no pin above it."""
        start = fold(folder) + "/"
        beneath = (pattern for pattern in self._plan.protect if fold(pattern).startswith(start))
        try:
            return self._view.lets_write(folder) and any(
                self._reason_for(p) and lookup.exists(p) for p in beneath
            )
        except OSError:
            return True

    def _arriving(self, source: str, target: str) -> FileRefusal | None:
        if refusal := self._wall(target, "rename"):
            return refusal
        if not self._view.shows(target) or self._view.at(source) is not self._view.at(target):
            return self._unshown_parent("rename", target)
        mode = self._paths.mode(os.fsencode(source))
        sensitive = self._protection.leads_to_protected(target) or self._reason_for(target)
        if sensitive and stat.S_ISLNK(mode):
            return FileRefusal(self._reason_for(target) or Reason("protected", target))
        may_bring_protected = stat.S_ISDIR(mode) and (sensitive or self._protection.concerns(target))
        contents = _everything_in(source) if may_bring_protected else [""]
        if contents is None:
            return FileRefusal(Reason("protected", target), errno.EXDEV)  # `mv` then copies, file by file
        for beneath in contents:
            reason = self._reason_for(target + beneath)
            # A git folder's files were guarded where they come from, if they had the same role there.
            if reason and not (reason.kind == "git file" and reason == self._reason_for(source + beneath)):
                return FileRefusal(reason)
        return None

    def _missing(self, act: Act, path: str) -> FileRefusal | None:
        """The file is not there inside. If the host has it, that is a wall's doing."""
        mount = self._view.at(path)
        if (mount.is_host or not os.path.lexists(path)) or "/.cache/" in path:
            return None
        return FileRefusal(mount.reason if mount.hidden else OUTSIDE, CONTINUE)

    def _unshown_parent(self, act: Act, path: str) -> FileRefusal | None:
        parent = os.path.dirname(path)
        if act == "mkdir" or self._paths.exists(os.fsencode(parent)):
            return None
        return self._missing(act, parent + "/")


def paths_named(path: str, target: Target | None) -> tuple[str, ...]:
    """Those that a call looks up. A symbolic link's target is only text."""
    return (path, target.path) if target and not target.symbolic else (path,)


def _everything_in(folder: str) -> list[str] | None:
    """The empty path for itself, then each with a leading slash. None if not all can be listed."""
    found, pending = [""], [""]
    try:
        while pending and len(found) <= _MOST_MOVED:
            for entry in entries_of(folder + (parent := pending.pop())):
                found.append(f"{parent}/{entry.name}")
                pending += found[-1:] if entry.is_dir(follow_symlinks=False) else ()
    except OSError:
        return None
    return None if pending else found
