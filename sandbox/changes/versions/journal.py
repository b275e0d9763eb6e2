"""What the project held before the session touched it: appended while calls are paused, read at the end."""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from sandbox.changes.versions.tree import FileState
from sandbox.core.errors import SandboxError

HEADER = b"sandbox journal 1\n"

_RECORD = struct.Struct("<cIQqQIIIII")
_NOTHING = FileState(0, 0, 0, 0, 0, 0, 0)

FOUND = b"F"  # `name` is a path, as it was called at the start; its state is None if nothing was there
LINKED = b"L"  # `name` is a content, saved by a hard link
COPIED = b"C"  # `name` is a content, saved by a copy
LOST = b"X"  # `name` is a content, and the state's content says why it could not be saved
EMPTIED = b"E"  # the folder with the state's inode holds nothing any more that was not FOUND


class JournalRecord(NamedTuple):
    kind: bytes
    name: bytes
    state: FileState | None


def encode(kind: bytes, name: bytes, state: FileState | None) -> bytes:
    state = state or _NOTHING
    content = os.fsencode(state.content)
    return _RECORD.pack(kind, *state[:-1], len(name), len(content)) + name + content


def read(path: str) -> Iterator[JournalRecord]:
    """A last record that was cut short is left out: its call never went on."""
    if not os.path.exists(path):
        return
    with open(path, "rb") as file:
        if not HEADER.startswith(file.readline(len(HEADER))):
            raise SandboxError(f"{path} is damaged, or was written by a newer sandbox")
        while len(head := file.read(_RECORD.size)) == _RECORD.size:
            kind, *numbers, name_size, content_size = _RECORD.unpack(head)
            name, content = file.read(name_size), file.read(content_size)
            if len(name) + len(content) < name_size + content_size:
                return
            yield JournalRecord(
                kind, name, FileState._make((*numbers, os.fsdecode(content))) if numbers[0] else None
            )
