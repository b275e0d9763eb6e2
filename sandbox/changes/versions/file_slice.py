"""The bytes of one version of a file, wherever they lie."""

import errno
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, Protocol, Self

from sandbox.core.linux.copying import copy_file_range

CHUNK = 1 << 20
TEMPORARY = ".tmp"  # ends the name of a file of ours that is still being written

_SMALLEST_WITH_HOLES = 4097
_NO_RANGE_COPY = (errno.EXDEV, errno.EINVAL, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINTR)


class Content(Protocol):
    """What a reader gets, however the bytes are stored. It must be closed."""

    @property
    def size(self) -> int: ...
    @property
    def data_size(self) -> int: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_: object) -> None: ...
    def close(self) -> None: ...
    def first(self, size: int) -> Self: ...
    def chunks(self) -> Iterator[bytes]: ...
    def read(self) -> bytes: ...
    def equals(self, other: "Content") -> bool: ...
    def copy_to(self, target: int) -> int: ...


class FileSlice(NamedTuple):
    """Owns its descriptor."""

    fd: int
    size: int
    offset: int = 0

    @classmethod
    def whole(cls, fd: int) -> Self:
        return cls(fd, os.fstat(fd).st_size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)

    def close(self) -> None:
        os.close(self.fd)

    def first(self, size: int) -> Self:
        """Takes this one's place: only one of the two is closed."""
        return self._replace(size=size)

    @property
    def data_size(self) -> int:
        """Without its holes: the room that a copy needs."""
        if self.size < _SMALLEST_WITH_HOLES:
            return self.size
        return sum(end - start for start, end in self.data_ranges())

    def data_ranges(self) -> Iterator[tuple[int, int]]:
        """The start and end of each part that is no hole. What the file has lost counts as data."""
        start = 0
        while start < self.size:
            if self.size < _SMALLEST_WITH_HOLES:
                end = self.size
            else:
                start, end = self._next_data(start)
            if start < self.size:
                yield start, min(end, self.size)
            start = end

    def _next_data(self, start: int) -> tuple[int, int]:
        try:
            found = os.lseek(self.fd, self.offset + start, os.SEEK_DATA)
            end = os.lseek(self.fd, found, os.SEEK_HOLE)
        except OSError as error:
            if error.errno == errno.ENXIO:  # only a hole is left
                start = max(start, os.fstat(self.fd).st_size - self.offset)
            return start, self.size
        return found - self.offset, end - self.offset if end > found else self.size

    def chunks(self) -> Iterator[bytes]:
        for start in range(0, self.size, CHUNK):
            yield os.pread(self.fd, min(CHUNK, self.size - start), self.offset + start)

    def read(self) -> bytes:
        return os.pread(self.fd, self.size, self.offset) if self.size <= CHUNK else b"".join(self.chunks())

    def equals(self, other: Content) -> bool:
        return self.size == other.size and all(map(bytes.__eq__, self.chunks(), other.chunks()))

    def copy_to(self, target: int) -> int:
        """To the end of a file, holes as holes. Returns the count of bytes: short if the file has shrunk."""
        done = 0
        for start, end in self.data_ranges():
            add_hole(target, start - done)
            done = start + copy_range(self.fd, self.offset + start, end - start, target)
            if done < end:
                return done
        add_hole(target, self.size - done)
        return self.size

    def save_as(self, name: str, dir_fd: int) -> int:
        """Into one of our own folders. The name never holds a part of the bytes."""
        temporary = name + TEMPORARY
        fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600, dir_fd=dir_fd)
        try:
            count = self.copy_to(fd)
            os.rename(temporary, name, src_dir_fd=dir_fd, dst_dir_fd=dir_fd)
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary, dir_fd=dir_fd)
            raise
        finally:
            os.close(fd)
        return count


def add_hole(target: int, size: int) -> None:
    if size:
        os.ftruncate(target, os.lseek(target, size, os.SEEK_CUR))


def copy_range(source: int, offset: int, size: int, target: int) -> int:
    """To the target's own position. Returns the count of bytes, which is short if the source ends."""
    done = 0
    while done < size:
        try:
            # This is a reflink on the file systems that have them.
            count = copy_file_range(source, target, size - done, offset + done)
        except OSError as error:
            if error.errno not in _NO_RANGE_COPY:
                raise
            count = os.sendfile(target, source, offset + done, size - done)
        if not count:
            break
        done += count
    return done
