"""A restore of a session that may be running. Its processes are paused from the plan to the last step."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from sandbox.changes.diff.review import ProgressCallback, SessionReview
from sandbox.changes.diff.since import SinceReview
from sandbox.changes.restore import runner
from sandbox.changes.restore.one_step import changes_after
from sandbox.changes.restore.plan import RestorePlan, RestoreRefusal
from sandbox.changes.restore.repositories import named_repository
from sandbox.changes.restore.undo import plan_undo
from sandbox.changes.restore.wording import first_lines
from sandbox.changes.timeline.timeline import WHOLE, CheckpointSpan
from sandbox.changes.versions import transactions
from sandbox.changes.versions.state import is_folder
from sandbox.changes.versions.transactions import RestoreStep
from sandbox.core.errors import SandboxError
from sandbox.core.ipc.control_messages import CheckpointMarked, SealTimeline, TellAgent
from sandbox.core.ipc.pausing import paused
from sandbox.core.ipc.protocol import ControlConnection, Disconnected
from sandbox.core.linux import locks
from sandbox.core.text import command_line
from sandbox.record.sessions import SessionFolder

_PATHS_TOLD = 40


class Restorer:
    """A session, claimed for one undo or redo."""

    def __init__(self, review: SessionReview, supervisor: ControlConnection | None) -> None:
        review.claim(is_paused=supervisor is not None)
        self.review, self._supervisor = review, supervisor

    def undo(self, plan: RestorePlan, options: Sequence[str] = ()) -> list[RestoreRefusal]:
        """Returns the steps that failed. `options` are from `options_of`."""
        to = self.review.span.first
        brief = (word.removeprefix(f"{self.review.info.project}/") for word in options)
        checkpoint = self._mark(command_line(["undo", "--to", str(to), *brief]))
        failed = runner.carry_out(self.review, "undo", plan, checkpoint=checkpoint, to=to, options=options)
        _, _, kind, label, _ = self.review.timeline.checkpoints[to]
        moment = {"start": "the start of this session", "manual": f"the checkpoint {label!r}"}.get(
            kind, f"just before the {kind} {label[:200]!r}"
        )
        self._tell_agent(
            f"The user took files back to how they were at {moment}. That was on purpose.", plan, failed
        )
        return failed

    def redo(self, plan: RestorePlan, reverses: str) -> list[RestoreRefusal]:
        checkpoint = self._mark("undo --redo")
        failed = runner.carry_out(
            self.review, "redo", plan, reverses=reverses, checkpoint=checkpoint, to=self.review.span.first
        )
        self._tell_agent(
            "The user cancelled their last rewind, so the work that it took back is there again.",
            plan,
            failed,
        )
        return failed

    def _mark(self, label: str) -> int | None:
        if self._supervisor is None:
            return None
        replies = self._supervisor.call(SealTimeline(label))
        return next(reply.number for reply in replies if isinstance(reply, CheckpointMarked))

    def _tell_agent(self, what: str, plan: RestorePlan, failed: list[RestoreRefusal]) -> None:
        left = {refusal.path for refusal in failed}
        lines = list(
            dict.fromkeys(filter(None, (_line_for_agent(s) for s in plan.steps if s.path not in left)))
        )
        if self._supervisor and len(left) < len(plan.steps):
            text = "\n".join(
                [f"{what} Read a file again before you edit it.", *first_lines(lines, _PATHS_TOLD)]
            )
            with suppress(Disconnected):
                self._supervisor.call(TellAgent(text))


def options_of(
    review: SessionReview,
    paths: Sequence[str],
    force: bool,
    process: int | None = None,
    only: int | None = None,
) -> list[str]:
    """The words by which the same undo is asked for again, from any folder."""
    absolute = (os.path.normpath(f"{review.info.project}/{review.relative(path)}") for path in paths)
    words = [word for path in absolute for word in ("--path", path)]
    words += ["--only", str(only)] * (only is not None)
    return words + ["--process", str(process)] * (process is not None) + ["--force"] * force


def is_undone(review: SessionReview, options: list[str]) -> bool:
    """By a partial undo with the same options. A second one would take out lines that came later."""
    standing = transactions.without_round_trips(transactions.every(review.folder))
    return any(
        t.kind == "undo" and t.finished and not t.partial and list(t.options) == options for t in standing
    )


def _line_for_agent(step: RestoreStep) -> str | None:
    if repository := named_repository(step.path):
        return f"reverted: the repository {repository[:200]!r}"
    if is_folder(step.wanted or step.current):
        return None
    verb = "removed" if not step.wanted else "reverted" if step.current else "restored"
    return f"{verb}: {step.path[:200]!r}"


@contextmanager
def restoring(
    folder: SessionFolder,
    span: CheckpointSpan = WHOLE,
    progress: ProgressCallback = lambda *_: None,
    may_pause: bool = True,
) -> Iterator[tuple[SessionReview, ControlConnection | None]]:
    """With the connection that keeps the session paused, if it runs."""
    with ExitStack() as exits:
        supervisor = _pause(folder, exits) if may_pause and folder.state() == "running" else None
        yield exits.enter_context(SessionReview(folder, progress, span, supervisor is not None)), supervisor


def _pause(folder: SessionFolder, exits: ExitStack) -> ControlConnection | None:
    """None if it has ended meanwhile."""
    if folder.info().stage:
        raise SandboxError(f"session {folder.id} is staged, and a stage keeps only its latest state")
    try:
        supervisor = exits.enter_context(paused(folder))
        supervisor.call(SealTimeline())
    except Disconnected:
        if folder.info().ended is None and folder.state() == "running":
            raise SandboxError(f"session {folder.id} is starting or ending; try again") from None
        locks.is_held(folder.lock, wait=True)
        return None
    return supervisor


def span_to_redo(folder: SessionFolder) -> CheckpointSpan:
    """A redo needs no more of the timeline than its undo did."""
    undone = transactions.undo_to_take_back(folder)
    return CheckpointSpan(undone.to or 0) if undone else WHOLE


def undo_since(
    first: SessionFolder, paths: Sequence[str] = (), force: bool = False
) -> tuple[RestorePlan, list[RestoreRefusal]]:
    """Like `rewind`, of that session and the project's later ones."""
    with SinceReview(first) as review:
        return _undo_unasked(Restorer(review, None), paths, force)


