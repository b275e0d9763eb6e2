"""A session's net effect on the project: for each path, its state before and after."""

import json
import os
from collections.abc import Iterable, Iterator
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import astuple

from sandbox.changes.versions.state import ContentId, FileState, from_stored, is_file, to_stored
from sandbox.core.errors import SandboxError
from sandbox.core.ipc.codec import to_json
from sandbox.record.rows import Change, OverwrittenEdit
from sandbox.record.sessions import SessionFolder

VERSION = 2

# Who changed a path: the session alone, the session and someone else, or nobody we know.
ChangeOwner = Literal["session", "both", "unknown"]

_ENTRIES_A_LINE = 500
_SHORT_ROW = 12  # fields, without `overwrote` and `theirs`


class LedgerEntry(Struct, eq=False, gc=False):
    """The closing step fills it in by stages. The fields are in the order of a stored row."""

    path: str
    before: FileState | None
    after: FileState | None
    same_bytes: bool = False  # of the same type, and equal but perhaps for the mode
    owner: ChangeOwner = "session"
    process: int | None = None
    unsaved: str | None = None
    ignored: bool = False
    origin: str | None = None  # the two ends of a rename point at each other
    moved_to: str | None = None
    added: int | None = None
    removed: int | None = None
    overwrote: bool = False  # an edit that someone else made during the session
    theirs: FileState | None = None  # their version of a file that the session then took away
    previous: ContentId | None = None  # the last version between the two; not stored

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
    return "/objects/" not in path and git_folder_of(path) is not None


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
    with open(location(folder) + ".tmp", "wb") as file:
        file.write(to_json({"version": VERSION}) + b"\n")
        for batch in batches:
            for start in range(0, len(batch), _ENTRIES_A_LINE):
                file.write(to_json(list(map(_row, batch[start : start + _ENTRIES_A_LINE]))) + b"\n")
            file.write(b"\n")
            yield batch
    os.rename(location(folder) + ".tmp", location(folder))


def read_batches(folder: SessionFolder) -> Iterator[list[LedgerEntry]]:
    try:
        with open(location(folder), "rb") as file:
            if json.loads(file.readline())["version"] > VERSION:
                raise SandboxError(f"{file.name} was written by a newer sandbox; upgrade to read it")
            batch: list[LedgerEntry] = []
            for line in file:
                if line == b"\n":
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


def _row(entry: LedgerEntry) -> tuple[Any, ...]:
    row = (entry.path, to_stored(entry.before), to_stored(entry.after), *astuple(entry)[3:_SHORT_ROW])
    return (*row, entry.overwrote, to_stored(entry.theirs)) if entry.overwrote or entry.theirs else row


def _entry(row: list[Any]) -> LedgerEntry:
    if len(row) < _SHORT_ROW:
        raise ValueError("an entry is cut short")
    entry = LedgerEntry(row[0], from_stored(row[1]), from_stored(row[2]), *row[3:_SHORT_ROW])
    if rest := row[_SHORT_ROW:]:
        overwrote, theirs = rest
        entry.overwrote, entry.theirs = overwrote, from_stored(theirs)
    return entry


def _has_same_rights(one: FileState, other: FileState) -> bool:
    return one.mode == other.mode and one.attributes == other.attributes


def _is_executable(state: FileState | None) -> bool:
    return state is not None and state.mode & 0o111 != 0 and is_file(state)
