"""The bytes of one version of a file, wherever they lie."""

import errno
import os
from collections.abc import Iterator
from typing import NamedTuple, Protocol, Self

from sandbox.core.linux.copying import copy_file_range

_CHUNK = 1 << 20
_NO_RANGE_COPY = (errno.EXDEV, errno.EINVAL, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINTR)


class Content(Protocol):
    """What a reader gets, however the bytes are stored. It must be closed."""

    @property
    def size(self) -> int: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_: object) -> None: ...
    def close(self) -> None: ...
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

    def chunks(self) -> Iterator[bytes]:
        for start in range(0, self.size, _CHUNK):
            yield os.pread(self.fd, min(_CHUNK, self.size - start), self.offset + start)

    def read(self) -> bytes:
        return os.pread(self.fd, self.size, self.offset) if self.size <= _CHUNK else b"".join(self.chunks())

    def equals(self, other: Content) -> bool:
        return self.size == other.size and all(map(bytes.__eq__, self.chunks(), other.chunks()))

    def copy_to(self, target: int) -> int:
        """Returns the count of bytes, which is short if the file has shrunk."""
        done = 0
        while done < self.size:
            try:
                # This is a reflink on the file systems that have them.
                count = copy_file_range(self.fd, target, self.size - done, self.offset + done)
            except OSError as error:
                if error.errno not in _NO_RANGE_COPY:
                    raise
                count = os.sendfile(target, self.fd, self.offset + done, self.size - done)
            if not count:
                break
            done += count
        return done

    def save_as(self, name: str, dir_fd: int) -> int:
        """Into one of our own folders. The name never holds a part of the bytes."""
        fd = os.open(f"{name}.tmp", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600, dir_fd=dir_fd)
        try:
            count = self.copy_to(fd)
        finally:
            os.close(fd)
        os.rename(f"{name}.tmp", name, src_dir_fd=dir_fd, dst_dir_fd=dir_fd)
        return count
