"""A change that the record shows and no step explains: most often the user's own."""

from stat import S_IFREG

from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.state import FileState, is_folder
from sandbox.changes.versions.tree import FileTree
from sandbox.core.linux.statx import birth_time_ns
from sandbox.core.policy.model import PAUSING_FILE_CALLS
from sandbox.record.sessions import SessionFolder

NO_PROCESS = "no known process changed it"

_UNKNOWN_FILE = FileState(S_IFREG | 0o644, 0, 0, 0, 1, 0, 0)


def entry_for(action: str, path: str, now: FileState | None) -> LedgerEntry | None:
    """Its `before` is only a guess."""
    is_new = action in ("create", "mkdir", "link")
    if (now is None and is_new) or (is_folder(now) and action == "write"):
        return None
    return LedgerEntry(path, None if is_new else now or _UNKNOWN_FILE, now, owner="unknown")


def may_be_another_name(action: str, path: str, project: FileTree, began_ns: float) -> bool:
    """For a path that has the inode of a hard-linked file that the session changed.

    The number of a deleted inode goes to the next new file, so only a name from before the session counts.
    """
    try:
        return action in ("write", "attributes") and (birth_time_ns(*project.place(path)) or 0) < began_ns
    except OSError:
        return False


def reason_for(folder: SessionFolder) -> str:
    """Why it has no saved original."""
    level = folder.info().observe
    return NO_PROCESS if level in PAUSING_FILE_CALLS else f"the level {level} pauses no file calls"
