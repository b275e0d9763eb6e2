"""Version 1 of the journal: what each name held at its first touch."""

import os
import struct
from collections.abc import Iterator
from enum import StrEnum

from msgspec import Struct

from sandbox.changes.timeline.journal import FIRST_HEADER
from sandbox.changes.versions.state import ContentId, FileState, from_stored
from sandbox.core.errors import SandboxError

# A tag, the numbers of a state, and the lengths of the name and the text that follow.
_RECORD = struct.Struct("<cIQqQIIIII")
_FIRST_TOUCH, _FOLDER_EMPTIED = b"F", b"E"


class SaveResult(StrEnum):
    """The values are the records' tags."""

    LINKED = "L"
    COPIED = "C"
    FAILED = "X"


class FirstTouch(Struct, gc=False):
    path: bytes  # as it was called when the session began
    state: FileState | None  # None if nothing was there


class SaveAttempt(Struct, gc=False, array_like=True):
    result: SaveResult
    content_id: ContentId
    state: FileState  # the file's at that moment
    reason: str = ""  # why it failed, for the user to read


class FolderEmptied(Struct, gc=False):
    """Each name that the folder held at the start has had its first touch."""

    state: FileState


JournalRecord = FirstTouch | SaveAttempt | FolderEmptied

_SAVE_RESULTS = {result.encode(): result for result in SaveResult}


def read(path: str) -> Iterator[JournalRecord]:
    """A last record that was cut short is left out: its call never went on."""
    if not os.path.exists(path):
        return
    with open(path, "rb") as file:
        if not FIRST_HEADER.startswith(file.readline(len(FIRST_HEADER))):
            raise SandboxError(f"{path} is damaged, or was written by a newer sandbox")
        while len(head := file.read(_RECORD.size)) == _RECORD.size:
            tag, mode, size, mtime, inode, links, uid, gid, name_size, text_size = _RECORD.unpack(head)
            name, text = file.read(name_size), file.read(text_size)
            if len(name) + len(text) < name_size + text_size:
                return
            if tag == _FIRST_TOUCH:
                stored = (mode, size, mtime, inode, links, uid, gid, os.fsdecode(text))
                yield FirstTouch(name, from_stored(stored) if mode else None)
                continue
            state = FileState(mode, size, mtime, inode, links, uid, gid)
            if result := _SAVE_RESULTS.get(tag):
                reason = text.decode(errors="replace")
                yield SaveAttempt(result, ContentId(name.decode(errors="replace")), state, reason)
            elif tag == _FOLDER_EMPTIED:
                yield FolderEmptied(state)
            elif any(head):  # zeros are what a power cut leaves at the end
                raise SandboxError(f"{path} is damaged: it holds a record of no known type")
