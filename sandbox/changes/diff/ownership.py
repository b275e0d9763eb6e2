"""Tells the session's changes from the user's own, which `undo` and `apply` must leave alone."""

import json
import os
from contextlib import suppress

from sandbox.changes.diff.actors import PathHistory
from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.state import is_folder
from sandbox.changes.versions.tree import FileTree
from sandbox.record.sessions import SessionFolder, SessionState
from sandbox.record.store import DamagedError, Store

NO_PROCESS = "no known process changed it"

_LAST_WORDS = 2.0  # seconds for which an interrupted session may have acted after its last stored event


class DirectOwners:
    def __init__(self, folder: SessionFolder, project: FileTree, state: SessionState) -> None:
        level = folder.info().observe
        self._project = project
        self._complete = state == "ended"  # otherwise the event of a change may never have been stored
        self._died = _last_sign_of_life(folder) + _LAST_WORDS if state == "interrupted" else None
        self._reason = NO_PROCESS if level in ("full", "reads") else f"the level {level} pauses no file calls"

    def judge(self, entry: LedgerEntry, history: PathHistory | None, record_is_whole: bool) -> None:
        if entry.owner != "unknown" and entry.changed:
            # A stranger's edit before the session's first is part of the saved original.
            stranger = history is not None and (
                history.stranger_after or (history.stranger_before and (not entry.before or not history.seq))
            )
            stranger |= not record_is_whole  # the lost events may have told of one
            if self._died and entry.after and not is_folder(entry.after):
                stranger |= _changed_since(self._project, entry.path, self._died)
            if entry.process is not None:
                entry.owner = "both" if stranger else "session"
            elif stranger or self._complete:
                entry.owner = "both" if entry.before else "unknown"
        if entry.owner == "unknown":
            entry.unsaved, entry.process = self._reason, None


def _changed_since(project: FileTree, path: str, time: float) -> bool:
    try:
        status = project.status(path)
    except PermissionError:
        return True
    return status is not None and status.st_ctime > time


def _last_sign_of_life(folder: SessionFolder) -> float:
    from datetime import datetime

    signs = [folder.info().started]
    with suppress(OSError):
        signs.append(os.stat(f"{folder.path}/journal").st_mtime)
    with suppress(DamagedError, ValueError, KeyError), Store(folder) as store:
        for (line,) in store.query("SELECT line FROM events ORDER BY seq DESC LIMIT 1"):
            signs.append(datetime.fromisoformat(json.loads(line)["time"]).timestamp())
    return max(signs)
