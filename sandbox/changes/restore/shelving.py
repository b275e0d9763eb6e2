"""Keeps the files that a restore has displaced, so that it can be taken back."""

import os
from contextlib import suppress

from sandbox.changes.restore.preparing import leaving
from sandbox.changes.restore.work_folders import WorkFolders, sync_folder, work_name
from sandbox.changes.versions.file_slice import FileSlice
from sandbox.changes.versions.state import is_file
from sandbox.changes.versions.transactions import SHELF, Transaction
from sandbox.changes.versions.tree import FileTree

COPIES = "copies"  # in a transaction's folder: displaced files that no rename can bring to the state folder


def shelve(final: Transaction, work: WorkFolders) -> None:
    """By renames alone. A file that is missing was shelved before a kill, or is kept elsewhere."""
    shelf = f"{final.session.path}/{SHELF}"
    in_state = next((folder for folder in work.opened if folder.is_in_state), None)
    for step in leaving(final.steps):
        assert step.current
        name = step.current.content_id
        with suppress(FileNotFoundError):
            if in_state and in_state.has(old := work_name(step.path, "old")):
                os.rename(old, f"{shelf}/{name}", src_dir_fd=in_state.fd)
            else:
                os.rename(f"{final.path}/{COPIES}/{name}", f"{shelf}/{name}")
    sync_folder(shelf)


def break_links(final: Transaction, project: FileTree) -> None:
    """No file of the project may stay a link to one of ours, which an edit would reach."""
    in_project = {step.wanted.inode for step in final.steps if step.wanted and is_file(step.wanted)}
    with FileTree(final.session.path) as session:
        for path in final.given:
            if (status := session.status(path)) and project.inode(status) in in_project:
                fd, name = session.place(path)
                os.unlink(name, dir_fd=fd)
        for name in {s.current.content_id for s in leaving(final.steps) if s.current and s.current.links > 1}:
            replace_by_copy(session, SHELF, name)


def replace_by_copy(tree: FileTree, shelf: str, name: str) -> None:
    """If it is hard-linked. Without room the link stays, and its size and time are checked on use."""
    if (status := tree.status(f"{shelf}/{name}")) and status.st_nlink > 1:
        try:
            with FileSlice.whole(tree.open(f"{shelf}/{name}")) as source:
                source.save_as(name, tree.folder(shelf))
        except OSError:
            with suppress(OSError):
                os.unlink(f"{name}.tmp", dir_fd=tree.folder(shelf))
