"""One `undo` or `apply`, as a transaction: whatever stops it, each unit ends up whole or untouched.

1. A mark in the state folder and `plan.json` say that it has begun, and where its work folders are.
2. Each unit is prepared in those. This takes the time and the room, and leaves the project as it is.
3. Once that is on the disk, `ready.json` lists the prepared steps.
4. One unit after the other is renamed into place, and rolled back if a step of it fails.
5. Once that is on the disk, `plan.json` lists the steps that were taken.
6. The displaced files are shelved, the work folders go, and then the mark.

The next command that finds the mark (`settling.py`) goes on at 4, but begins no further unit.
"""

import os
import time
from collections.abc import Sequence
from contextlib import suppress

from sandbox.changes.diff.review import SessionReview
from sandbox.changes.diff.since import SinceReview
from sandbox.changes.restore import first_format, settling, shelving
from sandbox.changes.restore.ordering import StepGroup, units_in_order
from sandbox.changes.restore.plan import CHANGED_SINCE, RestorePlan, RestoreRefusal
from sandbox.changes.restore.preparing import UnitPreparer
from sandbox.changes.restore.switching import RollBackError, StepError
from sandbox.changes.restore.work_folders import WorkFolders, choose_homes, sync_folder
from sandbox.changes.versions import transactions
from sandbox.changes.versions.file_slice import FileSlice
from sandbox.changes.versions.state import is_folder
from sandbox.changes.versions.transactions import RestoreStep, Transaction, TransactionKind
from sandbox.changes.versions.tree import TOP, WRITE, FileTree, parents, split
from sandbox.core.errors import INCOMPLETE, SandboxError

_BYTES_PER_STEP = 256  # in a stored plan, without its path

_Failure = tuple[StepGroup, StepError]


def carry_out(
    review: SessionReview,
    kind: TransactionKind,
    plan: RestorePlan,
    *,
    reverses: str | None = None,
    checkpoint: int | None = None,
    to: int | None = None,
    options: Sequence[str] = (),
) -> list[RestoreRefusal]:
    """Returns the steps that it had to leave. The caller has claimed the session."""
    reversed_undo = transactions.load(review.folder, reverses) if reverses else None
    since = reversed_undo.since if reversed_undo else None
    if isinstance(review, SinceReview) and len(review.folders) > 1:
        since = review.first_session
        for folder in review.folders[:-1]:
            transactions.note_joint_undo(folder, review.folder)
    intent = Transaction(
        path="",
        kind=kind,
        steps=plan.steps,
        modes={},
        reverses=reverses,
        checkpoint=checkpoint,
        to=to,
        partial=kind == "redo" and bool(plan.refusals),  # so the undo still stands, and the rest can follow
        since=since,
        takes_all=plan.takes_all,
        options=tuple(options),
    )
    return _carry_out(review, intent)


def settle_earlier(review: SessionReview) -> str | None:
    """Returns what became of an interrupted transaction, if any. The caller has claimed the session."""
    review.rest()
    try:
        outcome = settling.settle(review.folder)
    except (OSError, RollBackError) as error:
        cause = settling.explain(error)
        raise SandboxError(
            f"the interrupted undo or apply must be settled first: {cause}", INCOMPLETE
        ) from None
    transaction = transactions.unfinished(review.folder)
    if transaction is None:
        return outcome
    is_first_format = transaction.homes is None  # which leaves no mark
    if is_first_format and (halves := first_format.close(transaction, review.info.project)):
        _carry_out(review, transaction._replace(steps=halves, partial=True))
    closed = transactions.load(review.folder, transaction.number)
    return settling.outcome(review.folder, transaction.kind, closed)


def _carry_out(review: SessionReview, intent: Transaction) -> list[RestoreRefusal]:
    """A unit that ran out of disk space is tried again if others went ahead, which may have freed some."""
    while True:
        failures = _attempt(review, intent)
        failed = {step.path for unit, _ in failures for step in unit}
        left = [step for step in intent.steps if step.path in failed]
        if len(left) == len(intent.steps) or not any(error.lacks_room for _, error in failures):
            return sorted(_refusal(step, error) for unit, error in failures for step in unit)
        intent = intent._replace(steps=left)


