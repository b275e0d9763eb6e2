"""Makes a held path act as an ordinary one, though it is a mount point or lies on another mount.

Within a copy, a call simply goes ahead. The rest we do in the call's place:

    unlink or rmdir of the root    it is noted as removed; the host's goes too where that absence is known
    create or mkdir of the root    the copy is mounted, and the call gets it as if it were new
    rename across the border       the file is copied and removed; for a folder, EXDEV makes `mv` do that
"""

import errno
import os
import re
import stat
from collections.abc import Callable
from typing import NamedTuple

from sandbox.core.guards.context import CallContext
from sandbox.core.guards.file_guard import FileGuard, FileRefusal
from sandbox.core.guards.holding.mirror import Mirror
from sandbox.core.guards.holding.mirrors import Mirrors
from sandbox.core.guards.holding.trees import HeldTree
from sandbox.core.guards.tasks import Task
from sandbox.core.ipc.notes import Act, Target
from sandbox.core.linux.beneath import open_beneath
from sandbox.core.linux.notify import CONTINUE
from sandbox.core.linux.process import read_proc
from sandbox.core.policy.trust import PROJECT_FILE

_KEPT_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK | os.O_SYNC

# Does an act on an ordinary path in the call's place, saved and recorded as usual. Gives 0 or an errno.
OnBehalf = Callable[[Task, Act, str, Callable[[], None]], int]


class FileCall(NamedTuple):
    task: Task
    act: Act
    path: str
    exists: bool
    likely: bool  # false for a call that will fail by itself
    second: Target | None
    flags: int  # of an open; O_DIRECTORY also stands for rmdir
    mode: int  # of a file that is to be made


