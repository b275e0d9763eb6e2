"""How much of a session `undo` has taken back, from its stored edits."""

from contextlib import suppress
from typing import Literal

from sandbox.changes.versions import ledger, transactions
from sandbox.changes.versions.state import is_merge
from sandbox.changes.versions.tree import is_outside
from sandbox.core.errors import SandboxError
from sandbox.record.sessions import SessionFolder


def undone(folder: SessionFolder) -> Literal["all", "part"] | None:
    """Of a staged session, what counts is what was applied. A damaged record is left for `undo` to name."""
    with suppress(SandboxError, OSError):
        every = transactions.every(folder)
        # A rewind of the running session has a checkpoint, and the ledger already reflects it.
        standing = [
            each for each in transactions.in_force(every) if each.checkpoint is None and not each.since
        ]
        standing = sorted(standing + transactions.joint_undos(folder), key=lambda each: each.time or 0)
        restored: set[str] = set()
        applied: set[str] = set()
        is_touched = False
        for transaction in standing:
            paths = {step.path for step in transaction.steps}
            if transaction.kind == "apply":
                applied, restored = applied | paths, restored - paths
            elif transaction.to or any(is_merge(step.wanted) for step in transaction.steps):
                is_touched = is_touched or bool(paths)
            else:
                restored |= paths
        if restored or is_touched:
            is_staged = folder.info().stage is not None
            entries = (entry for batch in ledger.read_batches(folder) for entry in batch)
            changed = applied | {
                entry.path
                for entry in entries
                if entry.changed and entry.owner != "unknown" and (not is_staged or is_outside(entry.path))
            }
            if changed and transactions.is_wholly_undone_with_others(folder):
                return "all"
            if not is_touched and changed.isdisjoint(restored):
                return None  # an `undo --since` that found nothing to do here
            # An index that was only refreshed needs no step.
            whole = all(path in restored or ledger.is_git_index(path) for path in changed)
            is_cut_short = bool(every) and (every[-1].partial or not every[-1].finished)
            return "all" if whole and not is_cut_short else "part"
    return None
