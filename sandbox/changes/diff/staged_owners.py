"""Finds what the user changed in the project under a stage, which `apply` must not overwrite.

An overlay does not note what lay beneath a change. So the project is looked at when the run ends, and each
path is judged by clocks that no process can set, and by what the session's events say it found there.
"""

import os
from contextlib import suppress

from sandbox.changes.diff.actors import PathHistory
from sandbox.changes.stage import stages
from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.state import FileState, is_folder
from sandbox.changes.versions.tree import TOP, FileTree, parents, split
from sandbox.core.git import index
from sandbox.record.sessions import SessionFolder

_NO, _PERHAPS, _YES = range(3)


class StagedOwners:
    """The owner is `both` if the project's file is no longer the one that the staged change began from."""

    def __init__(self, folder: SessionFolder, project: FileTree, earlier: dict[str, LedgerEntry]) -> None:
        info = folder.info()
        self._stage = stages.stage_of(folder, info.stage or "")
        self._project = project
        self._session_started, self._stage_started = info.started, self._stage.history().started
        self._earlier = earlier
        self._arrivals: dict[tuple[str, float], int] = {}

    def judge(self, entry: LedgerEntry, history: PathHistory | None, record_is_whole: bool) -> None:
        history = history if history and history.process is not None else None
        if earlier := self._earlier.get(entry.path):
            moved_on = earlier.owner == "both" or _signature(entry.before) != _signature(earlier.before)
        elif entry.before is None:
            moved_on = self._was_deleted(entry, history)
        else:
            moved_on = entry.changed and self._was_changed(entry, history)
        if moved_on and entry.path == index.PATH:
            with suppress(FileNotFoundError), open(self._stage.first_index, "rb") as first:
                moved_on = not index.lists_the_same(
                    first.read(), self._project.read(entry.path, index.SIZE_LIMIT)
                )
        entry.owner = "both" if moved_on and entry.changed else "session"

    def _was_deleted(self, entry: LedgerEntry, history: PathHistory | None) -> bool:
        """The stage has something where the project has nothing."""
        assert entry.after
        is_orphan = entry.owner == "both"  # see `overlay.entries`
        if history is None or is_folder(entry.after):
            return is_orphan and self._lost_a_name(split(entry.path)[0])
        if history.existed:
            return self._lost_a_name(split(entry.path)[0])
        # Moved here unedited, from a path that the project no longer has.
        return is_orphan and entry.after.mtime < self._stage_started * 1e9

    def _was_changed(self, entry: LedgerEntry, history: PathHistory | None) -> bool:
        path, since = entry.path, self._session_started if entry.after else self._stage_started
        is_emptied = is_folder(entry.before) and not is_folder(entry.after)
        # A file that came with its folder keeps its own times.
        arrival = max(
            (self._arrival(each, since) for each in (path,) * is_emptied + (*parents(path),)), default=_NO
        )
        if arrival == _YES or (arrival == _PERHAPS and history is None and not entry.after):
            return True
        if is_folder(entry.before) and (is_emptied or history):
            return False  # its time changes with what it holds, which is judged by itself
        status = self._status(path)
        return status is None or status.st_ctime > since

    def _arrival(self, folder: str, since: float) -> int:
        """Whether it was moved to its path. That sets its ctime alone, and its parent's too."""
        if (folder, since) not in self._arrivals:
            status, above = self._status(folder), self._status(split(folder)[0])
            is_opened_up = folder in self._project.owed_modes  # by us, which has set its ctime
            if not status or not above or is_opened_up or min(status.st_ctime, above.st_ctime) <= since:
                self._arrivals[folder, since] = _NO
            else:
                self._arrivals[folder, since] = _PERHAPS if status.st_ctime_ns == status.st_mtime_ns else _YES
        return self._arrivals[folder, since]

    def _lost_a_name(self, folder: str) -> bool:
        """It may have: it has changed, or is gone, or is another folder."""
        nearest = next(filter(None, map(self._status, (folder, *parents(folder), TOP))), None)
        return (
            nearest is None
            or nearest.st_ctime > self._session_started
            or any(self._arrival(above, self._session_started) for above in parents(folder))
        )

    def _status(self, path: str) -> os.stat_result | None:
        try:
            return self._project.status(path)
        except PermissionError:
            return None


def _signature(state: FileState | None) -> tuple[object, ...]:
    if state is None or is_folder(state):
        return (state and state.mode,)
    return state.mode, state.size, state.mtime, state.inode
