"""The second half of a transaction (see `runner.py`), which is the same after a kill as without one."""

import errno
import os
from collections.abc import Iterator
from itertools import groupby
from stat import S_IMODE

from sandbox.changes.diff.review import ProgressCallback
from sandbox.changes.restore import shelving
from sandbox.changes.restore.first_format import looks_taken
from sandbox.changes.restore.ordering import StepGroup
from sandbox.changes.restore.switching import RollBackError, StepError, Switch, switch_over, switches
from sandbox.changes.restore.work_folders import DiskBarrier, WorkFolders, sync_folder
from sandbox.changes.versions import transactions
from sandbox.changes.versions.state import is_folder
from sandbox.changes.versions.transactions import PLAN, READY, RestoreStep, Transaction
from sandbox.changes.versions.tree import WRITE, FileTree, split
from sandbox.core.errors import SandboxError
from sandbox.core.linux import locks
from sandbox.core.linux.beneath import remove_tree
from sandbox.core.text import plural
from sandbox.record.sessions import SessionFolder

RESERVE = "reserve"


def mark(begun: Transaction) -> None:
    """A symbolic link, because one is created atomically with its content."""
    path = begun.session.restoring
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    os.symlink(f"{begun.kind} {begun.number}", path)
    sync_folder(os.path.dirname(path))


def switch_and_close(
    ready: Transaction,
    units: list[StepGroup],
    project: FileTree,
    work: WorkFolders,
    progress: ProgressCallback,
) -> list[tuple[StepGroup, StepError]]:
    taken: list[RestoreStep] = []
    failures, stuck = [], None
    for done, unit in enumerate(units):
        progress("writing", done, len(units))
        operations = _switches(project, unit, work)
        assert operations
        try:
            if error := switch_over(operations):
                failures.append((unit, error))
            taken += _taken(unit, operations) if error else unit
        except RollBackError as failure:
            stuck = failure
    if stuck:
        raise stuck
    _clean_up(_record(ready, taken, project, work), project, work)
    os.unlink(ready.session.restoring)
    return failures


def settle_if_abandoned(folder: SessionFolder, is_dying: bool = False) -> str | None:
    """For any command that finds the mark. Returns what to tell the user.

    A restore that `is_dying` may hold its lock a moment longer. Its mark stays, for the next command.
    """
    try:
        # The first lock makes us wait for another settler, but not for a restore that is under way.
        with (
            open(locks.hold(f"{folder.path}/settling.lock")),
            open(locks.hold(f"{folder.path}/edits.lock", wait=is_dying)),
        ):
            return settle(folder, keep_mark=is_dying)
    except BlockingIOError:
        return None  # it is under way
    except (OSError, RollBackError, SandboxError) as error:
        if not os.path.lexists(folder.path):
            remove_tree(folder.restoring)
            return None
        return (
            f"an interrupted undo or apply of session {folder.id} could not be settled, so files may be half"
            f" restored: {explain(error)}. Each command tries again"
        )


def settle(folder: SessionFolder, keep_mark: bool = False) -> str | None:
    """Returns what became of the marked transaction, if there is one. The caller has claimed the session."""
    try:
        kind, _, number = os.readlink(folder.restoring).partition(" ")
    except FileNotFoundError:
        return None
    if not number.isdigit():
        raise SandboxError(f"{folder.restoring} is damaged; delete it")
    final, remark = transactions.load(folder, number), ""
    if final is None:
        remove_tree(f"{folder.path}/edits/{number}")
    else:
        with FileTree(folder.info().project, WRITE) as project, WorkFolders(final) as work:
            project.owed_modes.update(_last_modes(final))  # the kill may have left them opened up
            work.reopen(project)
            if not final.finished:
                ready = transactions.load(folder, number, READY) or final
                taken, remark = _complete_what_was_begun(ready, project, work)
                final = _record(ready, taken, project, work)
            _clean_up(final, project, work)
    if not keep_mark:
        os.unlink(folder.restoring)
    return outcome(folder, kind, final) + remark


