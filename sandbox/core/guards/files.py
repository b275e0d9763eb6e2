"""What each kind of file call would do: to which real path, and whether it is likely to succeed.

`FileSteps` then guards it, saves what it would destroy, and notes it.
"""

import contextlib
import errno
import os
import stat
from os import fsdecode

from sandbox.core.guards.context import CallContext
from sandbox.core.guards.file_guard import FileRefusal
from sandbox.core.guards.file_steps import FileSteps
from sandbox.core.guards.git_config import GitConfigs
from sandbox.core.guards.holding.mirrors import Mirrors
from sandbox.core.guards.paths import AtPath
from sandbox.core.guards.saving import Saving
from sandbox.core.guards.tasks import Task
from sandbox.core.guards.watches import Watches
from sandbox.core.ipc.events import Gap
from sandbox.core.ipc.notes import Act, Target
from sandbox.core.linux.beneath import open_beneath
from sandbox.core.linux.notify import CONTINUE
from sandbox.core.policy.reasons import Reason

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_CHANGING = _WRITING | os.O_CREAT
_ONLY_NEW = os.O_CREAT | os.O_EXCL
_NEW_FOLDER = os.O_CREAT | os.O_DIRECTORY
_NO_CONTENT = os.O_PATH | os.O_DIRECTORY
_TO_DESCRIPTORS = (b"/proc/", b"/dev/fd/", b"/dev/std")
_DELETED = b" (deleted)"


