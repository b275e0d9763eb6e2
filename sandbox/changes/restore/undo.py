"""What `undo` and `undo --redo` should do."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from sandbox.changes.diff.review import HIDDEN, SessionReview, with_companions
from sandbox.changes.diff.since import SinceReview
from sandbox.changes.restore.draft import UndoneSpan
from sandbox.changes.restore.plan import RestorePlan, RestoreRefusal, RestoreRequest
from sandbox.changes.restore.undo_entries import entries_to_undo
from sandbox.changes.restore.units import plan_whole
from sandbox.changes.stage import stages
from sandbox.changes.timeline.timeline import WHOLE
from sandbox.changes.versions import transactions
from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.state import is_file
from sandbox.changes.versions.transactions import Transaction
from sandbox.changes.versions.tree import is_outside
from sandbox.core.errors import SandboxError

EDITED_MEANWHILE = "something outside the session changed it too"
_EDITED_BETWEEN = "you changed it between two sessions, so it goes back only to your version"


def plan_undo(
    review: SessionReview, is_chosen: Callable[[str], bool], force: bool, instead: Sequence[LedgerEntry] = ()
) -> RestorePlan:
    """Of a staged session, it takes back what was applied. `instead` replaces some paths' entries."""
    if isinstance(review, SinceReview):
        return _plan_since(review, is_chosen, force)
    if transactions.is_wholly_undone_with_others(review.folder):
        return RestorePlan([], [])
    entries = _staged_entries(review, force) if review.info.stage else entries_to_undo(review, force)
    if instead:
        entries = [e for e in {e.path: e for e in (*entries, *instead)}.values() if e.before or e.after]
    return _plan_back(review, entries, is_chosen, force)


def without_originals(review: SessionReview, is_chosen: Callable[[str], bool]) -> list[RestoreRefusal]:
    """The paths that no plan takes, because no process of the session was seen to change them."""
    unknown = (entry for entry in review.entries if entry.owner == "unknown" and is_chosen(entry.path))
    return [RestoreRefusal(entry.path, entry.unsaved or "") for entry in unknown]


def _staged_entries(review: SessionReview, force: bool) -> list[LedgerEntry]:
    """What was applied, and what it wrote to granted folders, which no stage covers."""
    applied = [entry for entry in transactions.standing(review.folder) if not is_outside(entry.path)]
    _learn_places(review, applied)
    has_direct = any(is_outside(entry.path) for entry in review.entries)
    if not applied and not has_direct:
        is_there = stages.stage_of(review.folder, review.info.stage or "").exists()
        advice = "`sandbox discard` drops it" if is_there else "if it became a branch, delete that with git"
        raise SandboxError(f"session {review.folder.id} is staged and nothing was applied; {advice}")
    direct = entries_to_undo(review, force) if has_direct else []
    return applied + [entry for entry in direct if is_outside(entry.path)]


def _plan_since(review: SinceReview, is_chosen: Callable[[str], bool], force: bool) -> RestorePlan:
    entries, edited = (review.entries, []) if force else review.entries_after_edits()
    plan = _plan_back(review, entries, is_chosen, force)
    kept = set(filter(is_chosen, edited)) - {refusal.path for refusal in plan.refusals}
    refusals = sorted([*plan.refusals, *(RestoreRefusal(path, _EDITED_BETWEEN, True) for path in kept)])
    return RestorePlan(plan.steps, refusals, not refusals and all(is_chosen(e.path) for e in entries))


def _plan_back(
    review: SessionReview, entries: list[LedgerEntry], is_chosen: Callable[[str], bool], force: bool
) -> RestorePlan:
    ours = [entry for entry in entries if entry.owner != "unknown"]
    chosen = with_companions(ours, is_chosen, lambda entry: entry.before)
    requests = [_request(review, entry, entry.path in chosen) for entry in ours]
    ended = review.info.ended if review.span == WHOLE else None  # only the whole lists what others changed
    return plan_whole(review, requests, force, span=UndoneSpan(entries, review.since, ended))


def plan_redo(review: SessionReview, force: bool) -> tuple[RestorePlan, str]:
    """For the latest undo that still stands, whose number it also returns."""
    undo = transactions.undo_to_take_back(review.folder)
    if undo is None:
        raise SandboxError(f"session {review.folder.id} has no undo to take back")
    with ExitStack() as exits:
        if undo.since:  # its versions lie with several sessions, unless those have been removed
            with suppress(SandboxError):
                first = review.folder.sibling(undo.since)
                review.rest()
                review = exits.enter_context(SinceReview(first, review.progress, last=review.folder))
        return _plan_forward(review, undo, force), undo.number


def _plan_forward(review: SessionReview, undo: Transaction, force: bool) -> RestorePlan:
    steps = undo.steps
    _learn_places(review, [LedgerEntry(step.path, step.current, step.wanted) for step in steps])
    others = (entry for entry in review.entries if not entry.changed)
    requests = {e.path: RestoreRequest(e.path, e.after, e.after, chosen=False) for e in others}
    requests |= {
        step.path: RestoreRequest(step.path, step.wanted, step.current, fresh=step.fresh) for step in steps
    }
    return plan_whole(review, requests.values(), force, since=undo.time)


def _learn_places(review: SessionReview, entries: list[LedgerEntry]) -> None:
    for entry in entries:
        review.contents.learn_place(review.project, entry.path, entry.after)


def _request(review: SessionReview, entry: LedgerEntry, chosen: bool) -> RestoreRequest:
    return RestoreRequest(
        entry.path,
        entry.after,
        entry.before,
        chosen,
        doubt=EDITED_MEANWHILE if entry.owner == "both" else None,
        veto=HIDDEN if review.is_hidden(entry) else None,
        unsaved=entry.unsaved,
        partner=entry.origin or entry.moved_to,
        fresh=is_file(entry.after) and not entry.ignored,
        untouched=not entry.changed,
    )
