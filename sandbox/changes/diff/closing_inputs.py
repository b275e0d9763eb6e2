"""What the closing pass needs from outside the project, the stage and the session's own folder.

The recorder gathers it before it gives up its environment and its view of the home. One thing is left to be
read at the end, since the session changes it: the index of a linked worktree, in its repository's folder.
"""

import os
from typing import NamedTuple

from sandbox.changes.versions import ledger
from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.state import FileState
from sandbox.record.sessions import Info, SessionFolder


class ClosingInputs(NamedTuple):
    global_excludes: bytes  # the user's own ignore rules
    staged_earlier: dict[str, LedgerEntry]  # by path: a stage that goes on, as its last run left it
    project: int | None = None  # a descriptor, which finds it even if someone has renamed it meanwhile

    def project_path(self, info: Info) -> str:
        is_there = self.project is not None and os.fstat(self.project).st_nlink
        return f"/proc/self/fd/{self.project}/." if is_there else info.project


def gather(folder: SessionFolder, info: Info, excludes: bytes) -> ClosingInputs:
    return ClosingInputs(excludes, _staged_earlier(folder, info.stage) if info.stage else {})


def _staged_earlier(folder: SessionFolder, stage_name: str) -> dict[str, LedgerEntry]:
    """What was applied since the last run is the new starting point."""
    from sandbox.changes.stage import stages
    from sandbox.changes.versions.transactions import standing

    stage = stages.stage_of(folder, stage_name)
    if not stage.exists():
        return {}
    session_ids = stage.history().sessions
    for session_id in reversed(session_ids[: session_ids.index(folder.id)]):
        earlier = folder.sibling(session_id)
        if os.path.exists(ledger.location(earlier)):
            entries = {entry.path: entry for entry in ledger.read(earlier)}
            level = (e for e in standing(earlier) if _is_level(entries.get(e.path), e.after))
            return entries | {e.path: LedgerEntry(e.path, e.after, e.after) for e in level}
    return {}


def _is_level(staged: LedgerEntry | None, written: FileState | None) -> bool:
    """False if what was written holds edits that the stage lacks, as after a merge or its undo."""
    if staged is None or ledger.git_folder_of(staged.path):
        return True
    known = [staged.after, *[staged.before] * (staged.owner == "session")]
    return _version(written) in map(_version, known)


def _version(state: FileState | None) -> tuple[object, ...] | None:
    return (state.mode, state.content_id, state.target) if state else None