class Files:
    def __init__(
        self,
        context: CallContext,
        steps: FileSteps,
        watches: Watches,
        saving: Saving,
        configs: GitConfigs,
        mirrors: Mirrors,
        reads: bool,
    ) -> None:
        self._plan, self._paths, self._note = context.plan, context.paths, context.of_call.append
        self._steps, self._attempt, self._locate = steps, steps.attempt, context.paths.locate
        self._watches, self._saving, self._configs, self._mirrors = watches, saving, configs, mirrors
        self._reads, self._group = reads, os.getegid()
        self._project = os.fsencode(context.plan.project).rstrip(b"/") + b"/"

    def open(self, task: Task, fd: int, raw: bytes, flags: int, new_mode: int) -> int:
        if flags & _NO_CONTENT:  # O_TMPFILE holds O_DIRECTORY: that file has no name until it is linked
            # EINVAL as from Linux 6.4 on. Older ones fail too, but leave a file behind.
            return errno.EINVAL if flags & (os.O_PATH | _NEW_FOLDER) == _NEW_FOLDER else CONTINUE
        if not (flags & _CHANGING or self._reads):
            return CONTINUE
        folder, name, exists = self._locate(task, fd, raw)
        updates, self._steps.flags, self._steps.mode = flags & os.O_RDWR != 0, flags, new_mode
        if flags & _ONLY_NEW == _ONLY_NEW:
            return self._attempt(task, "create", folder, name, exists, not exists, updates=updates)
        folder, name, found = self._paths.look(task, folder, name, exists, not flags & os.O_NOFOLLOW)
        mode = found.st_mode if found else 0
        if not mode and flags & os.O_CREAT:
            return self._attempt(task, "create", folder, name, False, True, updates=updates)
        if mode and not stat.S_ISREG(mode):
            return CONTINUE
        if flags & _WRITING:
            linked = (found, raw.startswith(_TO_DESCRIPTORS)) if found and found.st_nlink > 1 else None
            likely = mode & stat.S_IWUSR != 0
            return self._attempt(
                task, "write", folder, name, mode != 0, likely, updates=updates, linked=linked
            )
        return self._steps.attempt_read(task, folder, name, mode) if self._reads else CONTINUE

    def make(self, task: Task, fd: int, raw: bytes, act: Act, second: Target | None = None) -> int:
        folder, name, exists = self._locate(task, fd, raw)
        if not exists:
            self._watches.by_path.pop(folder + b"/" + name, None)  # it was on a folder that is gone
        return self._attempt(task, act, folder, name, exists, not exists, second)

    def delete(self, task: Task, fd: int, raw: bytes, is_folder: int) -> int:
        self._steps.flags = is_folder and os.O_DIRECTORY
        folder, name, exists = self._locate(task, fd, raw, True)
        return self._attempt(task, "delete", folder, name, exists, exists)

    def alter(
        self, task: Task, fd: int, raw: bytes, act: Act, follow: bool, likely: bool, mode: int | None
    ) -> int:
        folder, name, found = self._paths.look(task, *self._locate(task, fd, raw), follow)
        if not found:
            return self._attempt(task, act, folder, name, False, False)
        path, present = folder + b"/" + name, found.st_mode
        if mode is not None and name == b"config" and self._is_probe(fsdecode(path), present, mode):
            answer = self._attempt(task, act, folder, name, True, True, guarded=False)
            if answer != CONTINUE:
                return answer
            return self._steps.on_behalf(lambda: self._configs.chmod(fsdecode(path), mode))
        is_linked = found.st_nlink > 1 and stat.S_ISREG(present)
        linked = (found, raw.startswith(_TO_DESCRIPTORS)) if is_linked else None
        return self._attempt(task, act, folder, name, True, likely, linked=linked)

    def alter_descriptor(self, task: Task, fd: int, likely: bool) -> int:
        try:
            path = self._paths.of_descriptor(task, fd)
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:
                raise
            # Only attributes are at stake, and `tar` sets them on every file, however deep.
            self._note(Gap("a call on an open file whose path is too long to learn", 1))
            return CONTINUE
        if self._steps.attempt_on_opened(task, path, likely) or path[:1] != b"/":
            return CONTINUE
        folder, _, name = path.rpartition(b"/")
        linked, hard_links = None, self._steps.hard_links
        if path.endswith(_DELETED) and not self._paths.exists(path):
            held = self._paths.status_of_descriptor(task, fd) if hard_links else None
            if not (held and hard_links and hard_links.has_copied(held)):
                return CONTINUE
            name, linked = name.removesuffix(_DELETED), (held, True)
        elif self._steps.facts_of(folder).area not in ("scratch", "home"):
            held = self._paths.status_of_descriptor(task, fd) or self._paths.status(path)
            linked = (held, True) if held and held.st_nlink > 1 and stat.S_ISREG(held.st_mode) else None
        return self._attempt(task, "attributes", folder, name, True, likely, linked=linked)

    def refuse_flags(self, task: Task, fd: int) -> int:
        """As a file system that has no such flags would, which programs are used to."""
        refusal = FileRefusal(Reason("flags"), errno.EOPNOTSUPP)
        path = fsdecode(self._paths.of_descriptor(task, fd))
        return self._steps.refuse(task, "attributes", path, refusal) if path[:1] == "/" else refusal.answer

    def symlink(self, task: Task, target: bytes, fd: int, raw: bytes) -> int:
        return self.make(task, fd, raw, "link", Target(fsdecode(target), symbolic=True))

    def link(self, task: Task, source: AtPath, new: AtPath, follow: bool) -> int:
        old_folder, old_name, (folder, name, exists) = self._paths.locate_both(task, source, new)
        existing = old_folder + b"/" + old_name
        existing = self._paths.real(task, existing) if follow else existing
        second = Target(fsdecode(existing), symbolic=False)
        if self._steps.hard_links:
            self._steps.hard_links.index.notice(second.path, fsdecode(folder + b"/" + name))
        return self._attempt(task, "link", folder, name, exists, not exists, second, existing)

    def rename(self, task: Task, source: AtPath, target: AtPath, exchange: bool, keep_target: bool) -> int:
        folder, name, (new_folder, new_name, is_taken) = self._paths.locate_both(task, source, target)
        path, new_path = folder + b"/" + name, new_folder + b"/" + new_name
        mode = self._paths.mode(path)
        is_config = not exchange and name == new_name + b".lock" and self._is_mediated(fsdecode(new_path))
        if is_config and (answer := self._replace_config(task, new_folder, new_name)) is not None:
            return answer
        if exchange or stat.S_ISDIR(mode):
            self._watches.by_path.clear()
        if new_folder not in self._watches.by_path:
            self._steps.watch(
                new_folder, "project" if new_path.startswith(self._project) else "outside", False
            )
        second = Target(fsdecode(new_path), None, exchange, stat.S_ISDIR(mode), is_taken)
        if self._steps.hard_links:
            self._steps.hard_links.index.notice(second.path, *[fsdecode(path)] * exchange)
        likely = mode != 0 and not (keep_target and is_taken)
        if is_taken and likely and stat.S_ISREG(mode) and not exchange:
            self._keep_group(path, new_path)
        return self._attempt(task, "rename", folder, name, mode != 0, likely, second, new_path)

    def _keep_group(self, path: bytes, replaced: bytes) -> None:
        """`sed -i` would give the new file the old one's group, but only one group has a number inside."""
        old = self._paths.status(replaced)
        if not old or old.st_gid == self._group or not stat.S_ISREG(old.st_mode):
            return
        text, new = fsdecode(path), self._paths.status(path)
        mount = self._plan.view.at(text)
        if new and (new.st_gid, new.st_nlink) == (self._group, 1) and mount.kind == "write" and mount.is_host:
            with contextlib.suppress(OSError), self._saving.unseen(text), contextlib.ExitStack() as opened:
                opened.callback(os.close, fd := open_beneath(self._paths.root, path[1:], os.O_NONBLOCK))
                if os.path.samestat(new, os.fstat(fd)):
                    os.fchown(fd, -1, old.st_gid)

    def _is_mediated(self, config: str) -> bool:
        """Once it has a held key, it has a copy, and is written as any held file is."""
        return self._configs.is_mediated(config) and self._plan.view.at(config).kind != "held"

    def _is_probe(self, config: str, present: int, wanted: int) -> bool:
        return self._is_mediated(config) and self._configs.is_probe(config, present, wanted)

    def _replace_config(self, task: Task, folder: bytes, name: bytes) -> int | None:
        """None where the change is to be held."""
        path = folder + b"/" + name
        try:
            content, objection = self._configs.proposal(fsdecode(path))
            if objection and self._mirrors.root_of(fsdecode(path)):
                return None
            if objection:
                refusal = FileRefusal(Reason("git config", objection), errno.EPERM)
                return self._steps.refuse(task, "write", fsdecode(path), refusal)
            found = self._paths.status(path)
            linked = (found, False) if found and found.st_nlink > 1 else None
            act: Act = "write" if found else "create"
            answer = self._attempt(task, act, folder, name, bool(found), True, guarded=False, linked=linked)
            if answer != CONTINUE:
                return answer
            self._attempt(task, "delete", folder, name + b".lock", True, True, guarded=False)
            return self._steps.on_behalf(lambda: self._configs.commit(fsdecode(path), content))
        except OSError as error:
            return error.errno or errno.EIO
