"""Git's index file, in versions 2 to 4, with SHA-1 or SHA-256."""

import itertools
import os
import struct
from collections.abc import Iterator

from sandbox.core.git.errors import GitFormatError, check_size

PATH = ".git/index"
SIZE_LIMIT = 1 << 29
_PATHS_LIMIT = 1 << 29  # bytes in all: in version 4, each path may repeat all of the one before it
_PATHS_PER_BYTE = 16  # of the file, which allows paths of 1,000 bytes on average
_LONGEST_PATH = 1 << 16

_SHA1, _SHA256 = 20, 32
_HEADER = struct.Struct(">4sII")
_STAMP = struct.Struct(">4I20xI")
_STAT_SIZE, _MODE_AT = 40, 24
_CE_VALID, _CE_EXTENDED, _CE_NAMEMASK = 0x8000, 0x4000, 0xFFF


def entries(index: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each path with what is staged: its mode (4 bytes), blob id and flags. No bytes list nothing."""
    return _entries(index, hash_size(index))


class StatCache:
    """The blob that git found in each file, with the file's ctime, mtime and size at that time."""

    def __init__(self, written_ns: int) -> None:
        """`written_ns` is the index's own mtime."""
        self._written_ns = written_ns
        self._entries: dict[bytes, tuple[tuple[int, int, int], bytes]] = {}

    def add(self, index: bytes) -> None:
        size, found = hash_size(index), {}
        for path, entry in _entries(index, size, with_stat=True):
            ctime, ctime_ns, mtime, mtime_ns, length = _STAMP.unpack_from(entry)
            stamp = ctime * 10**9 + ctime_ns, mtime * 10**9 + mtime_ns, length
            found[path] = stamp, entry[_STAT_SIZE : _STAT_SIZE + size]
        self._entries |= found

    def __contains__(self, path: bytes) -> bool:
        return path in self._entries

    def blob_if_unchanged(self, path: bytes, status: os.stat_result) -> bytes | None:
        if status.st_mtime_ns >= self._written_ns:
            return None  # a write in the same tick as the index's own would not show in the stamp
        stamp, blob = self._entries.get(path, (None, None))
        return blob if stamp == (status.st_ctime_ns, status.st_mtime_ns, status.st_size) else None


def hash_size(index: bytes) -> int:
    """The file does not name its hash, but only with the right one are paths as long as their flags say."""
    try:
        list(itertools.islice(_entries(index, _SHA1), 3))
    except GitFormatError:
        list(itertools.islice(_entries(index, _SHA256), 3))
        return _SHA256
    return _SHA1


def _entries(index: bytes, id_size: int, with_stat: bool = False) -> Iterator[tuple[bytes, bytes]]:
    if not index:
        return
    check_size(index, SIZE_LIMIT)
    try:
        magic, version, count = _HEADER.unpack_from(index)
        if magic != b"DIRC" or version not in (2, 3, 4):
            raise GitFormatError("not an index of version 2, 3 or 4")
        position, path = _HEADER.size, b""
        room = min(_PATHS_PER_BYTE * len(index) + (1 << 20), _PATHS_LIMIT)
        for _ in range(count):
            start, position = position, position + _STAT_SIZE + id_size
            flags = index[position] << 8 | index[position + 1]
            position += 4 if flags & _CE_EXTENDED else 2
            first, last = (0, _STAT_SIZE) if with_stat else (_MODE_AT, _MODE_AT + 4)
            staged = index[start + first : start + last] + index[start + _STAT_SIZE : position]
            kept = b""
            if version == 4:
                dropped = index[position] & 0x7F
                while index[position] & 0x80 and dropped <= len(path):
                    position += 1
                    dropped = (dropped + 1) << 7 | index[position] & 0x7F
                if dropped > len(path):
                    raise GitFormatError("an entry drops more than the path before it has")
                kept, position = path[: len(path) - dropped], position + 1
            end = index.find(b"\0", position)
            path = kept + index[position:end]
            if end < 0 or flags & _CE_NAMEMASK != min(len(path), _CE_NAMEMASK):
                raise GitFormatError("a path is not as long as its entry says")
            if len(path) > _LONGEST_PATH or (room := room - len(path)) < 0:
                raise GitFormatError("too many paths, or too long ones")
            position = end + 1 if version == 4 else start + (end - start + 8) // 8 * 8
            if any(index[end:position]):
                raise GitFormatError("an entry's padding is not empty")
            yield path, staged
    except (struct.error, IndexError):
        raise GitFormatError("it is cut short") from None


def _spells_paths_whole(index: bytes) -> bool:
    """Then a search for a path replaces a pass over them all."""
    return index[4:8] != b"\0\0\0\4"


def blob_of(index: bytes, path: bytes) -> bytes | None:
    size = hash_size(index)
    if not _spells_paths_whole(index):
        return next((staged[4 : 4 + size] for name, staged in _entries(index, size) if name == path), None)
    for extra in (b"", b"\x40\0", b"\x20\0"):
        for flags in (_CE_EXTENDED,) if extra else (0, _CE_VALID):
            spelled = struct.pack(">H", flags | min(len(path), _CE_NAMEMASK)) + extra + path + b"\0"
            if (at := index.find(spelled, _HEADER.size + _STAT_SIZE + size)) >= 0:
                return index[at - size : at]
    return None


def paths_in(index: bytes, folder: bytes) -> Iterator[bytes]:
    size, start = hash_size(index), folder + b"/"
    if start in index or not _spells_paths_whole(index):
        yield from (path for path, _ in _entries(index, size) if path.startswith(start))


def lists_the_same(one: bytes | None, other: bytes | None) -> bool:
    """`git status` rewrites the file with nothing new but times.

    Nothing is known of an index that is damaged, or that lists nothing: it may be split into another file.
    """
    if not one or not other or one == other:
        return bool(one and other)
    try:
        pairs = itertools.zip_longest(entries(one), entries(other))
        return any(entries(one)) and all(first == second for first, second in pairs)
    except GitFormatError:
        return False


def is_blob(content: bytes, blob: bytes) -> bool:
    import hashlib  # slow to load, and few launches come here

    digest = hashlib.sha1 if len(blob) == _SHA1 else hashlib.sha256
    return digest(b"blob %d\0" % len(content) + content).digest() == blob
