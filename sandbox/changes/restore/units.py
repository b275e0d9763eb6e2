"""Plans a restore so that each unit, such as a repository, is taken whole or not at all."""

from collections.abc import Iterable
from typing import NamedTuple

from sandbox.changes.diff.review import SessionReview
from sandbox.changes.restore.plan import RestorePlan, RestorePlanner, RestoreRequest
from sandbox.changes.versions.ledger import LedgerEntry, git_folder_of, is_git_index
from sandbox.changes.versions.state import is_folder
from sandbox.changes.versions.tree import parents

_REPOSITORY_MOVED_ON = "part of its repository has changed since, and changing only the rest would damage it"


class UndoneSpan(NamedTuple):
    """The stretch of a session that an undo takes back."""

    entries: list[LedgerEntry]  # with those that only others changed
    started: float
    ended: float | None  # from then on, the entries may lack what others changed; None if it was cut off


def plan_whole(
    review: SessionReview, requests: Iterable[RestoreRequest], force: bool, span: UndoneSpan | None = None
) -> RestorePlan:
    """`requests` includes those that are not chosen. An apply or a redo has no `span`."""
    in_use = _repositories_in_use(review, span) if span else set()
    planner = RestorePlanner(review.project, review.contents, force, review.progress)
    planner.consider(
        _within_repository(request, in_use) if span and git_folder_of(request.path) else request
        for request in requests
        # What the user has committed or branched since may rest on the session's objects.
        if not (request.wanted is None and _holds_objects(request.path, in_use))
    )
    entries = span.entries if span and not force else ()
    moved_on = {e.path for e in entries if e.path in in_use and not e.before and e.owner != "unknown"}
    moved_on |= {git_folder_of(r.path) or "" for r in planner.refusals.values() if r.forceable}
    for path in [path for path in planner.steps if git_folder_of(path) in moved_on]:
        planner.refuse(path, _REPOSITORY_MOVED_ON, forceable=True)
    return planner.finish()


def _within_repository(request: RestoreRequest, in_use: set[str]) -> RestoreRequest:
    # An editor's `git status` rewrites the index all the time.
    is_refreshed = is_git_index(request.path) and git_folder_of(request.path) not in in_use
    return request._replace(doubt=None if is_refreshed else request.doubt, fresh=False)


def _holds_objects(path: str, repositories: set[str]) -> bool:
    return git_folder_of(path) in repositories and any(
        folder.endswith("/objects") for folder in (path, *parents(path))
    )


def _repositories_in_use(review: SessionReview, span: UndoneSpan) -> set[str]:
    """Those in which someone else has written a reference or the index since the session began."""
    known = {entry.path: entry for entry in span.entries}
    in_use = set()
    for repository in filter(None, {git_folder_of(path) for path in known}):
        try:
            files = [*review.project.children(repository)]
            for part in ("refs", "logs", "worktrees"):
                files += review.project.walk(f"{repository}/{part}")
        except PermissionError:
            in_use.add(repository)
            continue
        for path, now in files:
            entry = known.get(path)
            # One that the ledger lacks was as before when the session ended, even if it had been rewritten.
            since = span.started if entry else span.ended or span.started
            if is_folder(now) or now.mtime < since * 1e9:
                continue
            if entry and is_git_index(path) and entry.owner != "unknown":
                continue
            if not entry or entry.owner != "session" or not entry.after or entry.after.mtime < now.mtime:
                in_use.add(repository)
    return in_use
