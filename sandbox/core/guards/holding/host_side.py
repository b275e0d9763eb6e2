"""What all mirrors share: the verdict on content, changes to the host, and the list of what waits."""

import contextlib
import os
import stat
from collections.abc import Iterator
from time import time_ns
from typing import TYPE_CHECKING

from sandbox.core.folders import write_atomically
from sandbox.core.globs import absolute, within
from sandbox.core.guards.context import CallContext
from sandbox.core.guards.holding.trees import FileContent
from sandbox.core.guards.holding.waiting import HeldChange, HeldFile, WaitingChanges
from sandbox.core.guards.saving import Saving
from sandbox.core.ipc.events import Actor, FileAction, FileEvent
from sandbox.core.policy.reasons import Reason
from sandbox.core.walls.placeholders import Placeholders

if TYPE_CHECKING:
    from sandbox.core.git.known import KnownContent

_MOST_WRITES = 10_000


class HostSide:
    def __init__(self, context: CallContext, saving: Saving, session: str) -> None:
        self.root = os.open("/", os.O_PATH)
        self.plan, self.saving, self._note = context.plan, saving, context.batch.append
        self.state = os.path.dirname(os.path.dirname(session))
        self.placeholders = Placeholders(self.state)
        self.waiting = WaitingChanges(session)
        self.held: dict[str, HeldChange] = {}
        self._saved: dict[str, HeldChange] = {}
        self._writes: dict[str, tuple[Actor | None, int]] = {}  # who last touched each path, and when
        self._last_write: tuple[Actor | None, int] = (None, time_ns())
        self._known: dict[str, KnownContent] = {}

    def note_actor(self, path: str, actor: Actor | None) -> None:
        if len(self._writes) > _MOST_WRITES:
            self._writes.clear()
        self._writes[path] = self._last_write = actor, time_ns()

    def is_tracked(self, path: str, content: FileContent, or_edited: bool = False) -> bool:
        """The user's own branches have held it there, or it has had a yes."""
        place, mode = self._checkout_of(path), content.summary.mode
        return bool(place and self._known_in(place[0]).has(place[1], mode, content.data, or_edited))

    def note_as_users(self, path: str, content: FileContent) -> None:
        """Before an uncommitted edit is replaced, so that a later `git stash pop` can put it back."""
        if (place := self._checkout_of(path)) and not self.is_tracked(path, content, or_edited=True):
            self._known_in(place[0]).note_edit(place[1], content.summary.mode, content.data)

    def may_publish(self, path: str, content: FileContent) -> bool:
        """A link is only as known as what it leads to."""
        protection = self.plan.protection
        if not protection.reason_for(path):
            return not stat.S_ISLNK(content.mode) or protection.is_unprotected(path)
        if stat.S_ISLNK(content.mode):
            target = absolute("./" + os.fsdecode(content.data), os.path.dirname(path), "/")
            if content.data.startswith(b"/") or not protection.pattern_for(target):
                return False
        return not protection.is_fixed(path) and self.is_tracked(path, content, or_edited=True)

    @contextlib.contextmanager
    def changing(self, path: str, action: FileAction) -> Iterator[None]:
        """The block changes the host's file. That is saved, recorded and undone as the session's own act."""
        actor, _ = self._writes.get(path, self._last_write)
        with self.saving.changing(path, actor and actor.exec_number, was_absent=path in self.placeholders):
            yield
        self.placeholders.keep(path)
        self._note(FileEvent(action, path, self.plan.area_of(path), actor=actor))

    def hold(self, change: HeldChange, content: FileContent | None, reason: Reason | None = None) -> None:
        path, place = change.path, self._checkout_of(change.path)
        reason = reason or self.plan.protection.reason_for(path) or Reason("protected", path)
        if content and change.after:
            os.makedirs(self.waiting.folder, 0o700, exist_ok=True)
            write_atomically(f"{self.waiting.folder}/{change.after.digest}", content.data)
            if place:
                self._known_in(place[0]).note_written(content.data)
        self.held[path] = change._replace(rule=str(reason), checkout=place)
        if change.waits:
            (actor, when), area = self._writes.get(path, self._last_write), self.plan.area_of(path)
            self._note(
                FileEvent(
                    change.action, path, area, reason, held=True, outcome="blocked", actor=actor, time_ns=when
                )
            )

    def is_held(self, path: str, file: HeldFile | None) -> bool:
        return path in self.held and self.held[path].after == file

    def save(self) -> None:
        if self.held != self._saved:
            self.waiting.save([self.held[path] for path in sorted(self.held)], self.plan.project)
            self._saved = dict(self.held)

    def _checkout_of(self, path: str) -> tuple[str, str] | None:
        path = self.plan.protection.in_main_tree(path)
        found = max(
            (each for each in self.plan.checkouts if each.exists and within(path, each.work_tree)),
            default=None,
        )
        return found and (found.common_dir, os.path.relpath(path, found.work_tree))

    def _known_in(self, common_dir: str) -> "KnownContent":
        if common_dir not in self._known:
            from sandbox.core.git.known import KnownContent

            self._known[common_dir] = KnownContent(self.state, common_dir)
        return self._known[common_dir]
