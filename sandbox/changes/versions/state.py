"""What a path holds at one moment, and the names by which a file's bytes are found again."""

import os
from collections.abc import Sequence
from stat import S_IFMT, S_IFREG, S_ISDIR, S_ISLNK, S_ISREG
from typing import Any, Literal, NewType

from msgspec import Struct
from msgspec.structs import replace

# Names one version of a file's bytes within a session, and the file in which we keep them, if we do.
# Hard links share it. It is only compared and looked up: its letter merely keeps the series apart.
ContentId = NewType("ContentId", str)

NO_CONTENT = ContentId("")

# One ref's value; a text that joins two sets of edits; a list of git's without the session's entries.
Composition = Literal["value", "text", "list"]
_COMPOSED: dict[Composition, str] = {"value": "n", "text": "g", "list": "j"}

_LATEST = 2**63 - 1


def original_id(number: int) -> ContentId:
    """What a file held before the session."""
    return ContentId(f"o{number}")


def carried_id(inode: int) -> ContentId:
    """The same, for a file that only went along with a moved folder, or lies under a stage."""
    return ContentId(f"m{inode}")


def result_id(inode: int) -> ContentId:
    """What the session left."""
    return ContentId(f"a{inode}")


def found_id(state: "FileState") -> ContentId:
    """What we came upon with no step that names it."""
    return ContentId(f"f{state.inode}-{state.size}-{state.mtime}")


def displaced_id(token: str, inode: int) -> ContentId:
    """What someone wrote since, and a restore is about to replace."""
    return ContentId(f"c{token}-{inode}")


def composed_id(digest: str, kind: Composition) -> ContentId:
    """What a restore has put together."""
    return ContentId(_COMPOSED[kind] + digest)


def is_merge(state: "FileState | None") -> bool:
    """It still holds the edits of the version that it replaced."""
    return state is not None and state.content_id.startswith((_COMPOSED["text"], _COMPOSED["list"]))


def is_merged_text(state: "FileState | None") -> bool:
    return state is not None and state.content_id.startswith(_COMPOSED["text"])


def is_shared_list(state: "FileState | None") -> bool:
    return state is not None and state.content_id.startswith(_COMPOSED["list"])


def qualified_id(name: ContentId, session: str) -> ContentId:
    """For a restore of several sessions, in which a version of one may be kept by another."""
    return name if "@" in name else ContentId(f"{name}@{session}")


def split_id(name: ContentId) -> tuple[ContentId, str]:
    """The id within its session, and that session; empty for our own."""
    own, _, session = name.partition("@")
    return ContentId(own), session


class FileState(Struct, frozen=True, gc=False, array_like=True):
    mode: int  # with the type
    size: int
    mtime: int  # nanoseconds
    inode: int
    links: int
    uid: int
    gid: int
    content_id: ContentId = NO_CONTENT  # a regular file's, once it has been given one
    target: bytes = b""  # a symbolic link's
    attributes: bytes = b""  # extended attributes and ACLs, packed; `FileTree.state` does not read them

    def holding(self, content_id: ContentId) -> "FileState":
        return replace(self, content_id=content_id)


# Stands for what we are not allowed to look at. No file matches it, so the path counts as changed.
UNREADABLE = FileState(S_IFREG | 0o644, 0, 0, 0, 0, 0, 0)


def mtime_of(status: os.stat_result) -> int:
    """Within the 64 bits that the journal has for it, which end in the year 2262."""
    mtime = status.st_mtime_ns
    return mtime if -_LATEST <= mtime <= _LATEST else _LATEST if mtime > 0 else -_LATEST


def to_stored(state: FileState | None) -> tuple[Any, ...] | None:
    """The numbers, then a link's target or else the content's id, then the attributes if there are any."""
    if state is None:
        return None
    text = os.fsdecode(state.target) if state.target else state.content_id
    fields = state.mode, state.size, state.mtime, state.inode, state.links, state.uid, state.gid, text
    return (*fields, state.attributes.hex()) if state.attributes else fields


def from_stored(fields: Sequence[Any] | None) -> FileState | None:
    if not fields:
        return None
    mode, size, mtime, inode, links, uid, gid, text = fields[:8]
    if S_ISLNK(mode):
        return FileState(mode, size, mtime, inode, links, uid, gid, NO_CONTENT, os.fsencode(text))
    attributes = bytes.fromhex(fields[8]) if len(fields) > 8 else b""
    return FileState(mode, size, mtime, inode, links, uid, gid, text, b"", attributes)


def is_file(state: FileState | None) -> bool:
    return state is not None and S_ISREG(state.mode)


def is_folder(state: FileState | None) -> bool:
    return state is not None and S_ISDIR(state.mode)


def same_type(one: FileState | None, other: FileState | None) -> bool:
    return one is not None and other is not None and S_IFMT(one.mode) == S_IFMT(other.mode)


def same_content(one: FileState, other: FileState) -> bool:
    """Known without reading: files with different ids may still be equal."""
    return one.content_id == other.content_id and one.target == other.target


def same_essence(one: FileState | None, other: FileState | None) -> bool:
    """Known without reading to be alike in all that a restore gives back."""
    if one is None or other is None:
        return one is other
    return one.mode == other.mode and same_content(one, other) and one.attributes == other.attributes


def same_stamp(one: FileState, other: FileState) -> bool:
    """The very same file, and by its size and time not written in between."""
    return (one.inode, one.size, one.mtime) == (other.inode, other.size, other.mtime)
