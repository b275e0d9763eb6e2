"""Reads and copies the upper layer of an overlay, with its whiteouts and opaque folders."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from stat import S_IMODE, S_ISCHR, S_ISDIR, S_ISLNK, S_ISREG

from msgspec.structs import replace

from sandbox.changes.versions.attributes import set_attributes_and_mode
from sandbox.changes.versions.file_slice import FileSlice
from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.state import ContentId, FileState, carried_id, is_folder, result_id
from sandbox.changes.versions.tree import TOP, WRITE, FileTree, parents, split

_OPAQUE, _ORIGIN = "user.overlay.opaque", "user.overlay.origin"


def entries(upper: FileTree, project: FileTree) -> Iterator[LedgerEntry]:
    """Each path that the layer holds or hides, with what the project has there now.

    An orphan was copied up from the project, which has no such path now. Either the user deleted it, and
    its owner is `both`, or the stage renamed it: then the stage deletes a file of that size and mtime.
    """
    orphans, deleted = [], set()
    for entry in _entries(upper, project):
        if entry.before and not is_folder(entry.before):
            deleted.add(hash((entry.before.size, entry.before.mtime)))
        if not entry.before and _was_copied_up(upper, entry.path):
            orphans.append(entry)
        else:
            yield entry
    for entry in orphans:
        if entry.after and hash((entry.after.size, entry.after.mtime)) not in deleted:
            entry.owner = "both"
        yield entry


def _was_copied_up(upper: FileTree, path: str) -> bool:
    fd, name = upper.place(path)
    try:
        return _ORIGIN in os.listxattr(f"/proc/self/fd/{fd}/{name}", follow_symlinks=False)
    except FileNotFoundError:  # the session runs
        return False


def _with_attributes(tree: FileTree, path: str, state: FileState | None) -> FileState | None:
    with suppress(PermissionError):  # only while the session runs, or in another user's file
        if state and (attributes := tree.attributes(path)):
            return replace(state, attributes=attributes)
    return state


def _entries(upper: FileTree, project: FileTree) -> Iterator[LedgerEntry]:
    top = _with_attributes(project, TOP, project.state(TOP))
    staged_top = upper.state(TOP)
    # The layer's top is no copy, so it says nothing of the project's attributes.
    yield LedgerEntry(TOP, top, top and staged_top and replace(staged_top, attributes=top.attributes))
    pending = [(TOP, False)]
    while pending:
        folder, opaque = pending.pop()
        if upper.keeps_us_out(folder):
            continue  # only while the session runs; the folder's own entry says so
        opaque = opaque or (folder != TOP and is_opaque(upper, folder))
        for path, staged in upper.children(folder):
            is_whiteout = S_ISCHR(staged.mode)
            after = (
                None if is_whiteout else _with_attributes(upper, path, _with_content_id(result_id, staged))
            )
            before = _with_content_id(carried_id, project.state(path))
            before = _with_attributes(project, path, before) if after else before
            if before or after:
                yield LedgerEntry(path, before, after)
            if is_folder(after):
                pending.append((path, opaque))
            elif is_folder(before):
                yield from _deleted_below(project, path)
        if opaque:
            staged_names = set(upper.names(folder))
            for path, state in project.readable_children(folder):
                if split(path)[1] not in staged_names:
                    yield LedgerEntry(path, _with_content_id(carried_id, state), None)
                    yield from _deleted_below(project, path)


def _deleted_below(project: FileTree, folder: str) -> Iterator[LedgerEntry]:
    """What we cannot list is not deleted, and `apply` refuses to remove the folder that holds it."""
    for path, state in project.walk(folder, skip_closed=True):
        yield LedgerEntry(path, _with_content_id(carried_id, state), None)


def _with_content_id(make_id: Callable[[int], ContentId], state: FileState | None) -> FileState | None:
    return state.holding(make_id(state.inode)) if state and S_ISREG(state.mode) else state


def is_opaque(upper: FileTree, folder: str) -> bool:
    """Such a folder replaced the project's, and nothing of that one shows through."""
    path = f"/proc/self/fd/{upper.folder(folder)}"
    return _OPAQUE in os.listxattr(path) and os.getxattr(path, _OPAQUE) == b"y"


def covers(upper: FileTree, path: str) -> bool:
    """The layer holds the path or hides it, so the project's version does not show."""
    for step in reversed([path, *parents(path)]):
        if (state := upper.state(step)) is None:
            return False
        if step == path or not is_folder(state) or is_opaque(upper, step):
            break
    return True


def copy_layer(source_path: str, target_path: str) -> None:
    with FileTree(source_path) as source, FileTree(target_path, WRITE) as target:
        top = source.state(TOP)
        assert top
        target.owed_modes[TOP] = S_IMODE(top.mode)
        for path, state in source.walk(TOP):
            fd, name = target.place(path)
            if S_ISDIR(state.mode):
                os.mkdir(name, 0o700, dir_fd=fd)
                target.owed_modes[path] = S_IMODE(state.mode)
                set_attributes_and_mode(target.folder(path), source.attributes(path), state.mode | WRITE)
                if is_opaque(source, path):
                    os.setxattr(f"/proc/self/fd/{target.folder(path)}", _OPAQUE, b"y")
            elif S_ISLNK(state.mode):
                os.symlink(state.target, name, dir_fd=fd)
            elif S_ISREG(state.mode):
                copy = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=fd)
                with open(copy, "wb"), FileSlice.whole(source.open(path)) as file:
                    file.copy_to(copy)
                    set_attributes_and_mode(copy, source.attributes(path), state.mode)
                    os.utime(copy, ns=(state.mtime, state.mtime))
            else:
                os.mknod(name, state.mode, 0, dir_fd=fd)