def outcome(folder: SessionFolder, kind: str, final: Transaction | None) -> str:
    what = f"the interrupted {kind} of session {folder.id}"
    undo = f"sandbox undo --since {final.since}" if final and final.since else f"sandbox undo {folder.id}"
    undo += f" --to {final.to}" if final and (final.to or final.checkpoint) and kind == "undo" else ""
    redo = f"sandbox undo --redo {folder.id}"
    again = {"undo": undo, "redo": redo}.get(kind, f"sandbox apply {folder.id}")
    if not final or not final.steps:
        return f"{what} changed nothing. To do it, run it again: `{again}`, with the same options"
    back = f"`{redo if kind == 'undo' else undo}` takes that back"
    if not final.partial:
        return f"{what} is complete: it changed {plural(len(final.steps), 'path')}, and {back}"
    count = f"{len(final.steps):,} of {plural(max(final.planned, len(final.steps)), 'path')}"
    return f"{what} changed {count}, and {back}. For the rest, run it again: `{again}`, with the same options"


def explain(error: Exception) -> str:
    if not isinstance(error, OSError):
        return str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"{error.strerror} (the state folder needs a little; `sandbox gc` removes old sessions)"
    return f"{error.filename}: {error.strerror}" if error.filename else str(error.strerror)


def _complete_what_was_begun(
    ready: Transaction, project: FileTree, work: WorkFolders
) -> tuple[list[RestoreStep], str]:
    """Returns the steps that are taken, and a remark if a unit could be made neither whole nor untouched."""
    taken: list[RestoreStep] = []
    remark = ""
    for unit in _units(ready.steps):
        operations = _switches(project, unit, work)
        if operations is None:  # someone has deleted the work folder
            found = [step for step in unit if looks_taken(project, step)]
        elif any(operation.is_begun() for operation in operations):
            found = _taken(unit, operations) if switch_over(operations) else unit
        else:
            found = []
        if 0 < len(found) < len(unit):
            remark = f". Check {unit[0].unit}: it has changed since, and so is only partly restored"
        taken += found
    for step in taken:
        if step.wanted and is_folder(step.wanted) and (~step.wanted.mode & WRITE or step.path in ready.modes):
            project.owed_modes[step.path] = S_IMODE(step.wanted.mode)
    return taken, remark


def _units(steps: list[RestoreStep]) -> Iterator[StepGroup]:
    for name, group in groupby(steps, key=lambda step: step.unit):
        if name is None:
            yield from ([step] for step in group)
        else:
            yield list(group)


def _switches(project: FileTree, unit: StepGroup, work: WorkFolders) -> list[Switch] | None:
    folders = [folder for step in unit if (folder := work.serving(project, step.path))]
    return switches(project, unit, folders) if len(folders) == len(unit) else None


def _taken(unit: StepGroup, operations: list[Switch]) -> list[RestoreStep]:
    """Of a unit that was rolled back: what could not be, because of someone's later edit."""
    results = {each.site.path: each.wanted for each in operations if each.is_begun()}
    return [step._replace(wanted=results[step.path]) for step in unit if step.path in results]


def _record(
    ready: Transaction, taken: list[RestoreStep], project: FileTree, work: WorkFolders
) -> Transaction:
    final = ready._replace(steps=taken, finished=True, partial=ready.partial or taken != ready.steps)
    if not taken:
        remove_tree(f"{ready.path}/{READY}")
        return final
    barrier = DiskBarrier()
    barrier.add_folders(project, {split(step.path)[0] for step in taken})
    barrier.wait(folder.fd for folder in work.opened)
    project.release()
    remove_tree(f"{ready.path}/{RESERVE}")
    if final == ready:
        os.rename(f"{ready.path}/{READY}", f"{ready.path}/{PLAN}")
    else:
        final.save()
    sync_folder(ready.path)
    return final


def _clean_up(final: Transaction, project: FileTree, work: WorkFolders) -> None:
    if final.steps:
        shelving.shelve(final, work)
    work.remove(project)
    project.release()
    for name in os.listdir(final.path):
        if name != PLAN:
            remove_tree(f"{final.path}/{name}")
    shelving.break_links(final, project)
    if not final.steps:
        remove_tree(final.path)


def _last_modes(final: Transaction) -> dict[str, int]:
    folders = (step for step in final.steps if step.wanted and is_folder(step.wanted))
    wanted = {step.path: S_IMODE(step.wanted.mode) for step in folders if step.wanted}
    return {path: mode for path, mode in (final.modes | wanted).items() if ~mode & WRITE}
