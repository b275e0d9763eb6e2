"""A running session's timeline, as the screen behind the rewind key shows it and takes it back."""

import os
from collections.abc import Iterator, Sequence

from sandbox.changes.diff.listing import CheckpointChanges, ListedChange, in_brief, list_checkpoints
from sandbox.changes.diff.patch import NoPatchError, Patcher
from sandbox.changes.diff.review import SessionReview
from sandbox.changes.restore import runner
from sandbox.changes.restore.plan import RestorePlan, RestoreRefusal
from sandbox.changes.restore.rewind import Restorer, options_of, restoring, span_to_redo
from sandbox.changes.restore.undo import plan_redo, plan_undo, without_originals
from sandbox.changes.restore.wording import first_lines, left_lines, plan_lines
from sandbox.changes.timeline.timeline import CheckpointSpan, Timeline
from sandbox.changes.versions.ledger import git_folder_of
from sandbox.changes.versions.state import is_folder
from sandbox.core.errors import SandboxError
from sandbox.core.policy.model import PAUSING_FILE_CALLS
from sandbox.core.text import plural
from sandbox.record.sessions import SessionFolder
from sandbox.terminal.rewinding.source import ListedCheckpoint, RewindOrder, RewindOutcome, RewindPreview

_MOST_LISTED = 1000


class SessionCheckpoints:
    def __init__(self, folder: SessionFolder) -> None:
        self._folder = folder
        self._changes: list[CheckpointChanges] = []

    def checkpoints(self) -> list[ListedCheckpoint]:
        info = self._folder.info()
        if info.stage:
            raise SandboxError("this session is staged, so the project is as it was; see `sandbox diff`")
        if info.observe not in PAUSING_FILE_CALLS:
            raise SandboxError(f"at --observe {info.observe} no file is saved, so there is no way back")
        rows = list_checkpoints(Timeline(self._folder))
        self._changes = [changes for _, changes in rows]
        return [ListedCheckpoint(each.number, each.time, each.kind, each.label) for each, _ in rows]

    def summary(self, start: int, end: int | None) -> str:
        return in_brief(_together(start, self._changes[start:end]))

    def diff(self, start: int, end: int | None) -> Iterator[str]:
        with SessionReview(self._folder, span=CheckpointSpan(start, end)) as review:
            patcher, left_out = Patcher(review, False), 0
            for entry in (each for each in review.entries if each.changed and not each.moved_to):
                if entry.ignored or git_folder_of(entry.path):
                    left_out += not is_folder(entry.after or entry.before)
                    continue
                try:
                    yield from (os.fsdecode(line).removesuffix("\n") for line in patcher.lines(entry))
                except NoPatchError as missing:
                    yield f"diff of {entry.path} is missing ({entry.change().change}; {missing})"
        if left_out:
            yield f"diff leaves out {plural(left_out, 'file')} in .git or ignored by git"

    def preview(self, order: RewindOrder) -> RewindPreview:
        """The pause is over before the question shows, since that may wait for long."""
        with restoring(self._folder, self._span(order)) as (review, supervisor):
            review.claim(is_paused=supervisor is not None)
            settled = runner.settle_earlier(review)
            plan, _ = _plan(review, order)
            strangers = without_originals(review, lambda _: order.to is not None)
            lines = [
                *filter(None, [settled]),
                *_section("Refused, and left as it is:", left_lines(plan.refusals)),
                *_section("Would change:", plan_lines(review, plan, ("restore", "revert"))),
                *_section("Left alone, with no saved original:", left_lines(strangers)),
            ]
        if not plan.steps:
            lines.insert(
                0, "Nothing can be taken back." if plan.refusals else "There is nothing to take back."
            )
        return RewindPreview(lines, len(plan.steps), any(each.forceable for each in plan.refusals))

    def rewind(self, order: RewindOrder) -> RewindOutcome:
        """It plans anew: the session may have gone on since the question."""
        with restoring(self._folder, self._span(order)) as (review, supervisor):
            restorer = Restorer(review, supervisor)
            runner.settle_earlier(review)
            plan, reverses = _plan(review, order)
            failed: list[RestoreRefusal] = []
            if plan.steps:
                failed = (
                    restorer.redo(plan, reverses)
                    if reverses
                    else restorer.undo(plan, options_of(review, (), order.force))
                )
        back = " To take this back, open this screen again and press u." if order.to is not None else ""
        lines = [
            f"Changed {plural(len(plan.steps) - len(failed), 'path')}.{back}",
            "",
            *_section("Could not be changed:", left_lines(failed)),
            *_section("Refused, and left as it is:", left_lines(plan.refusals)),
        ]
        return RewindOutcome(lines, not (failed or plan.refusals))

    def _span(self, order: RewindOrder) -> CheckpointSpan:
        return span_to_redo(self._folder) if order.to is None else CheckpointSpan(order.to)


def _plan(review: SessionReview, order: RewindOrder) -> tuple[RestorePlan, str | None]:
    if order.to is None:
        return plan_redo(review, order.force)
    return plan_undo(review, review.selection([]), order.force), None


def _section(heading: str, lines: Sequence[str]) -> list[str]:
    return [heading, *(f"  {line}" for line in first_lines(lines, _MOST_LISTED)), ""] if lines else []


def _together(number: int, parts: list[CheckpointChanges]) -> CheckpointChanges:
    """A path counts once, with its last change. The other counts are of changes, not of paths."""
    listed: dict[bytes, ListedChange] = {}
    for change in (change for part in parts for change in part.listed):
        earlier = listed.get(change.path)
        is_new = earlier is not None and earlier.change == "created"
        if is_new and change.change == "deleted":
            del listed[change.path]
        elif not is_new:
            listed[change.path] = change
    unlisted = sum(part.changed - len(part.listed) for part in parts)
    ignored, git = sum(part.ignored for part in parts), sum(part.git for part in parts)
    return CheckpointChanges(number, list(listed.values()), len(listed) + unlisted, ignored, git)
