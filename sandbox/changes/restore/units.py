"""Plans a restore so that each unit is taken whole or not at all.

Some files mean nothing alone: a branch needs its objects, a database its log, and the removal of `a.gz` the
return of `a`. The rules for each kind join such paths into a unit, and look at the parts that have no
request, since someone else may have changed those. A rule may veto the unit, or replace its requests by
others that mean the same. The planner then refuses a whole unit if it must refuse one of its paths.
"""

from collections.abc import Callable, Iterable

from sandbox.changes.diff.review import SessionReview
from sandbox.changes.restore.comparing import StateComparer
from sandbox.changes.restore.databases import shape_databases
from sandbox.changes.restore.draft import RestoreDraft, UndoneSpan
from sandbox.changes.restore.moves import shape_moves
from sandbox.changes.restore.plan import RestorePlan, RestoreRequest, plan_restore
from sandbox.changes.restore.repositories import shape_repositories


def plan_whole(
    review: SessionReview,
    requests: Iterable[RestoreRequest],
    force: bool,
    *,
    span: UndoneSpan | None = None,
    since: float | None = None,
    reconcile: Callable[[RestoreDraft], None] | None = None,
) -> RestorePlan:
    """`requests` includes those that are not chosen.

    An apply or a redo has no `span`. For those, `since` is when the project last was as the requests expect.
    `reconcile` sees the requests before the rules for units do.
    """
    requests = list(requests)
    knows_attributes = any(state and state.attributes for r in requests for state in (r.expected, r.wanted))
    comparer = StateComparer(review.project, review.contents, knows_attributes)
    known = span or UndoneSpan([], since or review.info.started, None)
    draft = RestoreDraft(review, comparer, requests, known, is_undo=span is not None)
    if reconcile:
        reconcile(draft)
    in_repositories = shape_repositories(draft)
    shape_databases(draft, [path for path in draft.requests if path not in in_repositories])
    shape_moves(draft, in_repositories)
    return plan_restore(draft.requests.values(), draft.units(), comparer, force, review.progress)
