"""The end of a session, and what stands in for it where a session was interrupted or still runs."""

import gc
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress

from sandbox.changes.diff.closing_inputs import ClosingInputs, gather
from sandbox.changes.versions import ledger
from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.git.user import global_excludes
from sandbox.core.linux import locks
from sandbox.core.policy.model import HistorySettings
from sandbox.record.rows import Change, OverwrittenEdit
from sandbox.record.sessions import SessionFolder, SessionState
from sandbox.record.writer import replace_changes


def close(
    folder: SessionFolder, budget: int, has_unexplained: bool, inputs: ClosingInputs
) -> Iterator[Change | OverwrittenEdit]:
    """The ledger is written as this is read. The session's events must all be committed."""
    if not has_unexplained and folder.info().stage is None and not os.path.exists(f"{folder.path}/journal"):
        ledger.write(folder, ())
        return
    batches = _build_ledger(folder, "ended", budget, has_unexplained, inputs)
    gc.disable()  # entries hold no cycles, and searching them for some takes a fifth of the time
    try:
        yield from _changes(ledger.writing(folder, batches))
    finally:
        gc.enable()


def ensure_changes(folder: SessionFolder) -> None:
    """Brings the store's list of changes up to date."""
    _mend_staged(folder)
    if folder.info().reason not in (None, "failed") and os.path.exists(ledger.location(folder)):
        return
    while os.path.exists(folder.store):
        was_running = folder.state() == "running"
        changes = _changes(batches(folder))
        try:
            with closing(sqlite3.connect(folder.store)) as database:
                # The recorder of a running session must not be kept waiting for the store.
                replace_changes(database, list(changes) if was_running else changes)
        except sqlite3.Error as error:
            raise SandboxError(f"cannot write to {folder.store}: {error}") from None
        if not was_running or not os.path.exists(ledger.location(folder)):
            return
        locks.is_held(folder.lock, wait=True)  # it has closed meanwhile, and its own list must be the last


def batches(folder: SessionFolder) -> Iterable[list[LedgerEntry]]:
    """The ledger; for a running session, what it would be now."""
    if not os.path.exists(ledger.location(folder)) and folder.state() == "running":
        return _build_from_outside(folder, "running", 0)
    ensure_ledger(folder)
    return ledger.read_batches(folder)


def ensure_ledger(folder: SessionFolder) -> None:
    """For a session that no longer runs: an interrupted one has none at first."""
    _mend_staged(folder)
    if os.path.exists(ledger.location(folder)):
        return
    if not os.path.isdir(project := folder.info().project):  # it may come back
        raise SandboxError(f"the project of session {folder.id} is gone: {project}")
    with open(locks.hold(f"{folder.path}/ledger.lock")):
        if not os.path.exists(ledger.location(folder)):
            _write_from_outside(folder)


def _mend_staged(folder: SessionFolder) -> None:
    """A stage's ledger lists at least its top, unless release 0.1 made it while the project was away."""
    info, path = folder.info(), ledger.location(folder)
    if not info.stage or not os.path.exists(path) or not ledger.is_empty(folder):
        return
    from sandbox.changes.stage import stages

    stage = stages.stage_of(folder, info.stage)
    if stage.exists() and stage.history().sessions[-1] == folder.id and os.path.isdir(info.project):
        with open(locks.hold(f"{folder.path}/ledger.lock")):
            _write_from_outside(folder)
            with suppress(sqlite3.Error), closing(sqlite3.connect(folder.store)) as database:
                replace_changes(database, _changes(ledger.read_batches(folder)))


def _write_from_outside(folder: SessionFolder) -> None:
    from sandbox.record.store import start_event

    budget = start_event(folder).get("originals_budget")
    if not isinstance(budget, int):
        budget = HistorySettings().originals_budget
    ledger.write(folder, _build_from_outside(folder, "interrupted", budget))


def _build_from_outside(
    folder: SessionFolder, state: SessionState, budget: int
) -> Iterator[list[LedgerEntry]]:
    """In a later command, in place of the session's own recorder."""
    inputs = gather(folder, folder.info(), global_excludes(Folders.of().home, os.environ))
    return _build_ledger(folder, state, budget, True, inputs)


def _build_ledger(
    folder: SessionFolder, state: SessionState, budget: int, has_unexplained: bool, inputs: ClosingInputs
) -> Iterator[list[LedgerEntry]]:
    # A session that changed nothing is spared these imports.
    from sandbox.changes.diff.ledger_builder import build_ledger

    return build_ledger(folder, state, budget, has_unexplained, inputs)


def _changes(found: Iterable[list[LedgerEntry]]) -> Iterator[Change | OverwrittenEdit]:
    return (change for batch in found for change in ledger.changes(batch))
