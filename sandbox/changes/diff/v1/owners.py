"""Tells the session's changes from the user's own, which `undo` and `apply` must leave alone."""

from sandbox.changes.diff.actors import PathHistory
from sandbox.changes.diff.unexplained import reason_for
from sandbox.changes.timeline.lifetime import end_of_activity
from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.state import is_folder
from sandbox.changes.versions.tree import FileTree
from sandbox.record.sessions import SessionFolder, SessionState


class DirectOwners:
    def __init__(self, folder: SessionFolder, project: FileTree, state: SessionState) -> None:
        self._project = project
        self._complete = state == "ended"  # otherwise the event of a change may never have been stored
        self._died = end_of_activity(folder) if state == "interrupted" else None
        self._reason = reason_for(folder)

    def judge(self, entry: LedgerEntry, history: PathHistory | None, record_is_whole: bool) -> None:
        if entry.owner != "unknown" and entry.changed:
            # A stranger's edit before the session's first is part of the saved original.
            stranger = history is not None and (
                history.stranger_after or (history.stranger_before and (not entry.before or not history.seq))
            )
            stranger |= not record_is_whole  # the lost events may have told of one
            if self._died and entry.after and not is_folder(entry.after):
                stranger |= self._project.changed_since(entry.path, self._died)
            if entry.process is not None:
                entry.owner = "both" if stranger else "session"
            elif stranger or self._complete:
                entry.owner = "both" if entry.before else "unknown"
        if entry.owner == "unknown":
            entry.unsaved, entry.process = self._reason, None
