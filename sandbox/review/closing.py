"""The end of a session, and what stands in for it where a session was interrupted or still runs."""

import gc
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import chain

from sandbox.audit.events import Change
from sandbox.audit.sessions import SessionFolder
from sandbox.audit.writer import replace_changes
from sandbox.linux import locks
from sandbox.policy.model import History
from sandbox.review import ledger
from sandbox.review.ledger import Entry


def close(
    folder: SessionFolder,
    history: History,
    unexplained: Iterable[tuple[str, str]],
) -> Iterable[Change]:
    """Writes the ledger. Who changed what comes from the stored events, which must all be committed."""
    info = folder.info()
    others = iter(unexplained)
    first = next(others, None)
    if first is None and info.stage is None and not os.path.exists(f"{folder.path}/journal"):
        ledger.write(folder, ())
        return ()
    from sandbox.review.reckoning import reckon

    only: list[list[Entry]] = []
    count = 0

    def remember(batches: Iterator[list[Entry]]) -> Iterator[list[Entry]]:
        nonlocal count
        for count, batch in enumerate(batches, 1):
            only[:] = [batch] if count == 1 else []
            yield batch

    others = chain([first], others) if first else others
    gc.disable()  # entries hold no cycles, and searching them for some takes a fifth of the time
    try:
        ledger.write(folder, remember(reckon(folder, "ended", history.originals_budget, others)))
    finally:
        gc.enable()
    return _changes(only if count <= 1 else ledger.read_batches(folder))


def ensure_changes(folder: SessionFolder) -> None:
    """Brings the store's list of changes up to date."""
    if folder.info().reason not in (None, "failed") and os.path.exists(ledger.location(folder)):
        return
    while os.path.exists(folder.store):
        was_running = folder.state() == "running"
        changes = _changes(batches(folder))
        # The recorder of a running session must not be kept waiting for the store.
        changes = list(changes) if was_running else changes
        with suppress(sqlite3.Error), closing(sqlite3.connect(folder.store)) as database:
            replace_changes(database, changes)
        if not was_running or not os.path.exists(ledger.location(folder)):
            return
        locks.is_held(folder.lock, wait=True)  # it has closed meanwhile, and its own list must be the last


def batches(folder: SessionFolder) -> Iterable[list[Entry]]:
    """The ledger; for a running session, what it would be now."""
    if not os.path.exists(ledger.location(folder)):
        from sandbox.review.actors import unexplained
        from sandbox.review.reckoning import reckon

        others = unexplained(folder, folder.info().project)
        if folder.state() == "running":
            return reckon(folder, "running", 0, others)
        with open(locks.hold(f"{folder.path}/ledger.lock")):
            if not os.path.exists(ledger.location(folder)):
                ledger.write(folder, reckon(folder, "interrupted", History().originals_budget, others))
    return ledger.read_batches(folder)


def _changes(found: Iterable[list[Entry]]) -> Iterable[Change]:
    return (change for batch in found for change in ledger.changes(batch))
