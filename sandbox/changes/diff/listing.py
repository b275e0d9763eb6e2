"""What changed after each checkpoint, in brief. A stretch that is over is worked out once, and kept."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import groupby
from typing import Any, Literal, Self

from msgspec import Struct

from sandbox.changes.diff import renames
from sandbox.changes.diff.closing import batches as closing_batches
from sandbox.changes.diff.ignored import IgnoredPaths
from sandbox.changes.diff.ledger_builder import in_batches, is_same
from sandbox.changes.diff.net_changes import NetChanges
from sandbox.changes.timeline import journal
from sandbox.changes.timeline.journal import JournalWriter, Step
from sandbox.changes.timeline.timeline import Checkpoint, CheckpointSpan, Timeline
from sandbox.changes.versions import transactions
from sandbox.changes.versions.contents import ContentFinder
from sandbox.changes.versions.ledger import LedgerEntry, git_folder_of
from sandbox.changes.versions.state import is_folder
from sandbox.changes.versions.tree import FileTree, split
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.git.user import global_excludes
from sandbox.core.text import iso_time, printable, shorten

LISTED = 100
_NAMED = 3
_SIGNS = {"created": "+", "deleted": "-", "modified": "", "renamed": "", "mode": ""}
_CACHE = "checkpoint-changes"


class ListedChange(Struct, array_like=True, gc=False):
    path: bytes
    change: Literal["created", "modified", "deleted", "renamed", "mode"]
    origin: bytes | None = None


class CheckpointChanges(Struct, array_like=True, gc=False):
    """Until the next checkpoint. A folder counts only if it is empty, or gets another mode."""

    number: int
    listed: list[ListedChange] = []  # the first of those that git does not ignore
    changed: int = 0  # all of those
    ignored: int = 0
    git: int = 0  # in a `.git` folder

    def add(self, entries: list[LedgerEntry]) -> None:
        occupied = {split(entry.path)[0] for entry in entries}
        for entry in entries:
            if git_folder_of(entry.path):
                self.git += not is_folder(entry.after or entry.before)
            elif entry.moved_to or (
                entry.path in occupied and not entry.same_bytes and is_folder(entry.after or entry.before)
            ):
                continue
            elif entry.ignored:
                self.ignored += 1
            else:
                self.changed += 1
                if len(self.listed) < LISTED:
                    origin = os.fsencode(entry.origin) if entry.origin else None
                    self.listed.append(ListedChange(os.fsencode(entry.path), entry.change().change, origin))


def in_brief(changes: CheckpointChanges) -> str:
    parts = [_named(change) for change in changes.listed[:_NAMED]]
    counts = (changes.changed - len(parts), "more"), (changes.ignored, "ignored"), (changes.git, "in .git")
    return ", ".join([*parts, *(f"{count:,} {what}" for count, what in counts if count)])


def _named(change: ListedChange) -> str:
    paths = (shorten(printable(os.fsdecode(path)), 40) for path in (change.origin, change.path) if path)
    return _SIGNS[change.change] + " -> ".join(paths)


def as_json(checkpoint: Checkpoint, changes: CheckpointChanges) -> dict[str, Any]:
    listed = [
        {"path": os.fsdecode(c.path), "change": c.change, "origin": c.origin and os.fsdecode(c.origin)}
        for c in changes.listed
    ]
    number, time, kind, label, _ = checkpoint
    counts = {"changed": changes.changed, "ignored": changes.ignored, "git": changes.git}
    return {
        "number": number,
        "time": iso_time(time),
        "kind": kind,
        "label": label,
        "changes": listed,
        **counts,
    }


class CheckpointLister:
    def __init__(self, timeline: Timeline, excludes: bytes) -> None:
        self._timeline, self._folder = timeline, timeline.folder
        self._exits = ExitStack()
        self.project = self._exits.enter_context(FileTree(self._folder.info().project, 0))
        self.contents = self._exits.enter_context(
            ContentFinder(self._folder, self.project, None, timeline.is_over)
        )
        self._ignores = IgnoredPaths(self._folder, self.project.read, excludes)
        self._cache = self._exits.enter_context(closing(JournalWriter(f"{self._folder.path}/{_CACHE}")))
        self._unfinished = (last := transactions.unfinished(self._folder)) and last.checkpoint

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # only the cache can fail
            self._exits.close()

    def work_out(
        self, number: int, steps: Iterable[Step], also: Callable[[list[LedgerEntry]], None] = lambda _: None
    ) -> CheckpointChanges:
        """`also` is shown the changed paths, a batch at a time."""
        changes = CheckpointChanges(number)
        for batch in in_batches(
            NetChanges(self._timeline, steps, self.project, self.contents, False).entries()
        ):
            self.contents.learn(batch)
            for entry in batch:
                entry.same_bytes = is_same(entry, self.contents)
                entry.ignored = self._ignores.covers(entry.path, is_folder(entry.after or entry.before))
            renames.pair(batch := [entry for entry in batch if entry.changed], lambda _: None)
            changes.add(batch)
            also(batch)
        is_closed = self._timeline.is_over or number + 1 < len(self._timeline.checkpoints)
        if is_closed and number != self._unfinished:
            self._cache.add(changes)
        return changes


def steps_by_checkpoint(timeline: Timeline, span: CheckpointSpan) -> Iterator[tuple[int, Iterator[Step]]]:
    for number, parts in groupby(timeline.numbered(span), key=lambda part: part[0]):
        yield number, (step for _, steps in parts for step in steps)


def changes_after_each(timeline: Timeline, excludes: bytes) -> list[CheckpointChanges]:
    count, known = len(timeline.checkpoints), _cached(f"{timeline.folder.path}/{_CACHE}")
    missing = [number for number in range(count) if number not in known]
    if missing:
        with CheckpointLister(timeline, excludes) as lister:
            for _, run in groupby(enumerate(missing), key=lambda pair: pair[1] - pair[0]):
                numbers = [number for _, number in run]
                for number, steps in steps_by_checkpoint(
                    timeline, CheckpointSpan(numbers[0], numbers[-1] + 1)
                ):
                    known[number] = lister.work_out(number, steps)
    return [known[number] for number in range(count)]


def _cached(path: str) -> dict[int, CheckpointChanges]:
    try:
        return {each.number: each for _, frame in journal.frames(path, CheckpointChanges) for each in frame}
    except SandboxError:
        os.unlink(path)  # a full disk has cut a frame short
        return {}


def list_checkpoints(timeline: Timeline) -> list[tuple[Checkpoint, CheckpointChanges]]:
    folder, info = timeline.folder, timeline.folder.info()
    if journal.is_first_format(folder.path) or not os.path.isdir(info.project):
        # Only the whole is known, so it stands after the last checkpoint.
        changes = [CheckpointChanges(each.number) for each in timeline.checkpoints]
        for batch in closing_batches(folder):
            changes[-1].add([entry for entry in batch if entry.changed and entry.owner != "unknown"])
    else:
        changes = changes_after_each(timeline, global_excludes(Folders.of().home, os.environ))
    return list(zip(timeline.checkpoints, changes, strict=True))