def _refusal(step: RestoreStep, error: StepError) -> RestoreRefusal:
    reason = error.reason if step.path == error.path else f"it goes with {error.path}: {error.reason}"
    return RestoreRefusal(step.path, reason, error.reason == CHANGED_SINCE)


def _attempt(review: SessionReview, intent: Transaction) -> list[_Failure]:
    folder = review.folder
    number = max(transactions.numbers(folder), default=0) + 1
    begun = intent._replace(
        path=f"{folder.path}/edits/{number}",
        steps=[],
        modes=_closed_folders(review.project, intent.steps),
        time=time.time(),
        homes=choose_homes(review.project, intent.steps),
        planned=len(intent.steps),
    )
    review.rest()
    try:
        settling.mark(begun)
        with WorkFolders(begun) as work:
            ready, units, failures = _prepare(review, begun, intent.steps, work)
            with FileTree(review.info.project, WRITE) as project:
                return failures + settling.switch_and_close(ready, units, project, work, review.progress)
    except KeyboardInterrupt:
        review.rest()
        with suppress(OSError, RollBackError):
            settling.settle(folder, keep_mark=True)
        raise
    except (OSError, RollBackError) as error:
        review.rest()
        cause = settling.explain(error)
        try:
            outcome = settling.settle(folder) or f"the {intent.kind} changed nothing"
        except (OSError, RollBackError):
            outcome = f"once that is mended, the next command will settle the {intent.kind}"
        raise SandboxError(f"{cause}; {outcome}", INCOMPLETE) from None


def _prepare(
    review: SessionReview, begun: Transaction, steps: list[RestoreStep], work: WorkFolders
) -> tuple[Transaction, list[StepGroup], list[_Failure]]:
    os.makedirs(f"{begun.path}/{shelving.COPIES}", 0o700)
    os.makedirs(f"{review.folder.path}/{transactions.SHELF}", 0o700, exist_ok=True)
    begun.save()
    # Reserves disk space for ready.json and the final plan.json, or the prepared files might use it up.
    room = sum(_BYTES_PER_STEP + len(step.path) for step in steps) + 4096
    with open(f"{begun.path}/{settling.RESERVE}", "wb") as reserve:
        os.posix_fallocate(reserve.fileno(), 0, 2 * room)
    with FileTree(review.info.project, WRITE) as project:
        no_work = work.make(project)
    units: list[StepGroup] = []
    failures: list[_Failure] = []
    with FileSlice(os.open(f"{begun.path}/{shelving.COPIES}", os.O_RDONLY), 0) as copies:
        preparer = UnitPreparer(review, work, copies.fd, no_work)
        planned = units_in_order(steps)
        for done, unit in enumerate(planned):
            review.progress("preparing", done, len(planned))
            try:
                units += filter(None, [preparer.prepare(unit)])
            except StepError as error:
                failures.append((unit, error))
        review.rest()
        preparer.barrier.wait([copies.fd, *(folder.fd for folder in work.opened)])
    steps = [step for unit in units for step in unit]
    ready = begun._replace(
        steps=steps, finished=True, partial=begun.partial or bool(failures), given=tuple(preparer.given)
    )
    os.truncate(f"{begun.path}/{settling.RESERVE}", room)
    ready.save(transactions.READY)
    sync_folder(begun.path)
    return ready, units, failures


def _closed_folders(project: FileTree, steps: list[RestoreStep]) -> dict[str, int]:
    """The modes of our own folders that must be made writable for the steps."""
    folders = {TOP} | {p for d in {split(step.path)[0] for step in steps} for p in (d, *parents(d))}
    modes = {}
    for path in sorted(folders):
        with suppress(OSError):
            state = project.state(path)
            if state and is_folder(state) and ~state.mode & WRITE and state.uid == os.geteuid():
                modes[path] = state.mode & 0o7777
    return modes