def undo_only(folder: SessionFolder, checkpoint: int, paths: Sequence[str] = ()) -> list[RestoreRefusal]:
    """With no question. If any part would be refused, that is returned, and nothing changes."""
    with SessionReview(folder) as review:
        restorer = Restorer(review, None)
        runner.settle_earlier(review)
        if is_undone(review, options := options_of(review, paths, False, only=checkpoint)):
            return []
        is_chosen, excised = changes_after(review, checkpoint, paths)
        plan = plan_undo(review, is_chosen, False, excised)
        if plan.refusals or not plan.steps:
            return plan.refusals
        return restorer.undo(plan, options)


def rewind(
    folder: SessionFolder, to: int, paths: Sequence[str] = (), force: bool = False
) -> tuple[RestorePlan, list[RestoreRefusal]]:
    """With no question. Returns the plan, whose refusals were left, and the steps of it that failed."""
    with restoring(folder, CheckpointSpan(to)) as (review, supervisor):
        return _undo_unasked(Restorer(review, supervisor), paths, force)


def _undo_unasked(
    restorer: Restorer, paths: Sequence[str], force: bool
) -> tuple[RestorePlan, list[RestoreRefusal]]:
    runner.settle_earlier(review := restorer.review)
    plan = plan_undo(review, review.selection(paths), force)
    return plan, restorer.undo(plan, options_of(review, paths, force)) if plan.steps else []
