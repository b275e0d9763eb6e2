"""Looks paths up in git's index file (versions 2 to 4), so that git itself never runs on the host."""

import hashlib
import struct
from collections.abc import Iterator

_STAT_SIZE, _MODE_AT = 40, 24


def entries(index: bytes, hash_size: int = 20) -> Iterator[tuple[bytes, bytes]]:
    """Each path with what is staged: its mode (4 bytes), blob id and flags. A damaged index ends early."""
    try:
        magic, version, count = struct.unpack_from(">4sII", index)
        position, path = 12, b""
        for _ in range(count if magic == b"DIRC" else 0):
            start, position = position, position + _STAT_SIZE + hash_size
            position += 4 if index[position] & 0x40 else 2
            staged = index[start + _MODE_AT : start + _MODE_AT + 4] + index[start + _STAT_SIZE : position]
            kept = b""
            if version == 4:
                dropped = index[position] & 0x7F
                while index[position] & 0x80 and dropped < len(path):
                    position += 1
                    dropped = (dropped + 1) << 7 | index[position] & 0x7F
                kept, position = path[: len(path) - dropped], position + 1
            end = index.index(b"\0", position)
            path = kept + index[position:end]
            position = end + 1 if version == 4 else start + (end - start + 8) // 8 * 8
            yield path, staged
    except (struct.error, IndexError, ValueError):
        return


def blob_of(index: bytes, path: bytes, hash_size: int = 20) -> bytes | None:
    if index[4:8] == b"\0\0\0\4":
        return next(
            (staged[4 : 4 + hash_size] for name, staged in entries(index, hash_size) if name == path), None
        )
    # Earlier versions spell each path out after its length, so a search replaces a pass over them all.
    for extra in (b"", b"\x40\0", b"\x20\0"):
        for flags in (0x4000,) if extra else (0, 0x8000):
            at = index.find(struct.pack(">H", flags | min(len(path), 0xFFF)) + extra + path + b"\0")
            if at >= 0:
                return index[at - hash_size : at]
    return None


def is_blob(content: bytes, blob: bytes) -> bool:
    digest = hashlib.sha1 if len(blob) == 20 else hashlib.sha256
    return digest(b"blob %d\0" % len(content) + content).digest() == blob
