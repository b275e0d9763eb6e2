"""Tells the session's changes from the user's own, which `undo` and `apply` must leave alone."""

import json
import os
from contextlib import suppress

from sandbox.changes.diff.actors import PathHistory
from sandbox.changes.stage import stages
from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.state import FileState, is_folder
from sandbox.changes.versions.tree import FileTree
from sandbox.core.git import index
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


class StagedOwners:
    """The owner is `both` if the project's file is no longer the one that the staged change began from."""

    def __init__(self, folder: SessionFolder, project: FileTree, earlier: dict[str, LedgerEntry]) -> None:
        info = folder.info()
        self._stage = stages.stage_of(folder, info.stage or "")
        self._project = project
        self._session_started, self._stage_started = info.started, self._stage.history().started
        self._earlier = earlier

    def judge(self, entry: LedgerEntry, history: PathHistory | None, record_is_whole: bool) -> None:
        before = entry.before
        if earlier := self._earlier.get(entry.path):
            moved_on = earlier.owner == "both" or _signature(before) != _signature(earlier.before)
        elif before is None:
            moved_on = history is not None and history.first == "write" and history.process is not None
        elif is_folder(before) and not is_folder(entry.after):
            moved_on = False  # what it holds is judged by itself
        elif is_folder(before) and history is not None:
            moved_on = False  # its time changes with what it holds, and the session chose this mode
        else:
            since = self._session_started if entry.after else self._stage_started
            moved_on = entry.changed and _changed_since(self._project, entry.path, since)
        if moved_on and entry.path == index.PATH:
            with suppress(FileNotFoundError), open(self._stage.first_index, "rb") as first:
                moved_on = not index.lists_the_same(
                    first.read(), self._project.read(entry.path, index.SIZE_LIMIT)
                )
        entry.owner = "both" if moved_on and entry.changed else "session"


def _changed_since(project: FileTree, path: str, time: float) -> bool:
    try:
        status = project.status(path)
    except PermissionError:
        return True
    return status is not None and status.st_ctime > time


def _signature(state: FileState | None) -> tuple[object, ...]:
    if state is None or is_folder(state):
        return (state and state.mode,)
    return state.mode, state.size, state.mtime, state.inode


def _last_sign_of_life(folder: SessionFolder) -> float:
    from datetime import datetime

    signs = [folder.info().started]
    with suppress(OSError):
        signs.append(os.stat(f"{folder.path}/journal").st_mtime)
    with suppress(DamagedError, ValueError, KeyError), Store(folder) as store:
        for (line,) in store.query("SELECT line FROM events ORDER BY seq DESC LIMIT 1"):
            signs.append(datetime.fromisoformat(json.loads(line)["time"]).timestamp())
    return max(signs)
