"""What an undo starts from and aims at, once earlier undos and the user's own edits are counted in."""

import copy
import os

from sandbox.changes.diff.comparing import ContentComparer
from sandbox.changes.diff.net_changes import NetChanges
from sandbox.changes.diff.review import SessionReview
from sandbox.changes.timeline.net import NetChange
from sandbox.changes.timeline.timeline import WHOLE, CheckpointSpan
from sandbox.changes.versions.ledger import LedgerEntry, git_folder_of, is_git_metadata
from sandbox.changes.versions.state import is_file, same_essence


def entries_to_undo(review: SessionReview, force: bool) -> list[LedgerEntry]:
    """Each goes from `after`, which the project should hold now, back to `before`."""
    entries = {entry.path: entry for entry in review.entries}
    if force and review.span.first:
        _aim_past_edits(review, entries)
    if review.span == WHOLE:
        _end_at_the_sessions_refs(review, entries)
    for entry in list(entries.values()):
        if entry.theirs and not force:
            # The session took away a file that the user had edited. Nothing is lost by giving them theirs.
            entry = entries[entry.path] = copy.copy(entry)
            entry.before, entry.owner, entry.unsaved = entry.theirs, "session", None
    _count_later_restores(review, entries)
    return list(entries.values())


def _end_at_the_sessions_refs(review: SessionReview, entries: dict[str, LedgerEntry]) -> None:
    """For git's files that the user wrote too, uses the session's last version in place of the ledger's."""
    if not any(entry.owner == "both" and git_folder_of(path) for path, entry in entries.items()):
        return
    steps = (step for step in review.timeline.steps() if is_git_metadata(os.fsdecode(step.path)))
    for own in NetChanges(review.timeline, steps, review.project, review.contents, until_now=False).entries():
        listed = entries.get(own.path)  # not if the user has removed what the session made
        is_wanted = listed.owner == "both" if listed else own.before is None
        if is_wanted and own.owner == "session":
            own.ignored, own.unsaved = True, listed.unsaved if listed else None
            entries[own.path] = own


def _aim_past_edits(review: SessionReview, entries: dict[str, LedgerEntry]) -> None:
    """A span's first version of a path is the user's, if they edited it before the session did."""
    edited = {
        os.fsencode(e.path) for e in entries.values() if e.before and e.before.mtime > review.since * 1e9
    }
    earlier = review.timeline.steps(CheckpointSpan(0, review.span.first)) if edited else ()
    for path, state in {step.path: step.after for step in earlier if step.path in edited}.items():
        entry = copy.copy(entries[os.fsdecode(path)])
        if state and is_file(state) and not same_essence(state, entry.before) and review.contents.has(state):
            entry.before, entry.same_bytes, entry.unsaved = state, False, None
            entries[entry.path] = entry


def _count_later_restores(review: SessionReview, entries: dict[str, LedgerEntry]) -> None:
    """Those made after the session's end, which the ledger knows nothing of."""
    comparer, changes = ContentComparer(review.contents), dict[str, NetChange]()
    for step in review.timeline.later_restores(review.span.first):
        review.contents.learn_place(review.project, path := os.fsdecode(step.path), step.after)
        if path not in changes:
            known = entries.get(path)
            ends = (known.before, known.after) if known and known.owner != "unknown" else (step.before,) * 2
            changes[path] = NetChange(*ends)
        changes[path].add(step, comparer)
    for path, change in changes.items():
        known = entries.get(path)
        entry = (
            copy.copy(known) if known and known.owner != "unknown" else LedgerEntry(path, change.before, None)
        )
        is_mixed = change.mixed or (entry.owner == "both" and not same_essence(change.after, entry.before))
        entry.after, entry.owner = change.after, "both" if is_mixed else "session"
        # A path that the span did not change is no business of this undo, once it is as it was.
        entry.same_bytes = not (known and known.changed) and same_essence(entry.before, entry.after)
        if entry.before or entry.after or known:
            entries[path] = entry
