"""Finds what the user changed in the project under a stage, which `apply` must not overwrite."""

from contextlib import suppress

from sandbox.changes.diff.actors import PathHistory
from sandbox.changes.stage import stages
from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.state import FileState, is_folder
from sandbox.changes.versions.tree import FileTree
from sandbox.core.git import index
from sandbox.record.sessions import SessionFolder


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
