"""Cuts a file into pieces, and stores those that are new.

A piece is the data of one MiB of the file, so equal files, and the equal parts of a file's versions, come to
the same pieces. Where a MiB begins with what the earlier version had there, only the rest becomes a piece:
an append costs what was appended. Every byte is compared, since neither size nor time proves an append.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby, takewhile
from typing import Self

from sandbox.changes.versions.blobs import READ_ONLY, SharedBlobs, digest_of, holds, write_all
from sandbox.changes.versions.file_slice import CHUNK, TEMPORARY, FileSlice, copy_range
from sandbox.changes.versions.pieces import Extent, PiecedContent
from sandbox.core.linux import locks

# Past this many extents in one MiB, the small ones at its end are stored again as one.
_MOST_EXTENTS, _SMALL_EXTENT = 64, 64 << 10


class NoRoomError(Exception):
    """The version does not fit the room that it was given."""


class PieceBatch:
    """The pieces of one version. They have temporary names until `commit`, so a failure leaves none."""

    def __init__(self, folder: str, blobs: SharedBlobs, room: int) -> None:
        self._folder, self._blobs, self._room = folder, blobs, room
        self._suffix = f".{os.urandom(4).hex()}{TEMPORARY}"
        self._waiting: set[str] = set()
        self.taken = 0

    def __enter__(self) -> Self:
        os.makedirs(self._folder, 0o700, exist_ok=True)
        self._lock = locks.hold_folder(self._folder, alone=False)  # keeps `remove_litter` away
        return self

    def __exit__(self, *_: object) -> None:
        for digest in self._waiting:
            with suppress(OSError):
                os.unlink(f"{self._folder}/{digest}{self._suffix}")
        os.close(self._lock)

    def add(self, data: bytes, origin: FileSlice | None = None) -> str:
        """Returns the piece's name. `origin` is where the bytes were read, if in one place."""
        digest = digest_of(data)
        path = f"{self._folder}/{digest}"
        if holds(path + self._suffix if digest in self._waiting else path, data):
            return digest
        self._waiting.add(digest)
        if not self._blobs.link(digest, data, path + self._suffix):
            self.taken += len(data)
            if self.taken > self._room:
                raise NoRoomError
            _write_piece(path + self._suffix, data, origin)
        return digest

    def commit(self) -> None:
        for digest in list(self._waiting):
            path = f"{self._folder}/{digest}"
            os.rename(path + self._suffix, path)
            with suppress(FileNotFoundError):
                os.unlink(path + self._suffix)  # a rename onto another link of the same file does nothing
            self._waiting.remove(digest)
            self._blobs.publish(digest, path)


def cut(source: FileSlice, earlier: PiecedContent | None, batch: PieceBatch) -> tuple[int, list[Extent]]:
    """The size, which is short if the file has shrunk, and the extents."""
    size, extents = source.size, list[Extent]()
    for ranges in _ranges_by_chunk(source):
        new: list[tuple[int, bytes]] = []
        for start, end in ranges:
            data = os.pread(source.fd, end - start, source.offset + start)
            kept = _common_start(earlier, start, data) if earlier else []
            extents += kept
            if (rest := kept[-1].end if kept else start) < start + len(data):
                new.append((rest, data[rest - start :]))
            if start + len(data) < end:
                size = start + len(data)
                break
        if new:
            origin = (
                FileSlice(source.fd, CHUNK, source.offset + new[0][0]) if len(new[0][1]) == CHUNK else None
            )
            piece, offset = batch.add(b"".join(data for _, data in new), origin), 0
            for start, data in new:
                extents.append(Extent(start, len(data), piece, offset))
                offset += len(data)
        if size < source.size:
            break
    return size, sorted(extents, key=lambda extent: extent.start)


def first_piece(source: FileSlice) -> bytes:
    ranges = next(_ranges_by_chunk(source), [])
    return b"".join(os.pread(source.fd, end - start, source.offset + start) for start, end in ranges)


def _ranges_by_chunk(source: FileSlice) -> Iterator[list[tuple[int, int]]]:
    ranges = (
        (max(start, chunk), min(end, chunk + CHUNK))
        for start, end in source.data_ranges()
        for chunk in range(start - start % CHUNK, end, CHUNK)
    )
    return (list(group) for _, group in groupby(ranges, lambda pair: pair[0] // CHUNK))


def _common_start(earlier: PiecedContent, start: int, data: bytes) -> list[Extent]:
    """The earlier version's extents with which `data` begins."""
    kept, done = [], start
    for extent in earlier.between(start, start + len(data)):
        if extent.start != done or not data.startswith(earlier.bytes_of(extent), done - start):
            break
        kept.append(extent)
        done = extent.end
    if len(kept) >= _MOST_EXTENTS and done < start + len(data):
        return list(takewhile(lambda extent: extent.size >= _SMALL_EXTENT, kept))
    return kept


def _write_piece(path: str, data: bytes, origin: FileSlice | None) -> None:
    fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, READ_ONLY)
    try:
        # A copy can be a reflink, but the file may have been written since it was read.
        if origin and copy_range(origin.fd, origin.offset, origin.size, fd):
            if os.pread(fd, len(data), 0) == data:
                return
            os.lseek(fd, 0, os.SEEK_SET)
        write_all(fd, data)
    finally:
        os.close(fd)
