"""The dialogue of `undo`: plan, question, outcome."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from sandbox.changes.diff.review import SessionReview
from sandbox.changes.restore import one_step, subtree
from sandbox.changes.restore.held import plan_unapply, waiting_in
from sandbox.changes.restore.plan import RestorePlan, RestoreRefusal
from sandbox.changes.restore.rewind import Restorer, is_undone, options_of
from sandbox.changes.restore.undo import plan_redo, plan_undo, without_originals
from sandbox.changes.restore.wording import plan_as_json
from sandbox.changes.versions import transactions
from sandbox.cli.edit_view import confirm, finish_earlier, show_left, show_plan
from sandbox.cli.json_output import print_json
from sandbox.core.errors import INCOMPLETE, SandboxError
from sandbox.core.ipc.protocol import ControlConnection
from sandbox.core.policy.model import PAUSING_FILE_CALLS
from sandbox.core.text import plural, printable, shorten

_VERBS = ("restore", "revert")


class UndoOptions(NamedTuple):
    paths: Sequence[str] = ()
    process: int | None = None
    only: int | None = None  # a checkpoint
    redo: bool = False
    applied: bool = False
    force: bool = False
    yes: bool = False
    dry_run: bool = False
    as_json: bool = False

    @property
    def is_partial(self) -> bool:
        """Such an undo is done exactly or not at all."""
        return self.process is not None or self.only is not None


class _Proposal(NamedTuple):
    plan: RestorePlan
    reverses: str | None = None  # the number of the undo that a redo takes back
    unsaved: Sequence[RestoreRefusal] = ()
    covers_nothing: bool = False  # the session changed none of the chosen paths


def undo(review: SessionReview, options: UndoOptions, supervisor: ControlConnection | None = None) -> int:
    """Returns the exit status. `supervisor` keeps a running session paused."""
    restorer = Restorer(review, supervisor)
    if not finish_earlier(review, options.dry_run, options.as_json):
        return 0
    words = options_of(review, options.paths, options.force, options.process, options.only)
    if options.is_partial and not options.as_json and is_undone(review, words):
        print(f"Nothing to undo in {review.title}: that is already undone.")
        return 0
    plan, reverses, unsaved, _ = proposal = _propose(review, options)
    review.rest()
    is_incomplete = plan.refusals or (unsaved and review.info.observe not in PAUSING_FILE_CALLS)
    if options.as_json:
        print_json(plan_as_json(plan, _VERBS, unsaved))
        return INCOMPLETE if is_incomplete else 0
    _show(review, proposal, options)
    if options.is_partial and plan.refusals:
        only = options.only
        part = f"command {options.process}" if only is None else f"what came after checkpoint {only}"
        raise SandboxError(f"{part} cannot be undone exactly, so nothing was changed", INCOMPLETE)
    failed = []
    if not plan.steps:
        print(_why_nothing(review, proposal, options))
    elif not options.dry_run:
        if not options.yes:
            confirm(f"Change {plural(len(plan.steps), 'path')}?")
        words += ["--applied"] * options.applied
        failed = restorer.redo(plan, reverses) if reverses else restorer.undo(plan, words)
        show_left("Could not be changed:", failed)
        back = f"sandbox undo {_way_back(review, reverses)}"
        print(f"Changed {plural(len(plan.steps) - len(failed), 'path')}. To take this back: {back}")
    is_whole = not (options.redo or options.paths or options.is_partial or review.span.first)
    if is_whole and not review.running and (held := waiting_in(review.folder)):
        print(f"Still held: {plural(len(held), 'change')}. To drop them: sandbox discard {review.folder.id}")
    return INCOMPLETE if is_incomplete or failed else 0


def _propose(review: SessionReview, options: UndoOptions) -> _Proposal:
    if options.redo:
        return _Proposal(*plan_redo(review, options.force))
    if options.applied:
        return _Proposal(plan_unapply(review, options.force))
    if options.process is not None:
        is_chosen, excised = subtree.changes_of(review, options.process)
    elif options.only is not None:
        is_chosen, excised = one_step.changes_after(review, options.only, options.paths)
    else:
        is_chosen, excised = review.selection(options.paths), []
    return _Proposal(
        plan_undo(review, is_chosen, options.force, excised),
        unsaved=without_originals(review, is_chosen),
        covers_nothing=not any(is_chosen(entry.path) for entry in review.entries),
    )


def _show(review: SessionReview, proposal: _Proposal, options: UndoOptions) -> None:
    plan = proposal.plan
    if plan.steps:
        print(_heading(review, options))
        show_plan(review, plan, _VERBS, options.dry_run)
    show_left("Left alone, with no saved original:", proposal.unsaved, options.dry_run)
    show_left("Refused:", plan.refusals, options.dry_run)
    if any(refusal.forceable for refusal in plan.refusals):
        kept = "`sandbox versions`" if options.redo else "`undo --redo`"
        print(f"--force overwrites what has changed, and keeps it for {kept}.")


def _heading(review: SessionReview, options: UndoOptions) -> str:
    session, only = review.folder.id, options.only
    if options.applied:
        return f"To take back what was applied of {review.title}:"
    if options.redo:
        return f"To take back the undo of session {session}:"
    number, _, kind, label, _ = review.timeline.checkpoints[only or review.span.first]
    moment = f"{kind}: {shorten(printable(label), 60)}" if label else kind
    if only is not None:
        return f"To take back only what came after checkpoint {number} ({moment}):"
    if number:
        return f"To take session {session} back to checkpoint {number} ({moment}):"
    return f"To undo {review.title}:"


def _why_nothing(review: SessionReview, proposal: _Proposal, options: UndoOptions) -> str:
    if options.process is not None and proposal.covers_nothing:
        return f"Command {options.process} left no change. A redirection, as in `cmd > file`, is its shell's."
    if (only := options.only) is not None and not proposal.unsaved:
        return f"What came after checkpoint {only} left no file to take back. Git's history stays as it is."
    latest = transactions.latest(review.folder)
    is_joint = transactions.is_wholly_undone_with_others(review.folder)
    undone = not options.redo and (is_joint or (latest is not None and latest.kind == "undo"))
    way_back = f"\nTo take back the last undo: sandbox undo --redo {review.folder.id}" if undone else ""
    if proposal.plan.refusals or proposal.unsaved:
        return f"Nothing can be undone in {review.title}.{way_back}"
    return f"Nothing to undo in {review.title}{': already undone' if undone else ''}.{way_back}"


def _way_back(review: SessionReview, reverses: str | None) -> str:
    if reverses is None:
        return f"--redo {review.folder.id}"
    undone = transactions.load(review.folder, reverses)
    assert undone
    if undone.since:
        words = ["--since", undone.since]
    else:
        words = ["--to", str(undone.to or 0)] * bool(undone.to or review.running) + [review.folder.id]
    return printable(shlex.join([*words, *undone.options]))
