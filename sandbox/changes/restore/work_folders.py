"""Where a restore keeps the files that it is about to put in place, and those that it has taken away.

A rename cannot leave its mount, so there is one such folder for each. It is made beside the files, to inherit
their security label, quota and encryption, and is at once moved into the state folder if it can be.
"""

import errno
import hashlib
import os
from collections.abc import Container, Iterable
from contextlib import suppress
from typing import Literal, Self

from sandbox.changes.versions.state import is_folder
from sandbox.changes.versions.transactions import RestoreStep, Transaction
from sandbox.changes.versions.tree import TOP, FileTree, depth, split
from sandbox.core.linux.beneath import remove_tree
from sandbox.core.linux.renaming import can_rename_between, syncfs

# `new` is to be put at a path and `old` was there. The others are empty, and say how far a change has come.
WorkFileRole = Literal["new", "old", "todo", "begun", "done"]

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MOST_FSYNCS = 32  # for more files than this, it is faster to write out the whole file system


def work_name(path: str, role: WorkFileRole) -> str:
    return f"{hashlib.blake2b(os.fsencode(path), digest_size=12).hexdigest()}.{role}"


class WorkFolder:
    def __init__(self, fd: int, is_in_state: bool) -> None:
        self.fd, self.is_in_state = fd, is_in_state

    def has(self, name: str) -> bool:
        try:
            os.lstat(name, dir_fd=self.fd)
        except FileNotFoundError:
            return False
        return True

    def rename(self, name: str, to: str) -> None:
        os.rename(name, to, src_dir_fd=self.fd, dst_dir_fd=self.fd)


class WorkFolders:
    def __init__(self, transaction: Transaction) -> None:
        self._record, self._homes = transaction.path, transaction.homes or []
        self._name = f".sandbox-{transaction.session.id}-{transaction.number}.tmp"
        self._by_parent: dict[str, WorkFolder] = {}
        self.opened: list[WorkFolder] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self.opened:
            os.close(self.opened.pop().fd)

    def make(self, project: FileTree) -> OSError | None:
        """Returns what kept one from being made. The others serve their mounts all the same."""
        failure = None
        for index, home in enumerate(self._homes):
            try:
                self._make(project.folder(home), f"{self._record}/work-{index}")
            except OSError as error:
                failure = error
        return failure

    def _make(self, home: int, in_state: str) -> None:
        os.mkdir(self._name, 0o700, dir_fd=home)
        folder = WorkFolder(os.open(self._name, _FOLDER, dir_fd=home), False)
        self.opened.append(folder)
        try:
            os.rename(self._name, in_state, src_dir_fd=home)
            folder.is_in_state = True
        except OSError:
            # On a full disk, the removals that free it need no more than the folder.
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with (
                suppress(OSError),
                open(os.open(".gitignore", flags, 0o600, dir_fd=folder.fd), "wb") as rules,
            ):
                rules.write(b"*\n")

    def reopen(self, project: FileTree) -> None:
        for index, home in enumerate(self._homes):
            try:
                self.opened.append(WorkFolder(os.open(f"{self._record}/work-{index}", _FOLDER), True))
            except FileNotFoundError:
                if is_folder(project.state(f"{home}/{self._name}".removeprefix("./"))):
                    fd = os.open(self._name, _FOLDER, dir_fd=project.folder(home))
                    self.opened.append(WorkFolder(fd, False))

    def serving(self, project: FileTree, path: str) -> WorkFolder | None:
        *missing, nearest = _way_to_folder(project, split(path)[0], (), self._by_parent)
        if nearest not in self._by_parent:
            fd = project.folder(nearest)
            found = next((folder for folder in self.opened if can_rename_between(fd, folder.fd)), None)
            if found is None:
                return None
            self._by_parent[nearest] = found
        self._by_parent |= dict.fromkeys(missing, self._by_parent[nearest])
        return self._by_parent[nearest]

    def remove(self, project: FileTree) -> None:
        for index, home in enumerate(self._homes):
            remove_tree(f"{self._record}/work-{index}")
            if project.status(f"{home}/{self._name}".removeprefix("./")):
                remove_tree(self._name, project.folder(home))


def choose_homes(project: FileTree, steps: list[RestoreStep]) -> list[str]:
    """For each mount that the steps touch, a folder that outlasts them and in which we may write."""
    doomed = {step.path for step in steps if is_folder(step.current) and not is_folder(step.wanted)}
    folders: set[str] = set()
    seen: set[str] = set()
    for parent in {split(step.path)[0] for step in steps}:
        with suppress(OSError):  # its steps will fail with the same error
            way = _way_to_folder(project, parent, doomed, seen)
            folders |= {way[-1]} - seen
            seen.update(way)
    homes: dict[str, int] = {}
    try:
        for path in sorted(folders, key=lambda path: (depth(path), path)):
            fd = project.folder(path)
            is_writable = os.fstat(fd).st_uid == os.geteuid() or os.access(".", os.W_OK, dir_fd=fd)
            if is_writable and not any(can_rename_between(fd, home) for home in homes.values()):
                homes[path] = os.dup(fd)
    finally:
        for fd in homes.values():
            os.close(fd)
    return list(homes)


def _way_to_folder(project: FileTree, path: str, doomed: Container[str], known: Container[str]) -> list[str]:
    """From `path` up to the first that is known already, or is a folder that lasts."""
    way = [path]
    while path != TOP and path not in known and (path in doomed or not is_folder(project.state(path))):
        way.append(path := split(path)[0])
    return way


class DiskBarrier:
    """What was given to `add` is on the disk once `wait` has returned."""

    def __init__(self) -> None:
        self._count = 0

    def add(self, fd: int) -> None:
        self._count += 1
        if self._count <= _MOST_FSYNCS:
            _sync(fd)

    def add_folders(self, project: FileTree, paths: set[str]) -> None:
        if len(paths) > _MOST_FSYNCS:
            self._count += len(paths)
            return
        for path in paths:
            if is_folder(project.state(path)) and not project.keeps_us_out(path):
                sync_folder(".", project.folder(path))

    def wait(self, folders: Iterable[int]) -> None:
        """`folders` has one of each file system concerned."""
        for fd in folders:
            if self._count > _MOST_FSYNCS:
                syncfs(fd)
            _sync(fd)


def sync_folder(path: str, dir_fd: int | None = None) -> None:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY, dir_fd=dir_fd)
    try:
        _sync(fd)
    finally:
        os.close(fd)


def _sync(fd: int) -> None:
    try:
        os.fsync(fd)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):  # some file systems cannot
            raise
