"""What `undo` and `undo --redo` should do."""

from collections.abc import Callable

from sandbox.changes import edits
from sandbox.changes.ledger import Entry, git_folder_of, is_git_index
from sandbox.changes.plan import Plan, Planner, Wish
from sandbox.changes.subject import HIDDEN, Subject, with_companions
from sandbox.changes.tree import is_file, is_folder, parents
from sandbox.core.errors import SandboxError

EDITED_MEANWHILE = "something outside the session changed it too"
_REPOSITORY_MOVED_ON = "part of its repository has changed since, and changing only the rest would damage it"


def plan_undo(subject: Subject, is_chosen: Callable[[str], bool], force: bool) -> Plan:
    """Of a staged session, it takes back what was applied."""
    entries = edits.standing(subject.folder) if subject.info.stage else subject.entries
    if subject.info.stage:
        if not entries:
            raise SandboxError(
                f"session {subject.folder.id} is staged and nothing was applied; `sandbox discard` drops it"
            )
        _learn_places(subject, entries)
    ours = [entry for entry in entries if entry.owner != "unknown"]
    chosen = with_companions(ours, is_chosen, lambda entry: entry.before)
    in_use = _repositories_in_use(subject, entries)
    wishes = [
        _wish(subject, entry, entry.path in chosen, in_use)
        for entry in ours
        # What the user has committed or branched since may rest on the session's objects.
        if not (entry.before is None and _holds_objects(entry.path, in_use))
    ]
    planner = Planner(subject.project, subject.contents, force, subject.progress)
    planner.consider(wishes)
    made = {entry.path for entry in ours if entry.path in in_use and not entry.before and not force}
    keep_repositories_whole(planner, made)
    return planner.finish()


def plan_redo(subject: Subject, force: bool) -> tuple[Plan, str]:
    """For the latest undo that still stands, whose number it also returns."""
    undos = [edit for edit in edits.in_force(edits.every(subject.folder)) if edit.kind == "undo"]
    if not undos:
        raise SandboxError(f"session {subject.folder.id} has no undo to take back")
    steps = undos[-1].steps
    _learn_places(subject, [Entry(step.path, step.current, step.wanted) for step in steps])
    wishes = {e.path: Wish(e.path, e.after, e.after, chosen=False) for e in subject.entries if not e.changed}
    wishes |= {step.path: Wish(step.path, step.wanted, step.current, fresh=step.fresh) for step in steps}
    planner = Planner(subject.project, subject.contents, force, subject.progress)
    planner.consider(wishes.values())
    keep_repositories_whole(planner, set())
    return planner.finish(), undos[-1].number


def keep_repositories_whole(planner: Planner, moved_on: set[str]) -> None:
    """A `.git` folder is taken all or not at all."""
    moved_on = moved_on | {git_folder_of(r.path) or "" for r in planner.refusals.values() if r.forceable}
    for path in [path for path in planner.steps if git_folder_of(path) in moved_on]:
        planner.refuse(path, _REPOSITORY_MOVED_ON, forceable=True)


def _learn_places(subject: Subject, entries: list[Entry]) -> None:
    for entry in entries:
        subject.contents.learn_place(subject.project, entry.path, entry.after)


def _wish(subject: Subject, entry: Entry, chosen: bool, in_use: set[str]) -> Wish:
    # An editor's `git status` rewrites the index all the time.
    is_refreshed = is_git_index(entry.path) and git_folder_of(entry.path) not in in_use
    return Wish(
        entry.path,
        entry.after,
        entry.before,
        chosen,
        doubt=EDITED_MEANWHILE if entry.owner == "both" and not is_refreshed else None,
        veto=HIDDEN if subject.is_hidden(entry) else None,
        unsaved=entry.unsaved,
        partner=entry.origin or entry.moved_to,
        fresh=is_file(entry.after) and not entry.ignored and git_folder_of(entry.path) is None,
        untouched=not entry.changed,
    )


def _holds_objects(path: str, repositories: set[str]) -> bool:
    return git_folder_of(path) in repositories and any(
        folder.endswith("/objects") for folder in (path, *parents(path))
    )


def _repositories_in_use(subject: Subject, entries: list[Entry]) -> set[str]:
    """Those in which someone else has written a reference or the index since the session began."""
    known = {entry.path: entry for entry in entries}
    in_use = set()
    for repository in filter(None, {git_folder_of(path) for path in known}):
        files = [*subject.project.children(repository)]
        for part in ("refs", "logs", "worktrees"):
            files += subject.project.walk(f"{repository}/{part}")
        for path, now in files:
            entry = known.get(path)
            # One that the ledger lacks was as before when the session ended, even if it had been rewritten.
            since = subject.info.started if entry else subject.info.ended or subject.info.started
            if is_folder(now) or now.mtime < since * 1e9:
                continue
            if entry and is_git_index(path) and entry.owner != "unknown":
                continue
            if not entry or entry.owner != "session" or not entry.after or entry.after.mtime < now.mtime:
                in_use.add(repository)
    return in_use
