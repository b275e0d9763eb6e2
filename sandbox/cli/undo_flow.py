"""The dialogue of `undo`: plan, question, outcome."""

import shlex
import sys

from sandbox.changes.diff.review import SessionReview
from sandbox.changes.restore import one_step, runner, subtree
from sandbox.changes.restore.held import plan_unapply, waiting_in
from sandbox.changes.restore.plan import RestoreRefusal
from sandbox.changes.restore.rewind import Restorer, is_undone, options_of
from sandbox.changes.restore.undo import plan_redo, plan_undo
from sandbox.changes.restore.wording import plan_as_json
from sandbox.changes.versions import transactions
from sandbox.cli.edit_view import INCOMPLETE, confirm, show_left, show_plan
from sandbox.cli.json_output import print_json
from sandbox.core.errors import SandboxError
from sandbox.core.ipc.protocol import ControlConnection
from sandbox.core.text import plural, printable, shorten

_VERBS = ("restore", "revert")


def undo(
    review: SessionReview,
    paths: list[str],
    process: int | None,
    redo: bool,
    force: bool,
    yes: bool,
    dry_run: bool,
    supervisor: ControlConnection | None = None,
    applied: bool = False,
    as_json: bool = False,
    only: int | None = None,
) -> int:
    """Returns the exit status. `supervisor` keeps a running session paused."""
    restorer = Restorer(review, supervisor)
    session = review.folder.id
    if not finish_earlier(review, dry_run, as_json):
        return 0
    options = options_of(review, paths, force, process, only)
    is_partial = (process, only) != (None, None)
    if is_partial and not as_json and is_undone(review, options):
        print(f"Nothing to undo in {review.title}: that is already undone.")
        return 0
    strangers: list[RestoreRefusal] = []
    reverses = None
    if redo:
        plan, reverses = plan_redo(review, force)
    elif applied:
        plan = plan_unapply(review, force)
    else:
        if process is not None:
            is_chosen, excised = subtree.changes_of(review, process)
        elif only is not None:
            is_chosen, excised = one_step.changes_after(review, only, paths)
        else:
            is_chosen, excised = review.selection(paths), []
        plan = plan_undo(review, is_chosen, force, excised)
        unknown = (e for e in review.entries if e.owner == "unknown" and is_chosen(e.path))
        strangers = [RestoreRefusal(entry.path, entry.unsaved or "") for entry in unknown]
    review.rest()
    if as_json:
        print_json(plan_as_json(plan, _VERBS, strangers))
        return INCOMPLETE if plan.refusals or (strangers and review.info.observe in ("basic", "light")) else 0
    if plan.steps:
        print(
            f"To take back what was applied of {review.title}:" if applied else _heading(review, redo, only)
        )
        show_plan(review, plan, _VERBS, dry_run)
    show_left("Left alone, with no saved original:", strangers, dry_run)
    show_left("Refused:", plan.refusals, dry_run)
    if any(refusal.forceable for refusal in plan.refusals):
        kept = "`sandbox versions`" if redo else "`undo --redo`"
        print(f"--force overwrites what has changed, and keeps it for {kept}.")
    if is_partial and plan.refusals:
        part = f"command {process}" if only is None else f"what came after checkpoint {only}"
        raise SandboxError(f"{part} cannot be undone exactly, so nothing was changed", INCOMPLETE)
    left = plan.refusals
    if not plan.steps:
        latest = transactions.latest(review.folder)
        is_joint = transactions.is_wholly_undone_with_others(review.folder)
        undone = not redo and (is_joint or (latest is not None and latest.kind == "undo"))
        if process is not None and not any(is_chosen(entry.path) for entry in review.entries):
            print(f"Command {process} left no change. A redirection, as in `cmd > file`, is its shell's.")
            return 0
        if only is not None and not strangers:
            print(
                f"What came after checkpoint {only} left no file to take back. Git's history stays as it is."
            )
            return 0
        if left or strangers:
            print(f"Nothing can be undone in {review.title}.")
        else:
            print(f"Nothing to undo in {review.title}{': already undone' if undone else ''}.")
        if undone:
            print(f"To take back the last undo: sandbox undo --redo {session}")
    elif not dry_run:
        if not yes:
            confirm(f"Change {plural(len(plan.steps), 'path')}?")
        failed = (
            restorer.redo(plan, reverses)
            if reverses
            else restorer.undo(plan, options + ["--applied"] * applied)
        )
        show_left("Could not be changed:", failed)
        back = f"sandbox undo {_way_back(review, reverses)}"
        print(f"Changed {plural(len(plan.steps) - len(failed), 'path')}. To take this back: {back}")
        left = left + failed
    if not (redo or paths or process or only is not None or review.span.first or review.running) and (
        held := waiting_in(review.folder)
    ):
        print(f"Still held: {plural(len(held), 'change')}. To drop them: sandbox discard {session}")
    saved_nothing = strangers and review.info.observe in ("basic", "light")
    return INCOMPLETE if left or saved_nothing else 0


def _heading(review: SessionReview, redo: bool, only: int | None) -> str:
    session = review.folder.id
    number, _, kind, label, _ = review.timeline.checkpoints[only or review.span.first]
    if redo:
        return f"To take back the undo of session {session}:"
    if not number and only is None:
        return f"To undo {review.title}:"
    moment = f"{kind}: {shorten(printable(label), 60)}" if label else kind
    if only is not None:
        return f"To take back only what came after checkpoint {number} ({moment}):"
    return f"To take session {session} back to checkpoint {number} ({moment}):"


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


def finish_earlier(review: SessionReview, dry_run: bool, as_json: bool = False) -> bool:
    """Nothing is planned before an interrupted undo or apply is settled. False if a dry run has left one."""
    transaction = transactions.unfinished(review.folder)
    if transaction and as_json:
        raise SandboxError(
            f"an interrupted {transaction.kind} would be settled first, so there is no plan yet"
        )
    if transaction and dry_run:
        print(f"An interrupted {transaction.kind} would be settled first.")
        return False
    if outcome := runner.settle_earlier(review):
        print(f"sandbox: {printable(outcome)}", file=sys.stderr if as_json else None)
    return True
