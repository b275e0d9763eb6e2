"""The net change of each path over a span of the timeline, as entries of a ledger."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from stat import S_IFDIR

from sandbox.changes.diff import unexplained
from sandbox.changes.diff.comparing import ContentComparer
from sandbox.changes.timeline.journal import Step
from sandbox.changes.timeline.net import NetChange
from sandbox.changes.timeline.tail import look
from sandbox.changes.timeline.timeline import Timeline
from sandbox.changes.versions import spill
from sandbox.changes.versions.contents import ContentFinder
from sandbox.changes.versions.ledger import ChangeOwner, LedgerEntry, git_folder_of
from sandbox.changes.versions.spill import SpillMap
from sandbox.changes.versions.state import (
    UNREADABLE,
    ContentId,
    FileState,
    found_id,
    is_file,
    is_folder,
    same_essence,
    same_stamp,
)
from sandbox.changes.versions.tree import FileTree, parents, split
from sandbox.record.store import DamagedError, Store

_MOST_LINKED = 100_000
_VERSION_CONTROL = ("git", "jj", "hg", "svn")


class NetChanges:
    def __init__(
        self,
        timeline: Timeline,
        steps: Iterable[Step],
        project: FileTree,
        contents: ContentFinder,
        until_now: bool,
    ) -> None:
        """With `until_now`, each path ends in what the project holds, whoever put it there."""
        self._timeline, self._project, self._contents = timeline, project, contents
        self._comparer, self._until_now = ContentComparer(contents), until_now
        self._changes: SpillMap[bytes, NetChange] = SpillMap(timeline.folder.path, NetChange)
        self._listed: set[str] = set()  # out of their turn, or with no step
        # By inode: first states, and who touched them.
        self._linked: dict[int, tuple[FileState, int | None]] = {}
        self._count, self._began = 0, timeline.folder.info().started * 1e9
        for step in steps:
            self._add(step)

    @cached_property
    def spent(self) -> int:
        return sum(saved.taken for saved in self._timeline.saves())

    def entries(self, strays: Iterable[tuple[str, str]] = ()) -> Iterator[LedgerEntry]:
        """Each path once. Where they are many, the path that a file came from follows the one it went to."""
        origins = self._origins() if self._count > spill.IN_MEMORY // 4 else {}
        last_folder = ""
        for key, change in self._changes.items_in_order():
            if (path := os.fsdecode(key)) in self._listed or not (entry := self._entry(path, change)):
                continue
            before, after = entry.before, entry.after
            if before and not after:
                if origins.get(before.content_id) == path:
                    continue
                if last_folder != (last_folder := split(path)[0]):
                    yield from self._lost_folders(path)
            yield entry
            if after and (origin := origins.get(after.content_id)) and origin not in self._listed:
                self._listed.add(origin)
                yield from self._entry_out_of_turn(origin)
        for origin in origins.values():
            if origin not in self._listed:
                yield from self._entry_out_of_turn(origin)
        for action, path in strays:
            yield from filter(None, [self._stray(action, path)])

    def before(self, path: str) -> FileState | None:
        change = self._changes.get(os.fsencode(path))
        return change.before if change else None

    def failure_of(self, content_id: ContentId) -> str | None:
        return self._timeline.failures.get(content_id)

    def attribute(self, entries: list[LedgerEntry]) -> None:
        reason = None
        for entry in entries:
            entry.process = self._timeline.seq_of(entry.process)
            if entry.owner == "unknown":
                entry.unsaved = reason = reason or unexplained.reason_for(self._timeline.folder)

    def _add(self, step: Step) -> None:
        change, before = self._changes.get(step.path), step.before
        if before and before.links > 1 and is_file(before) and len(self._linked) < _MOST_LINKED:
            self._linked.setdefault(before.inode, (before, step.process))
        if change is None:
            self._count += 1
            change = NetChange.begun_by(step, self._comparer)
        else:
            if not same_essence(change.after, before):
                self._contents.learn_place(self._project, os.fsdecode(step.path), before)
            change.add(step, self._comparer)
        self._changes.put(step.path, change)

    def _origins(self) -> dict[ContentId, str]:
        found = {}
        for key, change in self._changes.items_in_order():
            if change.moved and change.before and is_file(change.before):
                found[change.before.content_id] = os.fsdecode(key)
        return found

    def _entry_out_of_turn(self, path: str) -> Iterator[LedgerEntry]:
        if (change := self._changes.get(os.fsencode(path))) and (entry := self._entry(path, change)):
            yield entry

    def _entry(self, path: str, change: NetChange) -> LedgerEntry | None:
        may_be_stale = self._until_now and not change.final and (change.before or change.after)
        if may_be_stale and not self._is_current(path, change.after):
            if not change.mixed and same_essence(change.before, change.after):
                return self._unknown("write" if change.after else "create", path)
            change.add_outside_edit(self._named(look(self._project, path)), self._comparer)
        owner: ChangeOwner = "both" if change.mixed else "session"
        entry = LedgerEntry(path, change.before, change.after, False, owner, change.process)
        if change.writers:
            entry.previous = next(reversed(change.writers))
        if (change.theirs or change.overwrote) and not git_folder_of(path):
            self._contents.learn_place(self._project, path, change.after)
            entry.overwrote = change.has_overwritten(self._comparer)
            entry.theirs = None if change.after else change.theirs
            if entry.theirs and not entry.before:  # all that is left to take back is the deletion
                entry.before, entry.theirs, entry.owner = entry.theirs, None, "session"
        elif self._until_now and not (change.mixed or change.moved) and self._is_users_new_edit(entry):
            entry.overwrote = self._has_lost_edit(entry)
        return entry if entry.before or entry.after else None

    def _is_users_new_edit(self, entry: LedgerEntry) -> bool:
        """They saved the file while the session ran, and before it first touched that."""
        before = entry.before
        if not before or not self._began < before.mtime < time.time_ns():
            return False
        return is_file(before) and before.links == 1 and not git_folder_of(entry.path)

    def _has_lost_edit(self, entry: LedgerEntry) -> bool:
        """Which of its lines were theirs is not known. So it takes a deletion, a rewrite or a checkout."""
        assert entry.before
        self._contents.learn_place(self._project, entry.path, entry.after)
        if self._comparer.keeps_edit(None, entry.before, entry.after):
            return False
        return not self._comparer.share_lines(entry.before, entry.after) or self._is_checkout(entry.process)

    def _is_checkout(self, process: int | None) -> bool:
        with suppress(DamagedError, StopIteration), Store(self._timeline.folder) as store:
            if seq := self._timeline.seq_of(process):
                return os.path.basename(store.event(seq).get("program") or "") in _VERSION_CONTROL
        return False

    def _is_current(self, path: str, state: FileState | None) -> bool:
        try:
            now = self._project.state(path)
        except PermissionError:
            return state == UNREADABLE or is_folder(state)
        if now is None or state is None:
            return now is state
        return now.mode == state.mode and (
            same_stamp(now, state) if is_file(now) else now.target == state.target
        )

    def _lost_folders(self, path: str) -> Iterator[LedgerEntry]:
        """Those that the session made and removed again, while someone else's file lay in them."""
        above = list(parents(path))
        changes = [self._changes.get(os.fsencode(folder)) for folder in above]
        made = [i for i, change in enumerate(changes) if change and not (change.before or change.after)]
        for folder, change in zip(above[: made[-1] + 1] if made else (), changes, strict=False):
            if folder not in self._listed and not (change and (change.before or change.after)):
                self._listed.add(folder)
                guessed = FileState(S_IFDIR | 0o755, 0, 0, 0, 2, os.geteuid(), os.getegid())
                yield LedgerEntry(folder, guessed, None, process=change.process if change else None)

    def _stray(self, action: str, path: str) -> LedgerEntry | None:
        if path in self._listed or os.fsencode(path) in self._changes:
            return None
        self._listed.add(path)
        now = look(self._project, path)
        is_linked = now and is_file(now) and now.inode in self._linked
        if now and is_linked and unexplained.may_be_another_name(action, path, self._project, self._began):
            before, process = self._linked[now.inode]
            return LedgerEntry(path, before, self._through_link(now), process=process)
        if now is None and any(map(self._was_replaced, parents(path))):
            return None
        return unexplained.entry_for(action, path, self._named(now))

    def _through_link(self, now: FileState) -> FileState:
        """With the name that the file's other paths give its content."""
        return now.holding(self._last_names.get((now.inode, now.size, now.mtime)) or found_id(now))

    @cached_property
    def _last_names(self) -> dict[tuple[int, int, int], ContentId]:
        states = (state for step in self._timeline.steps() for state in (step.before, step.after) if state)
        return {(s.inode, s.size, s.mtime): s.content_id for s in states if s.inode in self._linked}

    def _unknown(self, action: str, path: str) -> LedgerEntry | None:
        return unexplained.entry_for(action, path, self._named(look(self._project, path)))

    def _was_replaced(self, folder: str) -> bool:
        change = self._changes.get(os.fsencode(folder))
        return change is not None and not (
            change.before and change.after and change.before.inode == change.after.inode
        )

    @staticmethod
    def _named(now: FileState | None) -> FileState | None:
        return now.holding(found_id(now)) if now and is_file(now) and now is not UNREADABLE else now
