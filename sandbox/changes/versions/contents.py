"""Finds the bytes of a version of a file: among what was saved, or still where they were last seen."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from stat import S_ISREG
from typing import Self

from msgspec.structs import replace

from sandbox.changes.versions.file_slice import Content, FileSlice
from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.results import PackReader
from sandbox.changes.versions.state import ContentId, FileState, is_file, mtime_of
from sandbox.changes.versions.store import LISTED, ContentStore
from sandbox.changes.versions.transactions import SHELF, first_format_shelves
from sandbox.changes.versions.tree import FileTree, is_outside
from sandbox.record.sessions import SessionFolder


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
        self._shelves = ["originals", SHELF, *first_format_shelves(folder)]
        self._places: dict[ContentId, list[tuple[FileTree, str, FileState]]] = {}
        self._pack = PackReader(folder) if use_pack else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def learn(self, entries: Iterable[LedgerEntry]) -> None:
        """Notes where the versions of these entries may still be."""
        for entry in entries:
            if entry.owner != "unknown":
                upper = None if is_outside(entry.path) else self._upper
                self.learn_place(upper or self._project, entry.path, entry.after)
                if entry.before:
                    self.learn_place(self._project, entry.path, entry.before)

    def learn_place(self, tree: FileTree, path: str, state: FileState | None) -> None:
        if state and S_ISREG(state.mode):
            self._places.setdefault(state.content_id, []).append((tree, path, state))

    def open(self, state: FileState) -> Content | None:
        return self.open_kept(state) or self.open_in_place(state)

    def open_kept(self, state: FileState) -> Content | None:
        """The first `state.size` bytes: a deleted file grows for as long as its writer has it open."""
        kept = self._open_whole(state)
        return kept.first(state.size) if kept and kept.size > state.size else kept

    def as_kept(self, state: FileState) -> FileState | None:
        """With all that was appended after the file's deletion. None if the version is not kept."""
        if (kept := self._open_whole(state)) is None:
            return None
        with kept:
            return state if kept.size == state.size else replace(state, size=kept.size)

    def _open_whole(self, state: FileState) -> Content | None:
        if not state.content_id:
            return None
        kept = (
            self.store.open(state.content_id)
            or (self._pack.open(state.content_id) if self._pack else None)
            or self._open_shelved(state)
            or self.store.open(state.content_id)  # it may have been settled just now
        )
        # One that had other names may have been rewritten through them.
        if kept and (kept.size < state.size or (kept.size > state.size and state.links > 1)):
            kept.close()
            return None
        return kept

    def _open_shelved(self, state: FileState) -> FileSlice | None:
        for shelf in self._shelves:
            try:
                fd = self._open_ours(f"{shelf}/{state.content_id}")
            except FileNotFoundError:
                continue
            status = os.fstat(fd)
            # One that has another name can have been written through that.
            is_untouched = (status.st_size, mtime_of(status)) == (state.size, state.mtime)
            if is_untouched or (status.st_nlink == 1 and status.st_size >= state.size):
                return FileSlice(fd, status.st_size)
            os.close(fd)
        return None

    def _open_ours(self, path: str) -> int:
        """One saved by a link has the mode that it had in the project, which may keep us out."""
        try:
            return os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self._session.fileno())
        except PermissionError:
            return self._session.open(path)

    def kept_names(self) -> set[str]:
        """Of all but the pack. To ask for thousands of versions that are not kept takes far longer."""
        folders = ("contents", *self._shelves)
        return {name.removesuffix(LISTED) for folder in folders for name in self._session.names(folder)}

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


def open_unchanged(tree: FileTree, path: str, state: FileState) -> FileSlice | None:
    try:
        fd, status = tree.open_with_status(path)
    except OSError:
        return None
    if (tree.inode(status), status.st_size, mtime_of(status)) == (state.inode, state.size, state.mtime):
        return FileSlice(fd, state.size)
    os.close(fd)
    return None
