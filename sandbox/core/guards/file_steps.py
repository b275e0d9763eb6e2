"""What precedes every file call: the guard, saving the original, a watch, and a note of who tried.

This is the hot path. What is known of a folder is remembered by its real path. In a plain one, where nothing
is protected or mounted, the guard has nothing to say, and is not asked.
"""

import errno
import os
import sys
from collections.abc import Callable
from os import fsdecode
from time import time_ns
from typing import TYPE_CHECKING, NamedTuple

from sandbox.core.guards.context import CallContext
from sandbox.core.guards.file_guard import FileGuard, FileRefusal
from sandbox.core.guards.holding.calls import FileCall, HeldCalls
from sandbox.core.guards.holding.mirrors import Mirrors
from sandbox.core.guards.saving import Place, Saving, cannot_save
from sandbox.core.guards.tasks import Task
from sandbox.core.guards.watches import Watches
from sandbox.core.ipc.events import FileEvent
from sandbox.core.ipc.messages import ObserverStart
from sandbox.core.ipc.notes import ACTS, Act, Attempt, CallOver, Target
from sandbox.core.linux.notify import CONTINUE
from sandbox.core.walls.mounts import Area

if TYPE_CHECKING:
    from sandbox.core.guards.hard_links import HardLinks
    from sandbox.core.guards.private_folders import PrivateFolders

_MOST_FOLDERS = 20_000
_ENCODING = sys.getfilesystemencoding()

# A file that may have other names, and whether the call reaches it through a descriptor.
Linked = tuple[os.stat_result, bool]


class FolderFacts(NamedTuple):
    area: Area
    is_plain: bool
    is_recorded: bool
    private_mount: str = ""  # that it lies in. It is plain only while that is in place


_ORDINARY = FolderFacts("project", True, True)
_UNRECORDED = FolderFacts("outside", False, False)


