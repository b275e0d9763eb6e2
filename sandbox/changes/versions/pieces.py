"""A version that is stored in pieces: a list of extents, each a range of a blob. What lies between is a hole.

A log of 1 GB has a thousand extents, and its next version has all but the last in common with it. So the list
is cut into pages, which are blobs too, and only its end is written anew for each version.
"""

import errno
import os
from bisect import bisect_right
from collections.abc import Callable, Iterator
from typing import Annotated, Self

from msgspec import DecodeError, Meta, Struct, msgpack

from sandbox.changes.versions.file_slice import CHUNK, Content, add_hole, copy_range
from sandbox.core.errors import SandboxError

_FORMAT = b"sandbox pieces "
_HEADER = _FORMAT + b"1\n"
_EXTENTS_A_PAGE = 40  # which then fits a block of the disk

_Digest = Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
_Count = Annotated[int, Meta(ge=0)]


class Extent(Struct, array_like=True, frozen=True, gc=False):
    start: _Count  # in the version
    size: _Count
    piece: _Digest
    offset: _Count  # in the piece

    @property
    def end(self) -> int:
        return self.start + self.size


class _PieceList(Struct, array_like=True):
    size: _Count
    pages: list[_Digest]
    rest: list[Extent]


def encode(size: int, extents: list[Extent], add_piece: Callable[[bytes], str]) -> bytes:
    paged = len(extents) - len(extents) % _EXTENTS_A_PAGE
    pages = [extents[start : start + _EXTENTS_A_PAGE] for start in range(0, paged, _EXTENTS_A_PAGE)]
    digests = [add_piece(msgpack.encode(page)) for page in pages]
    return _HEADER + msgpack.encode(_PieceList(size, digests, extents[paged:]))


class PiecedContent:
    """It holds no descriptor."""

    def __init__(self, folder: str, size: int, extents: list[Extent]) -> None:
        self._folder, self.size, self._extents = folder, size, extents
        self._ends = [extent.end for extent in extents]

    @classmethod
    def load(cls, path: str, folder: str) -> Self | None:
        """None unless the list and all its pieces are there. `folder` has the pieces."""
        try:
            data = _read(path)
            if not data.startswith(_HEADER):
                if data.startswith(_FORMAT) and b"\n" in data:
                    raise SandboxError(f"{path} was written by a newer sandbox; upgrade to read it")
                return None
            listed = msgpack.decode(data[len(_HEADER) :], type=_PieceList)
            pages = (msgpack.decode(_read(f"{folder}/{page}"), type=list[Extent]) for page in listed.pages)
            extents = [*(extent for page in pages for extent in page), *listed.rest]
            if any(os.stat(f"{folder}/{each.piece}").st_size < each.offset + each.size for each in extents):
                return None
        except (FileNotFoundError, DecodeError):
            return None
        return cls(folder, listed.size, extents)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def close(self) -> None:
        pass

    @property
    def data_size(self) -> int:
        return sum(extent.size for extent in self._extents)

    def first(self, size: int) -> Self:
        return type(self)(self._folder, size, list(self.between(0, size)))

    def between(self, start: int, end: int) -> Iterator[Extent]:
        """The extents in that range, cut to fit."""
        for index in range(bisect_right(self._ends, start), len(self._extents)):
            extent = self._extents[index]
            if extent.start >= end:
                return
            low, high = max(start, extent.start), min(end, extent.end)
            yield Extent(low, high - low, extent.piece, extent.offset + low - extent.start)

    def bytes_of(self, extent: Extent) -> bytes:
        with open(f"{self._folder}/{extent.piece}", "rb", buffering=0) as piece:
            data = os.pread(piece.fileno(), extent.size, extent.offset)
        if len(data) < extent.size:
            raise OSError(errno.ENODATA, "the saved content was cut short")
        return data

    def chunks(self) -> Iterator[bytes]:
        for start in range(0, self.size, CHUNK):
            parts, done, end = [], start, min(start + CHUNK, self.size)
            for extent in self.between(start, end):
                parts += [bytes(extent.start - done), self.bytes_of(extent)]
                done = extent.end
            yield b"".join(filter(None, [*parts, bytes(end - done)]))

    def read(self) -> bytes:
        return b"".join(self.chunks())

    def equals(self, other: Content) -> bool:
        if self.size != other.size:
            return False
        if isinstance(other, PiecedContent) and self._extents == other._extents:
            return True
        return all(map(bytes.__eq__, self.chunks(), other.chunks()))

    def copy_to(self, target: int) -> int:
        done = 0
        for extent in self._extents:
            add_hole(target, extent.start - done)
            with open(f"{self._folder}/{extent.piece}", "rb", buffering=0) as piece:
                done = extent.start + copy_range(piece.fileno(), extent.offset, extent.size, target)
            if done < extent.end:
                return done
        add_hole(target, self.size - done)
        return self.size


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()
