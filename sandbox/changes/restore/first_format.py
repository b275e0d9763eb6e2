"""Closes a transaction that release 0.1 left unfinished. It changed path after path, with no units."""

import os
from contextlib import suppress
from stat import S_IMODE

from msgspec.structs import replace

from sandbox.changes.restore.ordering import stays_in_place
from sandbox.changes.restore.shelving import replace_by_copy
from sandbox.changes.restore.switching import is_still
from sandbox.changes.versions.state import is_file, is_folder, same_type
from sandbox.changes.versions.transactions import RestoreStep, Transaction
from sandbox.changes.versions.tree import WRITE, FileTree, join, split


def looks_taken(project: FileTree, step: RestoreStep) -> bool:
    now, wanted = project.state(step.path), step.wanted
    if now is None or wanted is None:
        return now is wanted
    if stays_in_place(step):
        return now.mode == wanted.mode
    is_alike = now.size == wanted.size if is_file(now) else now.target == wanted.target
    return same_type(now, wanted) and is_alike and not (step.current and is_still(now, step.current))


def close(transaction: Transaction, root: str) -> list[RestoreStep]:
    """Records the steps that were taken. Returns the second halves of those that have only emptied a path."""
    taken, halves = [], []
    with FileTree(root, WRITE) as project:
        project.owed_modes.update(transaction.modes)
        for folder in {split(step.path)[0] for step in transaction.steps}:
            with suppress(OSError):
                fd, name = project.place(join(folder, f".sandbox-{transaction.session.id}.tmp"))
                os.unlink(name, dir_fd=fd)
        for step in transaction.steps:
            now, wanted = project.state(step.path), step.wanted
            if looks_taken(project, step):
                if wanted and is_folder(wanted):
                    project.owed_modes[step.path] = S_IMODE(wanted.mode)
                taken.append(
                    step._replace(wanted=wanted and now and replace(wanted, inode=now.inode, mtime=now.mtime))
                )
            elif not now and step.current and is_folder(step.current) != is_folder(wanted):
                taken.append(step._replace(wanted=None))
                halves.append(RestoreStep(step.path, None, wanted))
    _break_links(transaction, taken)
    transaction._replace(steps=taken, finished=True, partial=True, planned=len(transaction.steps)).save()
    return halves


def _break_links(transaction: Transaction, taken: list[RestoreStep]) -> None:
    """That release began by hard-linking every file that it would displace."""
    displaced = {step.current.content_id for step in taken if step.current}
    with FileTree(transaction.path) as record:
        for name in record.names("held"):
            if name in displaced:
                replace_by_copy(record, "held", name)
            elif (status := record.status(f"held/{name}")) and status.st_nlink > 1:
                os.unlink(name, dir_fd=record.folder("held"))
