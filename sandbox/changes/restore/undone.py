"""How much of a session `undo` has taken back, from its stored edits."""

from contextlib import suppress
from typing import Literal

from sandbox.changes.versions import ledger, transactions
from sandbox.core.errors import SandboxError
from sandbox.record.sessions import SessionFolder


def undone(folder: SessionFolder) -> Literal["all", "part"] | None:
    """Of a staged session, what counts is what was applied. A damaged record is left for `undo` to name."""
    with suppress(SandboxError, OSError):
        every = transactions.every(folder)
        restored: set[str] = set()
        applied: set[str] = set()
        for transaction in transactions.in_force(every):
            paths = {step.path for step in transaction.steps}
            if transaction.kind == "apply":
                applied, restored = applied | paths, restored - paths
            else:
                restored |= paths
        if restored:
            entries = (entry for batch in ledger.read_batches(folder) for entry in batch)
            changed = applied or (
                entry.path for entry in entries if entry.changed and entry.owner != "unknown"
            )
            # An index that was only refreshed needs no step.
            whole = all(path in restored or ledger.is_git_index(path) for path in changed)
            return "all" if whole and every[-1].finished and not every[-1].partial else "part"
    return None