class FileSteps:
    def __init__(
        self,
        start: ObserverStart,
        context: CallContext,
        watches: Watches,
        saving: Saving,
        mirrors: Mirrors,
        private: "PrivateFolders | None",
    ) -> None:
        self._start, self._context, self._plan = start, context, context.plan
        self._note, self._saved_areas = context.of_call.append, start.saved_areas
        self._watches, self._saving, self._saver = watches, saving, saving.saver
        self._guard, self._private = FileGuard(context.plan, context.paths), private
        self._held = HeldCalls(context, self._guard, mirrors, self._act_for)
        self.hard_links: HardLinks | None = None  # until a file with several names is changed
        self.flags = self.mode = 0  # of the call in hand, where it is an open or a removal
        self._folders: dict[bytes, FolderFacts] = {}
        self._awaited: set[tuple[int, bytes]] = set()  # the effects that this tick's attempts wait for
        self._awaited_before: set[tuple[int, bytes]] = set()
        self._opened: tuple[bytes, Place, str, Area] | None = None  # by the last call, in a plain folder

    def follow_plan(self) -> None:
        self._guard.follow_plan()
        self._folders.clear()
        self._opened = None

    def tick(self) -> None:
        self._awaited, self._awaited_before, self._opened = set(), self._awaited, None

    def attempt(
        self,
        task: Task,
        act: Act,
        folder: bytes,
        name: bytes,
        exists: bool,
        likely: bool,
        second: Target | None = None,
        other: bytes | None = None,
        updates: bool = False,
        linked: Linked | None = None,
        guarded: bool = True,
    ) -> int:
        """`likely` is false for a call that will fail by itself. `other` is its second path.

        `updates` is for an open that reads too, as those of a database or a mapping do.
        """
        area, plain, recorded, private_mount = facts = self._folders.get(folder) or self.facts_of(folder)
        self._opened = None
        if not recorded:
            return CONTINUE
        path, watches_itself = folder + b"/" + name, False
        text = path.decode(_ENCODING, "surrogateescape")  # as fsdecode does, without its cost
        if private_mount and self._private:
            plain = self._private.is_in_use(private_mount)
        watch = self._watches.by_path.get(folder) or self.watch(folder, area, plain)
        plain = plain and name.lower() != b".git" and (not other or self._is_plain_beside(other, facts))
        if not plain or watch < 0 or not (exists or likely):
            area = self._plan.area_of(text)
            call = FileCall(task, act, text, exists, likely, second, self.flags, self.mode)
            if guarded and (answer := self._judge(call)) is not None:
                return answer
            likely = likely and (watch >= 0 or self._context.paths.exists(folder))
            if guarded and (mount := self._plan.view.mounts.get(text)):
                # Its parent inside is not its parent on disk.
                in_project = area == "project" and mount.kind != "held"
                watch, watches_itself = self._watches.add(path, in_project, kind=0), True
        instead = self._link_guard().before_change(task, act, text, *linked) if linked else None
        if instead and isinstance(instead, FileRefusal):
            return self.refuse(task, act, text, instead)
        actor = task.process.actor
        # Root may write to a file whose mode forbids it.
        if area in self._saved_areas and (likely or (exists and act == "write")):
            place = (watch, path, b"") if watches_itself else (watch, folder, name)
            process, task.is_changing = actor[0] if actor else None, True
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
            if (awaited := (ACTS[act][1], path)) in self._awaited or awaited in self._awaited_before:
                self._settle_earlier_calls(task)
            self._awaited.add(awaited)
        self._note(
            Attempt(time_ns(), task.tid, actor, act, watch, text, area, likely, second, watches_itself)
        )
        return self.on_behalf(instead) if instead else CONTINUE

    def attempt_on_opened(self, task: Task, path: bytes, likely: bool) -> bool:
        """Attributes of the file that the last call opened, as `tar` sets them, need no second look.

        False for any other file.
        """
        if not (opened := self._opened) or opened[0] != path:
            return False
        actor, (_, place, text, area) = task.process.actor, opened
        if not self._saver.retouches(place, actor[0] if actor else None):
            return False
        task.is_changing = True
        self._note(Attempt(time_ns(), task.tid, actor, "attributes", place[0], text, area, likely))
        return True

    def attempt_read(self, task: Task, folder: bytes, name: bytes, mode: int) -> int:
        """`mode` is 0 for a missing file."""
        facts, path = self.facts_of(folder), fsdecode(folder + b"/" + name)
        if not facts.is_recorded:
            return CONTINUE
        if not (facts.is_plain and mode) and (refusal := self._guard.judge_read(path, mode != 0)):
            return self.refuse(task, "read", path, refusal)
        if mode:
            watch = self._watches.by_path.get(folder) or self.watch(folder, facts.area, facts.is_plain)
            likely = mode & 0o444 != 0
            self._note(
                Attempt(time_ns(), task.tid, task.process.actor, "read", watch, path, facts.area, likely)
            )
        return CONTINUE

    def refuse(
        self, task: Task, act: Act, path: str, refusal: FileRefusal, second: Target | None = None
    ) -> int:
        area = "outside" if refusal.reason.kind == "outside" else self._plan.area_of(path)
        refused = FileEvent(
            ACTS[act][0], path, area, refusal.reason, outcome="blocked", actor=task.process.actor
        )
        self._note(second.added_to(refused) if second else refused)
        return refusal.answer

    def on_behalf(self, act: Callable[[], None]) -> int:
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

    def watch(self, folder: bytes, area: Area, is_plain: bool) -> int:
        """What happens in a held path's copy does not happen in the project."""
        is_copy = not is_plain and self._plan.view.at(fsdecode(folder)).kind == "held"
        return self._watches.add(folder, area == "project" and not is_copy)

    def facts_of(self, folder: bytes) -> FolderFacts:
        if (facts := self._folders.get(folder)) is None:
            if len(self._folders) >= _MOST_FOLDERS:
                self._folders.clear()
            facts = self._folders[folder] = self._learn(folder)
        return facts

    def _learn(self, folder: bytes) -> FolderFacts:
        text = fsdecode(folder) or "/"
        above = self._folders.get(folder.rpartition(b"/")[0])
        if above and above.is_plain and self._guard.is_like_parent(text):
            return above
        if not text.startswith("/"):
            return _UNRECORDED
        mount = self._plan.view.at(text)
        if mount.kind in ("proc", "dev", "device") and not text.startswith("/dev/shm"):
            return _UNRECORDED
        is_plain = self._guard.is_plain(text)
        private_mount = mount.path if is_plain and mount.is_private_folder else ""
        return FolderFacts(self._plan.area_of(text), is_plain, True, private_mount)

    def _is_plain_beside(self, path: bytes, first: FolderFacts) -> bool:
        """Of a call's second path, which must be in the project, or in the first one's private folder."""
        folder, _, name = path.rpartition(b"/")
        wanted = first if first.private_mount else _ORDINARY
        return self.facts_of(folder) == wanted and name.lower() != b".git"

    def _judge(self, call: FileCall) -> int | None:
        """None for an ordinary call that may go ahead."""
        if self._private and (answer := self._private.answer(call)) is not None:
            return answer
        refusal = self._guard.judge(call.act, call.path, call.exists, call.likely, call.second)
        if (answer := self._held.answer(call, refusal)) is not None:
            return answer
        return refusal and self.refuse(call.task, call.act, call.path, refusal, call.second)

    def _act_for(self, task: Task, act: Act, path: str, action: Callable[[], None]) -> int:
        folder, _, name = os.fsencode(path).rpartition(b"/")
        self.attempt(task, act, folder, name, act == "delete", True, guarded=False)
        if act == "create":  # it gets the mode and the times of the file that it is a copy of
            self.attempt(task, "attributes", folder, name, True, True, guarded=False)
        return self.on_behalf(action)

    def _link_guard(self) -> "HardLinks":
        if self.hard_links is None:
            from sandbox.core.guards.hard_links import HardLinks

            self.hard_links = HardLinks(
                self._context,
                self._guard,
                self._watches,
                self._saving,
                self._saved_areas,
                self._start.numbers,
            )
        return self.hard_links

    def _save_both(self, act: Act, place: Place, other: bytes, process: int | None, exchange: bool) -> None:
        folder, _, name = other.rpartition(b"/")
        if (area := self.facts_of(folder).area) in self._saved_areas:
            watch = self._watches.by_path.get(folder) or self._watches.add(folder, area == "project")
            second = watch, folder, name
            source, target = (place, second) if act == "rename" else (second, place)
            self._saver.before_move(act, source, target, process, exchange)
        elif act != "rename":  # a rename to another mount fails with EXDEV
            self._saver.before(act, place, False, process, False)

    def _settle_earlier_calls(self, task: Task) -> None:
        """The recorder could not tell apart two calls in one batch that await the same effect."""
        self._context.batch.append(CallOver(task.tid))
        self._context.flush()
        self._awaited, self._awaited_before = set(), set()
