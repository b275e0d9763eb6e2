"""Tells the session's changes from the user's own, which `undo` and `apply` must leave alone."""

import json
import os
from contextlib import suppress

from sandbox.changes import index, ledger, stage
from sandbox.changes.actors import Trail
from sandbox.changes.ledger import Entry
from sandbox.changes.tree import State, Tree, is_folder
from sandbox.record.sessions import SessionFolder, SessionState
from sandbox.record.store import DamagedError, Store

NO_PROCESS = "no known process changed it"

_LAST_WORDS = 2.0  # seconds for which an interrupted session may have acted after its last stored event


class DirectOwners:
    def __init__(self, folder: SessionFolder, project: Tree, state: SessionState) -> None:
        level = folder.info().observe
        self._project = project
        self._complete = state == "ended"  # otherwise the event of a change may never have been stored
        self._died = _last_sign_of_life(folder) + _LAST_WORDS if state == "interrupted" else None
        self._reason = NO_PROCESS if level in ("full", "reads") else f"the level {level} pauses no file calls"

    def judge(self, entry: Entry, trail: Trail | None) -> None:
        if entry.owner != "unknown" and entry.changed:
            # A stranger's edit before the session's first is part of the saved original.
            stranger = trail is not None and (
                trail.stranger_after or (trail.stranger_before and (not entry.before or not trail.seq))
            )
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

    def __init__(self, folder: SessionFolder, project: Tree) -> None:
        info = folder.info()
        self._stage = stage.stage_of(folder, info.stage or "")
        history = self._stage.history()
        self._project = project
        self._session_started, self._stage_started = info.started, history.started
        self._earlier = _earlier_entries(folder, history.sessions[: history.sessions.index(folder.id)])

    def judge(self, entry: Entry, trail: Trail | None) -> None:
        before = entry.before
        if earlier := self._earlier.get(entry.path):
            moved_on = earlier.owner == "both" or _signature(before) != _signature(earlier.before)
        elif before is None:
            moved_on = trail is not None and trail.first == "write" and trail.process is not None
        elif is_folder(before) and not is_folder(entry.after):
            moved_on = False  # what it holds is judged by itself
        elif is_folder(before) and trail is not None:
            moved_on = False  # its time changes with what it holds, and the session chose this mode
        else:
            since = self._session_started if entry.after else self._stage_started
            moved_on = entry.changed and _changed_since(self._project, entry.path, since)
        if moved_on and entry.path == index.PATH:
            with suppress(FileNotFoundError), open(self._stage.first_index, "rb") as first:
                moved_on = not index.lists_the_same(
                    first.read(), self._project.read(entry.path, index.LARGEST)
                )
        entry.owner = "both" if moved_on and entry.changed else "session"


def _changed_since(project: Tree, path: str, time: float) -> bool:
    status = project.status(path)
    return status is not None and status.st_ctime > time


def _signature(state: State | None) -> tuple[object, ...]:
    if state is None or is_folder(state):
        return (state and state.mode,)
    return state.mode, state.size, state.mtime, state.inode


def _earlier_entries(folder: SessionFolder, session_ids: list[str]) -> dict[str, Entry]:
    """The stage as its last run left it. What was applied since is the new starting point."""
    for session_id in reversed(session_ids):
        earlier = stage.sibling(folder, session_id)
        if os.path.exists(ledger.location(earlier)):
            from sandbox.changes.edits import standing

            entries = {entry.path: entry for entry in ledger.read(earlier)}
            return entries | {e.path: Entry(e.path, e.after, e.after) for e in standing(earlier)}
    return {}


def _last_sign_of_life(folder: SessionFolder) -> float:
    from datetime import datetime

    signs = [folder.info().started]
    with suppress(OSError):
        signs.append(os.stat(f"{folder.path}/journal").st_mtime)
    with suppress(DamagedError, ValueError, KeyError), Store(folder) as store:
        for (line,) in store.query("SELECT line FROM events ORDER BY seq DESC LIMIT 1"):
            signs.append(datetime.fromisoformat(json.loads(line)["time"]).timestamp())
    return max(signs)
