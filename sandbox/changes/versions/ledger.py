"""A session's net effect on the project: for each path, its state before and after."""

import json
import os
from collections.abc import Iterable, Iterator
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import Any, Literal

from sandbox.changes.versions.state import ContentId, FileState, from_stored, is_file, to_stored
from sandbox.core.errors import SandboxError
from sandbox.record.rows import Change, OverwrittenEdit
from sandbox.record.sessions import SessionFolder

VERSION = 2

# Who changed a path: the session alone, the session and someone else, or nobody we know.
ChangeOwner = Literal["session", "both", "unknown"]

_ENTRIES_A_LINE = 500
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class LedgerEntry:
    """Mutable, because the closing step fills it in by stages."""

    __slots__ = (
        *("path", "before", "after", "same_bytes", "owner", "process"),
        *("unsaved", "ignored", "origin", "moved_to", "added", "removed", "overwrote", "theirs", "previous"),
    )

    def __init__(self, path: str, before: FileState | None, after: FileState | None) -> None:
        self.path = path
        self.before = before
        self.after = after
        self.same_bytes = False  # of the same type, and equal but perhaps for the mode
        self.owner: ChangeOwner = "session"
        self.process: int | None = None
        self.unsaved: str | None = None
        self.ignored = False
        self.origin: str | None = None  # the two ends of a rename point at each other
        self.moved_to: str | None = None
        self.added: int | None = None
        self.removed: int | None = None
        self.overwrote = False  # an edit that someone else made during the session
        self.theirs: FileState | None = None  # their version of a file that the session then took away
        self.previous: ContentId | None = None  # the last version between the two; not stored

    @property
    def changed(self) -> bool:
        """An unchanged path is listed if it is a hard link, was written again, or has a copy in a stage."""
        return not (
            self.same_bytes and self.before and self.after and _has_same_rights(self.before, self.after)
        )

    def change(self, origin: "LedgerEntry | None" = None) -> Change:
        before, after = origin.before if origin else self.before, self.after
        state = after or before
        assert state
        kind: Literal["created", "modified", "deleted", "renamed", "mode"]
        if self.origin:
            kind = "renamed"
        elif before and after:
            kind = "mode" if self.same_bytes else "modified"
        else:
            kind = "created" if after else "deleted"
        return Change(
            self.path,
            kind,
            type_of(state),
            self.process,
            self.origin,
            _is_executable(after) and not _is_executable(before),
            self.added,
            self.removed,
            self.ignored,
            self.unsaved,
        )


def type_of(state: FileState) -> Literal["file", "folder", "link", "other"]:
    mode = state.mode
    return "file" if S_ISREG(mode) else "folder" if S_ISDIR(mode) else "link" if S_ISLNK(mode) else "other"


def git_folder_of(path: str) -> str | None:
    above, found, _ = f"/{path}/".partition("/.git/")
    return f"{above}/.git"[1:] if found else None


def is_git_index(path: str) -> bool:
    return path.endswith("/index") and git_folder_of(path) is not None


def is_git_metadata(path: str) -> bool:
    """A reference, a log, the index and the like: all in a `.git` folder but its objects."""
    return git_folder_of(path) is not None and "/objects/" not in path


def changes(batch: list[LedgerEntry]) -> Iterator[Change | OverwrittenEdit]:
    origins = {entry.path: entry for entry in batch if entry.moved_to}
    for entry in batch:
        if entry.overwrote:
            yield OverwrittenEdit(entry.path, entry.process)
        if entry.changed and not entry.moved_to:
            yield entry.change(origins.get(entry.origin) if entry.origin else None)


def location(folder: SessionFolder) -> str:
    return f"{folder.path}/ledger"


def write(folder: SessionFolder, batches: Iterable[list[LedgerEntry]]) -> None:
    for _ in writing(folder, batches):
        pass


def writing(folder: SessionFolder, batches: Iterable[list[LedgerEntry]]) -> Iterator[list[LedgerEntry]]:
    """Passes each batch on. The two ends of a rename are in one batch, and an empty line ends it."""
    with open(location(folder) + ".tmp", "w") as file:
        file.write(_encode({"version": VERSION}) + "\n")
        for batch in batches:
            for start in range(0, len(batch), _ENTRIES_A_LINE):
                file.write(_encode([_row(entry) for entry in batch[start : start + _ENTRIES_A_LINE]]) + "\n")
            file.write("\n")
            yield batch
    os.rename(location(folder) + ".tmp", location(folder))


def read_batches(folder: SessionFolder) -> Iterator[list[LedgerEntry]]:
    try:
        with open(location(folder)) as file:
            if json.loads(file.readline())["version"] > VERSION:
                raise SandboxError(f"{file.name} was written by a newer sandbox; upgrade to read it")
            batch: list[LedgerEntry] = []
            for line in file:
                if line == "\n":
                    yield batch
                    batch = []
                else:
                    batch += map(_entry, json.loads(line))
            if batch:
                raise ValueError("its end is cut off")
    except (ValueError, TypeError, KeyError) as error:
        raise SandboxError(f"{location(folder)} is damaged: {error}") from None


def is_empty(folder: SessionFolder) -> bool:
    with open(location(folder), "rb") as file:
        return file.readline().endswith(b"\n") and not file.read(1)


def read(folder: SessionFolder) -> list[LedgerEntry]:
    return [entry for batch in read_batches(folder) for entry in batch]


def _row(e: LedgerEntry) -> tuple[Any, ...]:
    return (
        *(e.path, to_stored(e.before), to_stored(e.after), e.same_bytes, e.owner, e.process),
        *(e.unsaved, e.ignored, e.origin, e.moved_to, e.added, e.removed),
        *((e.overwrote, to_stored(e.theirs)) if e.overwrote or e.theirs else ()),
    )


def _entry(row: list[Any]) -> LedgerEntry:
    path, before, after, *rest = row
    entry = LedgerEntry(path, from_stored(before), from_stored(after))
    for name, value in zip(LedgerEntry.__slots__[3:12], rest[:9], strict=True):
        setattr(entry, name, value)
    if len(rest) > 9:
        entry.overwrote, entry.theirs = rest[9], from_stored(rest[10])
    return entry


def _has_same_rights(one: FileState, other: FileState) -> bool:
    return one.mode == other.mode and one.attributes == other.attributes


def _is_executable(state: FileState | None) -> bool:
    return state is not None and is_file(state) and bool(state.mode & 0o111)