class HeldCalls:
    def __init__(self, context: CallContext, guard: FileGuard, mirrors: Mirrors, on_behalf: OnBehalf) -> None:
        self._context, self._guard, self._mirrors, self._on_behalf = context, guard, mirrors, on_behalf
        self._inside = HeldTree(context.paths.root, "/.")
        self._worktrees = (
            {folder for folder, _ in context.plan.held.worktrees} if context.plan.held else set()
        )

    def answer(self, call: FileCall, refusal: FileRefusal | None) -> int | None:
        """None leaves the call to the guard's verdict, which is `refusal`."""
        mirrors, path = self._mirrors, call.path
        if refusal is None:
            return self._answer_unrefused(call)
        if not (refusal.reason.is_protection or path in self._context.plan.pins):
            return None
        if call.act == "rename" and call.second:
            return self._rename(call, call.second)
        if call.act == "delete" and call.exists and self._is_submodules_pointer(path):
            mirrors.remove_pointer(path, call.task.process.actor)
            return 0
        if (root := mirrors.root_of(path)) is None or not self._may_write(call.task, root):
            return None
        if not self._context.paths.exists(os.fsencode(os.path.dirname(root) if path == root else root)):
            return errno.ENOENT
        if path == root and call.act in ("link", "node"):
            return None  # nothing can be mounted on a link
        if path == root and call.act == "delete" and self._is_walled_config(root):
            return None
        if (mirror := mirrors.mounted(root, makes_folder=call.act == "mkdir")) is None:
            return None
        mirrors.touch(mirror, path, call.task.process.actor)
        if path == root:
            return self._on_root(call, mirror)
        mirror.is_removed = False
        return CONTINUE

    def _answer_unrefused(self, call: FileCall) -> int | None:
        mirrors, path, paths = self._mirrors, call.path, self._context.paths
        mirror = mirrors.by_root.get(path)
        if mirror and mirror.is_removed and call.exists and call.act in ("create", "mkdir"):
            if mirrors.is_mounted(path) and self._may_write(call.task, path):
                mirrors.touch(mirror, path, call.task.process.actor)
                return self._on_root(call, mirror)
        elif call.act == "rename" and call.second and call.second.folder and mirrors.holds_mounts(path):
            return errno.EXDEV
        elif call.act == "delete" and call.flags and call.exists and path in self._context.plan.pins:
            # Inside it is a mount point, to protect a path below. The host's goes once that is empty.
            mirrors.settle_touched()
            host = HeldTree(mirrors.side.root, path)
            if host.is_empty():
                return self._on_behalf(call.task, "delete", path, lambda: host.remove("", is_folder=True))
            return errno.ENOTEMPTY
        for folder in self._worktrees.intersection((path, os.path.dirname(path))):
            if call.act == "mkdir" and not call.exists and paths.exists(os.fsencode(os.path.dirname(path))):
                mirrors.side.note_actor(folder, call.task.process.actor)
                if not mirrors.open_worktrees(folder):
                    return errno.EROFS
                return 0 if path == folder else None
        return None

    def _on_root(self, call: FileCall, mirror: Mirror) -> int:
        is_new = mirror.is_removed or not call.exists
        if call.act == "delete":
            if bool(call.flags) != mirror.is_folder:
                return errno.EISDIR if mirror.is_folder else errno.ENOTDIR
            if mirror.is_removed:
                return errno.ENOENT
            if mirror.is_folder and not mirror.copy.is_empty():
                return errno.ENOTEMPTY
            self._remove_root(mirror)
            return 0
        if not is_new or call.act not in ("mkdir", "create", "write"):
            return CONTINUE
        if (call.act == "mkdir") != mirror.is_folder:
            return errno.EEXIST
        mirror.is_removed, self._mirrors.removed_file = False, None
        return 0 if mirror.is_folder else self._open_as_new(call)

    def _remove_root(self, mirror: Mirror) -> None:
        self._mirrors.settle_touched()  # whether it may go depends on what the host has by now
        mirror.is_removed = True
        if mirror.is_folder or self._context.plan.protection.git_role(mirror.root):
            self._mirrors.settle(mirror)
        else:
            self._mirrors.note_removal(mirror)

    def _open_as_new(self, call: FileCall) -> int:
        found = re.search(rb"Umask:\s*([0-7]+)", read_proc(b"status", call.task.proc))
        copy = self._mirrors.by_root[call.path].copy_path
        os.chmod(copy, 0o600)
        os.close(os.open(copy, os.O_WRONLY | os.O_TRUNC))
        fd = open_beneath(self._context.paths.root, call.path[1:], call.flags & _KEPT_FLAGS)
        try:
            os.chmod(copy, call.mode & 0o777 & ~(int(found[1], 8) if found else 0o022))
            self._context.listener.answer_with(fd, cloexec=bool(call.flags & os.O_CLOEXEC))
        finally:
            os.close(fd)
        return 0  # the call has its answer by now, so this one is dropped

    def _rename(self, call: FileCall, target: Target) -> int | None:
        mirrors, ends = self._mirrors, (call.path, target.path)
        roots = [mirrors.root_of(end) for end in ends]
        if not any(roots):
            return errno.EXDEV if target.folder and self._brings_only_held(call.path, target.path) else None
        if not all(self._may_write(call.task, root) for root in roots if root):
            return None
        if not self._context.paths.exists(os.fsencode(os.path.dirname(target.path))):
            return errno.ENOENT
        is_within = roots[0] == roots[1] and roots[0] not in ends
        if not is_within and (answer := self._check_crossing(call, target, roots)) != 0:
            return answer
        sides = [mirrors.mounted(root) if root else None for root in roots]
        for end, root, mirror in zip(ends, roots, sides, strict=True):
            if root and not mirror:
                return None
            if mirror:
                mirrors.touch(mirror, end, call.task.process.actor)
        if is_within or ends[0] == ends[1]:
            return CONTINUE
        try:
            return self._move(call.task, ends, *sides)
        except OSError as error:
            return error.errno or errno.EIO

    def _check_crossing(self, call: FileCall, target: Target, roots: list[str | None]) -> int | None:
        """Of a rename into or out of a copy. 0 if we can do it, else an errno, or None for the guard's."""
        mode = self._context.paths.mode(os.fsencode(call.path))
        is_link = stat.S_ISLNK(mode)
        if target.exchange or not (is_link or stat.S_ISREG(mode)):
            return errno.EXDEV
        replaced = self._mirrors.by_root.get(target.path)
        if not call.likely and not (replaced and replaced.is_removed):
            return errno.EEXIST
        if (is_link and target.path == roots[1]) or self._is_walled_config(call.path):
            return None
        acts: tuple[Act, Act] = ("delete", "link" if is_link else "create")
        for end, root, act in zip((call.path, target.path), roots, acts, strict=True):
            if root:
                continue
            second = Target("", symbolic=True) if act == "link" else None
            if self._guard.judge(act, end, act == "delete", True, second):
                return None
            if not self._context.plan.view.lets_write(end):
                return errno.EXDEV
        return 0

    def _move(self, task: Task, ends: tuple[str, str], origin: Mirror | None, goal: Mirror | None) -> int:
        (source, target), inside = ends, self._inside
        if not self._context.listener.still_waits():
            return errno.EINTR
        content = inside.read(source)
        if (there := inside.status(target)) and stat.S_ISDIR(there.st_mode):
            return errno.EISDIR
        if goal:
            goal.copy.write(target[len(goal.root) :], content)
            goal.is_removed = False
        else:
            if there and (error := self._on_behalf(task, "delete", target, lambda: inside.remove(target))):
                return error
            if error := self._on_behalf(task, "create", target, lambda: inside.create(target, content)):
                return error
        error = 0
        if origin is None:
            error = self._on_behalf(task, "delete", source, lambda: inside.remove(source))
        elif source == origin.root:
            self._remove_root(origin)
        else:
            origin.copy.remove(source[len(origin.root) :])
        if goal and not goal.is_folder:
            self._mirrors.settle(goal)
        return error

    def _brings_only_held(self, source: str, target: str) -> bool:
        """Then each of its files can be held once `mv` copies it."""
        protection = self._context.plan.protection
        leads_to_held = protection.leads_to_held(target) or protection.git_role(f"{target}/config")
        is_held = leads_to_held or self._mirrors.holds_mounts(source)
        return is_held and not protection.reason_for(target) and source not in self._context.plan.pins

    def _is_submodules_pointer(self, path: str) -> bool:
        plan, (work_tree, name) = self._context.plan, os.path.split(path)
        if not (plan.held and name == ".git" and path in plan.view.mounts) or plan.protection.is_fixed(path):
            return False
        is_nested = work_tree not in plan.view.mounts and plan.view.lets_write(work_tree)
        return is_nested and any(
            c.work_tree == work_tree and "/modules/" in c.common_dir for c in plan.checkouts
        )

    def _is_walled_config(self, path: str) -> bool:
        mirror, plan = self._mirrors.by_root.get(path), self._context.plan
        return plan.protection.git_role(path) == "config" and not (mirror and mirror.may_go)

    @staticmethod
    def _may_write(task: Task, root: str) -> bool:
        """Our own profile is read-only, except to a git that switches branches."""
        program = task.process.actor.program if task.process.actor else ""
        return os.path.basename(root) != PROJECT_FILE or os.path.basename(program) == "git"
