"""Git's pack format: finding an object in an index, an entry's header, and deltas. No I/O of its own."""

import bisect
from collections.abc import Callable
from typing import NamedTuple

from sandbox.core.git.errors import GitFormatError

LARGEST_OBJECT = 1 << 24
OFS_DELTA, REF_DELTA = 6, 7
TYPES = {1: b"commit", 2: b"tree", 3: b"blob", 4: b"tag"}

_INDEX_MAGIC = b"\xfftOc\0\0\0\2"
_IDS_AT = len(_INDEX_MAGIC) + 256 * 4

ReadAt = Callable[[int, int], bytes]  # a size and an offset, as for pread(2)


class PackEntry(NamedTuple):
    type: int
    header_size: int
    distance: int  # back to its base, for OFS_DELTA


def count_of(index: ReadAt) -> int:
    head = index(_IDS_AT, 0)
    if len(head) < _IDS_AT or not head.startswith(_INDEX_MAGIC):
        raise GitFormatError("not a pack index of version 2")
    return int.from_bytes(head[-4:])


def position_of(index: ReadAt, object_id: bytes) -> int | None:
    count, size = count_of(index), len(object_id)
    if not index(1, _IDS_AT + count * size - 1):
        raise GitFormatError("a pack index is cut short")

    def id_at(position: int) -> bytes:
        return index(size, _IDS_AT + position * size)

    position = bisect.bisect_left(range(count), object_id, key=id_at)
    return position if position < count and id_at(position) == object_id else None


def ids_in(index: ReadAt, id_size: int) -> bytes:
    """One after the other."""
    return index(count_of(index) * id_size, _IDS_AT)


def offset_of(index: ReadAt, object_id: bytes) -> int | None:
    if (position := position_of(index, object_id)) is None:
        return None
    count = count_of(index)
    offsets = _IDS_AT + count * (len(object_id) + 4)
    offset = int.from_bytes(index(4, offsets + 4 * position))
    if offset >> 31:
        offset = int.from_bytes(index(8, offsets + 4 * count + 8 * (offset & 0x7FFFFFFF)))
    return offset & (1 << 62) - 1


def entry_of(head: bytes) -> PackEntry:
    """`head` is the first bytes of an entry, 32 at most."""
    try:
        at, distance = 1, 0
        while head[at - 1] & 0x80:
            at += 1
        if (kind := head[0] >> 4 & 7) == OFS_DELTA:
            distance = head[at] & 0x7F
            while head[(at := at + 1) - 1] & 0x80:
                distance = (distance + 1) << 7 | head[at] & 0x7F
    except IndexError:
        raise GitFormatError("a pack entry is cut short") from None
    return PackEntry(kind, at, distance)


def patched(base: bytes, delta: bytes) -> bytes:
    result, at = bytearray(), 0
    try:
        for _ in ("the base's size", "the result's size"):  # the object's hash vouches for both
            while delta[(at := at + 1) - 1] & 0x80:
                pass
        while at < len(delta):
            code, at = delta[at], at + 1
            if code & 0x80:
                fields = 0
                for bit in range(7):
                    if code >> bit & 1:
                        fields, at = fields | delta[at] << 8 * bit, at + 1
                start = fields & 0xFFFFFFFF
                result += base[start : start + (fields >> 32 or 0x10000)]
            else:
                result += delta[at : (at := at + code)]
            if len(result) > LARGEST_OBJECT:
                raise GitFormatError("an object is too large")
    except IndexError:
        raise GitFormatError("a delta is cut short") from None
    return bytes(result)
