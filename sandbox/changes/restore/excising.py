"""Takes one command's or one prompt's steps out of the history of a path that others changed too.

    sed: A -> B    echo: B -> C    to take out sed's, C gets the edits that lead from B back to A

Where nobody has changed the path since, the version from before the command simply comes back.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from itertools import groupby, pairwise
from typing import NamedTuple

from msgspec.structs import replace

from sandbox.changes.diff import lines
from sandbox.changes.diff.merging import merge
from sandbox.changes.diff.review import SessionReview
from sandbox.changes.restore.comparing import StateComparer
from sandbox.changes.restore.databases import companions_of
from sandbox.changes.restore.draft import composed
from sandbox.changes.restore.repositories import named_repository
from sandbox.changes.restore.wording import first_lines
from sandbox.changes.timeline.journal import Step
from sandbox.changes.timeline.tail import look
from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.state import FileState, found_id, is_file, same_content, same_essence, same_type
from sandbox.core.errors import SandboxError
from sandbox.core.text import printable

PATHS_SHOWN = 5


class PartialUndo(NamedTuple):
    """The part of a session that an undo takes back."""

    covers: Callable[[str], bool]
    excised: list[LedgerEntry]  # in place of the ledger's, for the paths that others changed too


class InseparableError(Exception):
    """The message says why, of one path."""


def inseparable_paths(heading: str, reasons: Mapping[str, str], advice: str) -> SandboxError:
    listed = first_lines([printable(f"{path}: {reasons[path]}") for path in sorted(reasons)], PATHS_SHOWN)
    return SandboxError("\n".join([heading, *(f"  {line}" for line in listed), advice]), 1)


class Excision:
    def __init__(
        self,
        review: SessionReview,
        is_ours: Callable[[int, Step], bool],
        turns: Mapping[str, list[bool] | None],
    ) -> None:
        """`is_ours` takes a checkpoint's number and one of its steps.

        The keys of `turns` are the paths. A value lists who wrote the path, in order, as the record shows it:
        True for us, False for others. It is None if no single step can hold the work of both.
        """
        self._review, self._turns = review, turns
        self._comparer = StateComparer(review.project, review.contents, False)
        self._changed = {entry.path for entry in review.entries if entry.changed}
        self._steps: dict[str, list[tuple[Step, bool]]] = {path: [] for path in turns}
        for number, steps in review.timeline.numbered():
            for step in steps:
                if (path := os.fsdecode(step.path)) in turns and not same_essence(step.before, step.after):
                    self._steps[path].append((step, is_ours(number, step)))

    def entry_for(self, path: str) -> LedgerEntry:
        """From what the path holds now, back to that without our steps."""
        if not self._changed.isdisjoint(companions_of(path)):
            raise InseparableError("a database goes back only together with its log")
        now = look(self._review.project, path)
        now = now.holding(found_id(now)) if now and is_file(now) else now
        self._review.contents.learn_place(self._review.project, path, now)
        wanted = now
        for before, after in reversed(self._own_stretches(path)):
            if wanted is now and self._comparer.holds(path, after, before):
                wanted = before
            elif not (wanted is now and self._comparer.holds(path, before, after)):
                wanted = self._merged(path, before, after, wanted)
        entry = LedgerEntry(path, wanted, now)
        entry.same_bytes = wanted is now
        return entry

    def _own_stretches(self, path: str) -> list[tuple[FileState | None, FileState | None]]:
        steps, sides = [step for step, _ in self._steps[path]], [ours for _, ours in self._steps[path]]
        if any(
            step.author == "shared" or (ours and step.author == "outside")
            for step, ours in zip(steps, sides, strict=True)
        ):
            raise InseparableError("something outside the session wrote to it at the same time")
        # Such a step is known by its last process, and may begin with the one before.
        if self._turns[path] is not None and any(step.several for step in steps):
            straddles = any(
                one != other and step.several
                for (one, other), step in zip(pairwise(sides), steps[1:], strict=True)
            )
            if straddles or _without_repeats(sides) != self._turns[path]:
                raise InseparableError("no version was saved between their changes")
        stretches: list[tuple[FileState | None, FileState | None]] = []
        for step, ours in zip(steps, sides, strict=True):
            if ours:
                goes_on = stretches and same_essence(stretches[-1][1], step.before)
                stretches.append((stretches.pop()[0] if goes_on else step.before, step.after))
        return stretches

    def _merged(
        self, path: str, before: FileState | None, after: FileState | None, later: FileState | None
    ) -> FileState | None:
        if same_essence(after, later):
            return before
        if not later:
            raise InseparableError("it was removed or moved afterwards")
        if after and not before and same_type(after, later) and same_content(after, later):
            return None  # only its mode has changed since
        if not before or not after:
            raise InseparableError(f"it was {'made' if after else 'removed'} then, and written afterwards")
        if named_repository(path):
            raise InseparableError("its repository has moved on")
        mode = before.mode if later.mode == after.mode else later.mode
        if before.content_id == after.content_id and all(map(is_file, (before, later))):
            return replace(later, mode=mode)
        if (data := merge(*map(self._text, (after, later, before)))) is None:
            raise InseparableError("the same lines were changed afterwards")
        return composed(self._review, path, data, replace(later, mode=mode), "text")

    def _text(self, state: FileState) -> bytes:
        if not is_file(state) or state.size > lines.LARGEST_TEXT:
            raise InseparableError("only text files of up to 4 MiB are merged")
        if (data := self._review.contents.read(state)) is None:
            raise InseparableError("a version in between was not saved")
        if not lines.is_text(data):
            raise InseparableError("a binary file cannot be merged")
        return data


def _without_repeats(sides: Iterable[bool]) -> list[bool]:
    return [side for side, _ in groupby(sides)]
