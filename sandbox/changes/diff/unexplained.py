"""A change that the record shows and no step explains: most often the user's own."""

from stat import S_IFREG

from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.state import FileState, is_folder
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


def reason_for(folder: SessionFolder) -> str:
    """Why it has no saved original."""
    level = folder.info().observe
    return NO_PROCESS if level in PAUSING_FILE_CALLS else f"the level {level} pauses no file calls"
