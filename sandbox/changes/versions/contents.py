"""Finds the bytes of a version of a file: among what was saved, or still where they were last seen."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from stat import S_ISREG
from typing import BinaryIO, Self

from sandbox.changes.versions.file_slice import Content, FileSlice
from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.state import ContentId, FileState, is_file, mtime_of
from sandbox.changes.versions.store import ContentStore
from sandbox.changes.versions.tree import FileTree
from sandbox.core.errors import SandboxError
from sandbox.record.sessions import SessionFolder

PACK_HEADER = b"sandbox results 1\n"


class PackWriter:
    """One file for all the versions kept at the end of a session, since creating files is what costs."""

    def __init__(self, folder: SessionFolder, budget: int) -> None:
        self.budget = budget
        self._path = f"{folder.path}/results"
        self._file: BinaryIO | None = None

    def add(self, content: ContentId, size: int, chunks: Iterable[bytes]) -> None:
        if size > self.budget:
            return
        self.budget -= size
        if self._file is None:
            self._file = open(self._path, "wb", buffering=1 << 20)  # noqa: SIM115 (open until `close`)
            self._file.write(PACK_HEADER)
        heading = self._file.write(b"%s %d\n" % (content.encode(), size))
        if (written := sum(map(self._file.write, chunks))) != size:  # it shrank while we read it
            self._file.seek(-heading - written, os.SEEK_CUR)
            self._file.truncate()

    def close(self) -> None:
        if self._file:
            self._file.close()


class ContentFinder:
    def __init__(
        self, folder: SessionFolder, project: FileTree, upper: FileTree | None, use_pack: bool = True
    ) -> None:
        self._project = project
        self._upper = upper
        self._exits = ExitStack()
        self._session = self._exits.enter_context(FileTree(folder.path))
        self.store = ContentStore(folder)
        self._exits.callback(self.store.close)
        self._shelves = ["originals", *(f"edits/{name}/held" for name in self._session.names("edits"))]
        self._places: dict[ContentId, list[tuple[FileTree, str, FileState]]] = {}
        self._pack = f"{folder.path}/results"
        self._packed = self._read_index() if use_pack and os.path.exists(self._pack) else {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def add_shelf(self, shelf: str) -> None:
        self._shelves.append(shelf)

    def learn(self, entries: Iterable[LedgerEntry]) -> None:
        """Notes where the versions of these entries may still be."""
        for entry in entries:
            if entry.owner != "unknown":
                self.learn_place(self._upper or self._project, entry.path, entry.after)
                if entry.before:
                    self.learn_place(self._project, entry.path, entry.before)

    def learn_place(self, tree: FileTree, path: str, state: FileState | None) -> None:
        if state and S_ISREG(state.mode):
            self._places.setdefault(state.content_id, []).append((tree, path, state))

    def open(self, state: FileState) -> Content | None:
        return self.open_kept(state) or self.open_in_place(state)

    def open_kept(self, state: FileState) -> Content | None:
        if settled := self.store.open(state.content_id):
            return settled
        if state.content_id in self._packed:
            offset, size = self._packed[state.content_id]
            return FileSlice(os.open(self._pack, os.O_RDONLY), size, offset)
        for shelf in self._shelves if state.content_id else ():
            try:
                fd = self._open_ours(f"{shelf}/{state.content_id}")
            except FileNotFoundError:
                continue
            status = os.fstat(fd)
            # One that has another name can have been written through that.
            if status.st_size == state.size and (status.st_nlink == 1 or mtime_of(status) == state.mtime):
                return FileSlice(fd, state.size)
            os.close(fd)
        return self.store.open(state.content_id)  # it may have been settled just now

    def _open_ours(self, path: str) -> int:
        """One saved by a link has the mode that it had in the project, which may keep us out."""
        try:
            return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self._session.fileno())
        except PermissionError:
            return self._session.open(path)

    def has(self, state: FileState) -> bool:
        source = self.open(state)
        if source:
            source.close()
        return source is not None

    def read(self, state: FileState | None) -> bytes | None:
        """For what is no file, the bytes by which git knows it."""
        if state is None or not is_file(state):
            return state.target if state else b""
        source = self.open(state)
        if source is None:
            return None
        with source:
            return source.read()

    def open_in_place(self, wanted: FileState) -> FileSlice | None:
        for tree, path, state in self._places.get(wanted.content_id, ()):
            if source := open_unchanged(tree, path, state):
                return source
        return None

    def _read_index(self) -> dict[str, tuple[int, int]]:
        index = {}
        with open(self._pack, "rb") as file:
            end = os.fstat(file.fileno()).st_size
            if not PACK_HEADER.startswith(file.readline(len(PACK_HEADER))):
                raise SandboxError(f"{self._pack} is damaged, or was written by a newer sandbox")
            while line := file.readline(100):
                name, _, size = line.strip().partition(b" ")
                if not size.isdigit() or file.tell() + int(size) > end:
                    break
                index[os.fsdecode(name)] = (file.tell(), int(size))
                file.seek(int(size), os.SEEK_CUR)
        return index


def open_unchanged(tree: FileTree, path: str, state: FileState) -> FileSlice | None:
    try:
        fd = tree.open(path)
    except OSError:
        return None
    status = os.fstat(fd)
    if (tree.inode(status), status.st_size, mtime_of(status)) == (state.inode, state.size, state.mtime):
        return FileSlice(fd, state.size)
    os.close(fd)
    return None
