"""What must precede a file call: the guard, saving the original, a watch, and a note of who tried.

This is the hot path. A plain folder takes a few lookups; the rest goes through `FileGuard`.
"""

import contextlib
import errno
import os
import stat
import sys
from collections.abc import Callable, Collection, Mapping
from os import fsdecode
from time import time_ns
from typing import TYPE_CHECKING, NamedTuple

from sandbox.core.guards.context import CallContext
from sandbox.core.guards.file_guard import FileGuard, FileRefusal
from sandbox.core.guards.git_config import GitConfigs
from sandbox.core.guards.holding.calls import FileCall, HeldCalls
from sandbox.core.guards.holding.mirrors import Mirrors
from sandbox.core.guards.paths import AtPath
from sandbox.core.guards.saving import Place, Saving, cannot_save
from sandbox.core.guards.tasks import Task
from sandbox.core.guards.watches import Watches
from sandbox.core.ipc.events import FileEvent, Gap
from sandbox.core.ipc.notes import ACTS, Act, Attempt, CallOver, Target
from sandbox.core.linux.beneath import open_beneath
from sandbox.core.linux.notify import CONTINUE
from sandbox.core.policy.reasons import Reason
from sandbox.core.walls.mounts import Area

if TYPE_CHECKING:
    from sandbox.core.guards.hard_links import HardLinks
    from sandbox.core.guards.private_folders import PrivateFolders

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_CHANGING = _WRITING | os.O_CREAT
_ONLY_NEW = os.O_CREAT | os.O_EXCL
_NEW_FOLDER = os.O_CREAT | os.O_DIRECTORY
_MOST_FOLDERS = 20_000
_TO_DESCRIPTORS = (b"/proc/", b"/dev/fd/", b"/dev/std")
_DELETED = b" (deleted)"
_ENCODING = sys.getfilesystemencoding()

# A file that may have other names, and whether the call reaches it through a descriptor.
_Linked = tuple[os.stat_result, bool]


class _Folder(NamedTuple):
    area: Area
    plain: bool  # writable, with nothing protected or mounted in it
    recorded: bool


_ORDINARY = _Folder("project", True, True)


