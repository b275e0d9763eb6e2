"""What `undo` and `undo --redo` should do."""

from collections.abc import Callable

from sandbox.changes.diff.review import HIDDEN, SessionReview, with_companions
from sandbox.changes.restore.plan import RestorePlan, RestorePlanner, RestoreRequest
from sandbox.changes.versions import transactions
from sandbox.changes.versions.ledger import LedgerEntry, git_folder_of, is_git_index
from sandbox.changes.versions.state import is_file, is_folder
from sandbox.changes.versions.tree import parents
from sandbox.core.errors import SandboxError

EDITED_MEANWHILE = "something outside the session changed it too"
_REPOSITORY_MOVED_ON = "part of its repository has changed since, and changing only the rest would damage it"


def plan_undo(review: SessionReview, is_chosen: Callable[[str], bool], force: bool) -> RestorePlan:
    """Of a staged session, it takes back what was applied."""
    entries = transactions.standing(review.folder) if review.info.stage else review.entries
    if review.info.stage:
        if not entries:
            raise SandboxError(
                f"session {review.folder.id} is staged and nothing was applied; `sandbox discard` drops it"
            )
        _learn_places(review, entries)
    ours = [entry for entry in entries if entry.owner != "unknown"]
    chosen = with_companions(ours, is_chosen, lambda entry: entry.before)
    in_use = _repositories_in_use(review, entries)
    requests = [
        _request(review, entry, entry.path in chosen, in_use)
        for entry in ours
        # What the user has committed or branched since may rest on the session's objects.
        if not (entry.before is None and _holds_objects(entry.path, in_use))
    ]
    planner = RestorePlanner(review.project, review.contents, force, review.progress)
    planner.consider(requests)
    made = {entry.path for entry in ours if entry.path in in_use and not entry.before and not force}
    keep_repositories_whole(planner, made)
    return planner.finish()


def plan_redo(review: SessionReview, force: bool) -> tuple[RestorePlan, str]:
    """For the latest undo that still stands, whose number it also returns."""
    undos = [
        transaction
        for transaction in transactions.in_force(transactions.every(review.folder))
        if transaction.kind == "undo"
    ]
    if not undos:
        raise SandboxError(f"session {review.folder.id} has no undo to take back")
    steps = undos[-1].steps
    _learn_places(review, [LedgerEntry(step.path, step.current, step.wanted) for step in steps])
    requests = {
        e.path: RestoreRequest(e.path, e.after, e.after, chosen=False)
        for e in review.entries
        if not e.changed
    }
    requests |= {
        step.path: RestoreRequest(step.path, step.wanted, step.current, fresh=step.fresh) for step in steps
    }
    planner = RestorePlanner(review.project, review.contents, force, review.progress)
    planner.consider(requests.values())
    keep_repositories_whole(planner, set())
    return planner.finish(), undos[-1].number


def keep_repositories_whole(planner: RestorePlanner, moved_on: set[str]) -> None:
    """A `.git` folder is taken all or not at all."""
    moved_on = moved_on | {git_folder_of(r.path) or "" for r in planner.refusals.values() if r.forceable}
    for path in [path for path in planner.steps if git_folder_of(path) in moved_on]:
        planner.refuse(path, _REPOSITORY_MOVED_ON, forceable=True)


def _learn_places(review: SessionReview, entries: list[LedgerEntry]) -> None:
    for entry in entries:
        review.contents.learn_place(review.project, entry.path, entry.after)


def _request(review: SessionReview, entry: LedgerEntry, chosen: bool, in_use: set[str]) -> RestoreRequest:
    # An editor's `git status` rewrites the index all the time.
    is_refreshed = is_git_index(entry.path) and git_folder_of(entry.path) not in in_use
    return RestoreRequest(
        entry.path,
        entry.after,
        entry.before,
        chosen,
        doubt=EDITED_MEANWHILE if entry.owner == "both" and not is_refreshed else None,
        veto=HIDDEN if review.is_hidden(entry) else None,
        unsaved=entry.unsaved,
        partner=entry.origin or entry.moved_to,
        fresh=is_file(entry.after) and not entry.ignored and git_folder_of(entry.path) is None,
        untouched=not entry.changed,
    )


def _holds_objects(path: str, repositories: set[str]) -> bool:
    return git_folder_of(path) in repositories and any(
        folder.endswith("/objects") for folder in (path, *parents(path))
    )


def _repositories_in_use(review: SessionReview, entries: list[LedgerEntry]) -> set[str]:
    """Those in which someone else has written a reference or the index since the session began."""
    known = {entry.path: entry for entry in entries}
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
            since = review.info.started if entry else review.info.ended or review.info.started
            if is_folder(now) or now.mtime < since * 1e9:
                continue
            if entry and is_git_index(path) and entry.owner != "unknown":
                continue
            if not entry or entry.owner != "session" or not entry.after or entry.after.mtime < now.mtime:
                in_use.add(repository)
    return in_use
