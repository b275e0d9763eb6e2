"""The dialogue of `undo`: plan, question, outcome."""

from sandbox.changes.diff.review import SessionReview
from sandbox.changes.restore import runner, subtree
from sandbox.changes.restore.plan import RestoreRefusal
from sandbox.changes.restore.undo import plan_redo, plan_undo
from sandbox.changes.versions import transactions
from sandbox.cli.edit_view import INCOMPLETE, confirm, show_left, show_plan
from sandbox.core.errors import SandboxError
from sandbox.core.text import plural, printable


def undo(
    review: SessionReview,
    paths: list[str],
    process: int | None,
    redo: bool,
    force: bool,
    yes: bool,
    dry_run: bool,
) -> int:
    """Returns the exit status."""
    review.claim()
    session = review.folder.id
    if not finish_earlier(review, dry_run):
        return 0
    strangers: list[RestoreRefusal] = []
    reverses = None
    if redo:
        plan, reverses = plan_redo(review, force)
    else:
        is_chosen = review.selection(paths) if process is None else subtree.selection(review, process)
        plan = plan_undo(review, is_chosen, force)
        unknown = (e for e in review.entries if e.owner == "unknown" and is_chosen(e.path))
        strangers = [RestoreRefusal(entry.path, entry.unsaved or "") for entry in unknown]
    review.rest()
    if plan.steps:
        print(f"To {'take back the undo of' if redo else 'undo'} session {session}:")
        show_plan(review, plan, ("restore", "revert"), dry_run)
    show_left("Left alone, with no saved original:", strangers, dry_run)
    show_left("Refused:", plan.refusals, dry_run)
    if any(refusal.forceable for refusal in plan.refusals):
        print("--force overwrites what has changed, and keeps it for `undo --redo`.")
    if process is not None and plan.refusals:
        raise SandboxError(f"command {process} cannot be undone exactly, so nothing was changed", INCOMPLETE)
    left = plan.refusals
    if not plan.steps:
        latest = transactions.latest(review.folder)
        undone = not redo and latest is not None and latest.kind == "undo"
        if left or strangers:
            print(f"Nothing can be undone in session {session}.")
        else:
            print(f"Nothing to undo in session {session}{': already undone' if undone else ''}.")
        if undone:
            print(f"To take back the last undo: sandbox undo --redo {session}")
    elif not dry_run:
        if not yes:
            confirm(f"Change {plural(len(plan.steps), 'path')}?")
        failed = runner.carry_out(review, "redo" if redo else "undo", plan, reverses)
        show_left("Could not be changed:", failed)
        back = f"sandbox undo {session}" if redo else f"sandbox undo --redo {session}"
        print(f"Changed {plural(len(plan.steps) - len(failed), 'path')}. To take this back: {back}")
        left = left + failed
    saved_nothing = strangers and review.info.observe in ("basic", "light")
    return INCOMPLETE if left or saved_nothing else 0


def finish_earlier(review: SessionReview, dry_run: bool) -> bool:
    """Nothing is planned before an interrupted undo or apply is settled. False if a dry run has left one."""
    transaction = transactions.unfinished(review.folder)
    if transaction and dry_run:
        print(f"An interrupted {transaction.kind} would be settled first.")
        return False
    if outcome := runner.settle_earlier(review):
        print(f"sandbox: {printable(outcome)}")
    return True
