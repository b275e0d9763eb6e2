"""The timeline as the observer writes it: two files of records that are only ever appended."""

import os
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import DecodeError, Struct, msgpack

from sandbox.changes.versions.state import ContentId, FileState
from sandbox.core.errors import SandboxError
from sandbox.core.ipc.events import CheckpointKind

HEADER = b"sandbox journal 2\n"
FIRST_HEADER = b"sandbox journal 1\n"

# In a session's folder. The tail holds the steps that were still open when a session was interrupted.
STEPS, CHECKPOINTS, TAIL = "journal", "checkpoints", "journal-tail"

_MOST_WAITING = 1000

# `outside`: someone else changed the path after the session did, and the step ends in their state.
# `shared`: someone else may have had a part in it.
Author = Literal["session", "outside", "shared", "restore"]


class Opened(Struct, tag=1, array_like=True, gc=False):
    """Written before a call may change the path. Its `Step` follows, unless the observer is killed."""

    path: bytes
    before: FileState | None
    process: int | None


class Step(Struct, tag=2, array_like=True, gc=False):
    path: bytes  # relative to the project
    before: FileState | None
    after: FileState | None
    process: int | None = None  # the observer's number for the last exec that had a part in it
    author: Author = "session"
    wrote: bool = False  # `after` holds new bytes, and was not just moved here
    several: bool = False  # processes had a part in it
    moved: bool = False  # what it held went to another path
    final: bool = False  # `after` was looked at once the session had ended


class Saved(Struct, tag=3, array_like=True, gc=False):
    content_id: ContentId
    taken: int  # from the budget
    failure: str = ""  # for the user to read


class Marked(Struct, tag=4, array_like=True, gc=False):
    """A checkpoint. The steps from `offset` on belong to it."""

    time: float
    kind: CheckpointKind
    label: bytes
    offset: int


class Relabelled(Struct, tag=5, array_like=True, gc=False):
    number: int
    label: bytes


StepRecord = Opened | Step | Saved
CheckpointRecord = Marked | Relabelled


def is_first_format(session: str) -> bool:
    try:
        with open(f"{session}/{STEPS}", "rb") as file:
            return file.read(len(FIRST_HEADER)) == FIRST_HEADER
    except FileNotFoundError:
        return False


class JournalWriter:
    """After the header come frames: four bytes of length, then a list of records in MessagePack."""

    def __init__(self, path: str) -> None:
        self.offset = len(HEADER)  # of the next frame
        self._path = path
        self._fd = -1
        self._waiting: list[Struct] = []

    def add(self, record: Struct) -> None:
        self._waiting.append(record)
        if len(self._waiting) >= _MOST_WAITING:
            self.flush()

    def flush(self) -> None:
        if not self._waiting:
            return
        frame = msgpack.encode(self._waiting)
        self._waiting.clear()
        data = len(frame).to_bytes(4, "little") + frame
        self.offset += len(data)
        if self._fd < 0:
            self._fd = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            data = data if os.fstat(self._fd).st_size else HEADER + data
        while data:
            data = data[os.write(self._fd, data) :]

    def close(self) -> None:
        self.flush()
        if self._fd >= 0:
            os.close(self._fd)


def frames(
    path: str, schema: Any, offset: int = 0, end: int | None = None
) -> Iterator[tuple[int, list[Any]]]:
    """Each after its offset. One that was cut short is left out: its call never went on."""
    if not os.path.exists(path):
        return
    decode = msgpack.Decoder(list[schema]).decode
    with open(path, "rb") as file:
        header, size = file.read(len(HEADER)), os.fstat(file.fileno()).st_size
        if header == FIRST_HEADER:
            return
        if not HEADER.startswith(header):
            raise SandboxError(f"{path} is damaged, or was written by a newer sandbox")
        end = size if end is None else min(end, size)
        file.seek(offset := max(offset, len(HEADER)))
        # Zeros are what a power cut leaves at the end.
        while (length := int.from_bytes(file.read(4), "little")) and offset + 4 + length <= end:
            try:
                yield offset, decode(file.read(length))
            except DecodeError as error:
                raise SandboxError(f"{path} is damaged: {error}") from None
            offset += 4 + length