class Files:
    def __init__(
        self,
        context: CallContext,
        watches: Watches,
        saving: Saving,
        saved_areas: Collection[Area],
        numbers: Mapping[str, int],
        reads: bool,
        configs: GitConfigs,
    ) -> None:
        self._plan, self._paths, self._note = context.plan, context.paths, context.of_call.append
        self._locate, self._exists = context.paths.locate, context.paths.exists
        self._watches, self._saver, self._reads = watches, saving.saver, reads
        self._saving, self._numbers = saving, numbers
        self.hard_links: HardLinks | None = None  # until a file with several names is changed
        self._context, self._saved_areas = context, saved_areas
        self._awaited: set[tuple[int, bytes]] = set()  # the effects that this tick's attempts wait for
        self._awaited_before: set[tuple[int, bytes]] = set()
        self._opened: tuple[bytes, Place, str, Area] | None = None  # by the last call, in a plain folder
        self._guard = FileGuard(context.plan, context.paths)
        self._configs, self._group = configs, os.getegid()
        self._held: HeldCalls | None = None
        self._private: PrivateFolders | None = None
        self._flags = self._mode = 0  # of the call in hand, where it is an open or a removal
        self._folders: dict[bytes, _Folder] = {}
        self._project = os.fsencode(context.plan.project).rstrip(b"/") + b"/"

    def hold_with(self, mirrors: Mirrors, private: "PrivateFolders | None") -> None:
        self._mirrors, self._private = mirrors, private
        self._held = HeldCalls(self._context, self._guard, mirrors, self._act_for)

    def follow_plan(self) -> None:
        self._guard.follow_plan()
        self._folders.clear()
        self._opened = None

    def tick(self) -> None:
        self._awaited, self._awaited_before, self._opened = set(), self._awaited, None

    def open(self, task: Task, fd: int, raw: bytes, flags: int, new_mode: int) -> int:
        if flags & (os.O_PATH | _NEW_FOLDER) == _NEW_FOLDER:
            return errno.EINVAL  # as from Linux 6.4 on; older ones fail too, but leave a file behind
        if flags & (os.O_PATH | os.O_DIRECTORY) or not (flags & _CHANGING or self._reads):
            return CONTINUE  # O_TMPFILE holds O_DIRECTORY: that file has no name until it is linked
        folder, name, exists = self._locate(task, fd, raw)
        updates, self._flags, self._mode = flags & os.O_RDWR != 0, flags, new_mode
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
        return self._read(task, folder, name, mode) if self._reads else CONTINUE

    def make(self, task: Task, fd: int, raw: bytes, act: Act, second: Target | None = None) -> int:
        folder, name, exists = self._locate(task, fd, raw)
        if not exists:
            self._watches.by_path.pop(folder + b"/" + name, None)  # it was on a folder that is gone
        return self._attempt(task, act, folder, name, exists, not exists, second)

    def delete(self, task: Task, fd: int, raw: bytes, is_folder: int) -> int:
        self._flags = is_folder and os.O_DIRECTORY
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
            return (
                self._on_behalf(lambda: self._configs.chmod(fsdecode(path), mode))
                if answer == CONTINUE
                else answer
            )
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
        # An open for writing has been through the guards, so what `tar` then sets needs no second look.
        if (opened := self._opened) and opened[0] == path:
            actor, (_, place, text, area) = task.process.actor, opened
            if self._saver.retouches(place, actor[0] if actor else None):
                task.is_changing = True
                self._note(Attempt(time_ns(), task.tid, actor, "attributes", place[0], text, area, likely))
                return CONTINUE
        if path[:1] != b"/":
            return CONTINUE
        folder, _, name = path.rpartition(b"/")
        linked = None
        if path.endswith(_DELETED) and not self._exists(path):
            held = self._paths.status_of_descriptor(task, fd) if self.hard_links else None
            if not (held and self.hard_links and self.hard_links.has_copied(held)):
                return CONTINUE
            name, linked = name.removesuffix(_DELETED), (held, True)
        elif (self._folders.get(folder) or self._learn(folder)).area not in ("scratch", "home"):
            held = self._paths.status_of_descriptor(task, fd) or self._paths.status(path)
            linked = (held, True) if held and held.st_nlink > 1 and stat.S_ISREG(held.st_mode) else None
        return self._attempt(task, "attributes", folder, name, True, likely, linked=linked)

    def refuse_flags(self, task: Task, fd: int) -> int:
        """As a file system that has no such flags would, which programs are used to."""
        refusal = FileRefusal(Reason("flags"), errno.EOPNOTSUPP)
        path = fsdecode(self._paths.of_descriptor(task, fd))
        return self._refuse(task, "attributes", path, refusal, None) if path[:1] == "/" else refusal.answer

    def symlink(self, task: Task, target: bytes, fd: int, raw: bytes) -> int:
        return self.make(task, fd, raw, "link", Target(fsdecode(target), symbolic=True))

    def link(self, task: Task, source: AtPath, new: AtPath, follow: bool) -> int:
        old_folder, old_name, (folder, name, exists) = self._paths.locate_both(task, source, new)
        existing = old_folder + b"/" + old_name
        existing = self._paths.real(task, existing) if follow else existing
        second = Target(fsdecode(existing), symbolic=False)
        if self.hard_links:
            self.hard_links.index.notice(second.path, fsdecode(folder + b"/" + name))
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
            self._watch(new_folder, "project" if new_path.startswith(self._project) else "outside", False)
        second = Target(fsdecode(new_path), None, exchange, stat.S_ISDIR(mode))
        if self.hard_links:
            self.hard_links.index.notice(second.path, *[fsdecode(path)] * exchange)
        second.replaced = is_taken and self._plan.overlay is not None  # a stage has no other trace of it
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

    def _is_ordinary(self, path: bytes) -> bool:
        """In the project, and nothing guards it."""
        folder, _, name = path.rpartition(b"/")
        return (self._folders.get(folder) or self._learn(folder)) == _ORDINARY and name.lower() != b".git"

    def _attempt(
        self,
        task: Task,
        act: Act,
        folder: bytes,
        name: bytes,
        exists: bool,
        likely: bool,
        second: Target | None = None,
        other: bytes | None = None,
        guarded: bool = True,
        updates: bool = False,
        linked: _Linked | None = None,
    ) -> int:
        """`likely` is false for a call that will fail by itself. `other` is its second path.

        `updates` is for an open that reads too, as those of a database or a mapping do.
        """
        area, plain, recorded = self._folders.get(folder) or self._learn(folder)
        self._opened = None
        if not recorded:
            return CONTINUE
        path, watches_itself = folder + b"/" + name, False
        text = path.decode(_ENCODING, "surrogateescape")  # as fsdecode does, without its cost
        watch = self._watches.by_path.get(folder) or self._watch(folder, area, plain)
        plain = plain and name.lower() != b".git" and (not other or self._is_ordinary(other))
        if not plain or watch < 0 or not (exists or likely):
            area = self._plan.area_of(text)
            call = FileCall(task, act, text, exists, likely, second, self._flags, self._mode)
            if guarded and (answer := self._judge(call)) is not None:
                return answer
            likely = likely and (watch >= 0 or self._exists(folder))
            if guarded and (mount := self._plan.view.mounts.get(text)):
                # Its parent inside is not its parent on disk.
                in_project = area == "project" and mount.kind != "held"
                watch, watches_itself = self._watches.add(path, in_project, kind=0), True
        instead = None
        if linked:
            verdict = self._link_guard().before_change(task, act, text, *linked)
            if isinstance(verdict, FileRefusal):
                return self._refuse(task, act, text, verdict, None)
            instead = verdict
        # Root may write to a file whose mode forbids it.
        if area in self._saved_areas and (likely or (exists and act == "write")):
            place = (watch, path, b"") if watches_itself else (watch, folder, name)
            process, task.is_changing = task.process.actor[0] if task.process.actor else None, True
            try:
                if other:
                    self._save_both(act, place, other, process, bool(second and second.exchange))
                else:
                    self._saver.before(act, place, exists, process, updates)
            except OSError as error:
                raise cannot_save(f"the original of {text}", error) from None
            if plain and act in ("create", "write"):
                self._opened = path, place, text, area
            if updates and exists:
                self._watches.count_closes(path)
        if likely and act != "attributes":
            # Two calls that await one effect cannot be told apart, so the first is settled now.
            if (awaited := (ACTS[act][1], path)) in self._awaited or awaited in self._awaited_before:
                self._context.batch.append(CallOver(task.tid))
                self._context.flush()
                self._awaited, self._awaited_before = set(), set()
            self._awaited.add(awaited)
        self._note(
            Attempt(
                time_ns(),
                task.tid,
                task.process.actor,
                act,
                watch,
                text,
                area,
                likely,
                second,
                watches_itself,
            )
        )
        return self._on_behalf(instead) if instead else CONTINUE

    def _watch(self, folder: bytes, area: Area, is_plain: bool) -> int:
        """What happens in a held path's copy does not happen in the project."""
        is_copy = not is_plain and self._plan.view.at(fsdecode(folder)).kind == "held"
        return self._watches.add(folder, area == "project" and not is_copy)

    def _judge(self, call: FileCall) -> int | None:
        """None for an ordinary call that may go ahead."""
        if self._private and (answer := self._private.answer(call)) is not None:
            return answer
        refusal = self._guard.judge(call.act, call.path, call.exists, call.likely, call.second)
        if self._held and (answer := self._held.answer(call, refusal)) is not None:
            return answer
        return refusal and self._refuse(call.task, call.act, call.path, refusal, call.second)

    def _act_for(self, task: Task, act: Act, path: str, action: Callable[[], None]) -> int:
        folder, _, name = os.fsencode(path).rpartition(b"/")
        self._attempt(task, act, folder, name, act == "delete", True, guarded=False)
        if act == "create":  # it gets the mode and the times of the file that it is a copy of
            self._attempt(task, "attributes", folder, name, True, True, guarded=False)
        return self._on_behalf(action)

    def _link_guard(self) -> "HardLinks":
        if self.hard_links is None:
            from sandbox.core.guards.hard_links import HardLinks

            self.hard_links = HardLinks(
                self._context, self._guard, self._watches, self._saving, self._saved_areas, self._numbers
            )
        return self.hard_links

    def _save_both(self, act: Act, place: Place, other: bytes, process: int | None, exchange: bool) -> None:
        folder, _, name = other.rpartition(b"/")
        area = (self._folders.get(folder) or self._learn(folder)).area
        if area in self._saved_areas:
            second = (
                self._watches.by_path.get(folder) or self._watches.add(folder, area == "project"),
                folder,
                name,
            )
            source, target = (place, second) if act == "rename" else (second, place)
            self._saver.before_move(act, source, target, process, exchange)
        elif act != "rename":  # a rename to another mount fails with EXDEV
            self._saver.before(act, place, False, process, False)

    def _read(self, task: Task, folder: bytes, name: bytes, mode: int) -> int:
        area, plain, recorded = self._folders.get(folder) or self._learn(folder)
        path = folder + b"/" + name
        if (
            recorded
            and (not plain or not mode)
            and (refusal := self._guard.judge_read(fsdecode(path), mode != 0))
        ):
            return self._refuse(task, "read", fsdecode(path), refusal, None)
        if recorded and mode:
            watch = self._watches.by_path.get(folder) or self._watch(folder, area, plain)
            likely = mode & 0o444 != 0
            self._note(
                Attempt(time_ns(), task.tid, task.process.actor, "read", watch, fsdecode(path), area, likely)
            )
        return CONTINUE

    def _replace_config(self, task: Task, folder: bytes, name: bytes) -> int | None:
        """None where the change is to be held."""
        path = folder + b"/" + name
        try:
            content, objection = self._configs.proposal(fsdecode(path))
            if objection and self._held and self._mirrors.root_of(fsdecode(path)):
                return None
            if objection:
                return self._refuse(
                    task,
                    "write",
                    fsdecode(path),
                    FileRefusal(Reason("git config", objection), errno.EPERM),
                    None,
                )
            found = self._paths.status(path)
            linked = (found, False) if found and found.st_nlink > 1 else None
            act: Act = "write" if found else "create"
            answer = self._attempt(task, act, folder, name, bool(found), True, guarded=False, linked=linked)
            if answer != CONTINUE:
                return answer
            self._attempt(task, "delete", folder, name + b".lock", True, True, guarded=False)
            return self._on_behalf(lambda: self._configs.commit(fsdecode(path), content))
        except OSError as error:
            return error.errno or errno.EIO

    def _on_behalf(self, act: Callable[[], None]) -> int:
        """What we do in a call's place has happened, whatever then becomes of the call."""
        context = self._context
        if not context.listener.still_waits():
            return errno.EINTR
        context.batch.extend(context.of_call)
        context.of_call.clear()
        try:
            act()
        except OSError as error:
            return error.errno or errno.EIO
        return 0

    def _refuse(self, task: Task, act: Act, path: str, refusal: FileRefusal, second: Target | None) -> int:
        area = "outside" if refusal.reason.kind == "outside" else self._plan.area_of(path)
        refused = FileEvent(
            ACTS[act][0], path, area, refusal.reason, outcome="blocked", actor=task.process.actor
        )
        self._note(second.added_to(refused) if second else refused)
        return refusal.answer

    def _learn(self, folder: bytes) -> _Folder:
        if len(self._folders) >= _MOST_FOLDERS:
            self._folders.clear()
        text = fsdecode(folder) or "/"
        above = self._folders.get(folder.rpartition(b"/")[0])
        if above and above.plain and self._guard.is_like_parent(text):
            self._folders[folder] = above
            return above
        kind = self._plan.view.at(text).kind if text.startswith("/") else "proc"
        recorded = kind not in ("proc", "dev", "device") or text.startswith("/dev/shm")
        facts = (
            _Folder(self._plan.area_of(text), self._guard.is_plain(text), True)
            if recorded
            else _Folder("outside", False, False)
        )
        self._folders[folder] = facts
        return facts
