"""copy_file_range(2), which conda's and uv's Pythons lack in `os`."""

import ctypes
import errno
import os

from sandbox.core.linux.libc import checked, libc


def copy_file_range(source: int, target: int, count: int, offset: int) -> int:
    """From `offset` of the source to the target's own position. It may copy less."""
    position = ctypes.byref(ctypes.c_int64(offset))
    return checked(
        libc.copy_file_range(source, position, target, None, ctypes.c_size_t(min(count, 1 << 30)), 0)
    )


def copy_with_holes(original: int, copy: int, size: int) -> None:
    """Holes stay holes, or a sparse file could fill the disk. A reflink where the file system has them."""
    position = 0
    while position < size:
        try:
            position = os.lseek(original, position, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            break
        count = os.lseek(original, position, os.SEEK_HOLE) - position
        os.lseek(copy, position, os.SEEK_SET)
        try:
            sent = copy_file_range(original, copy, count, position)
        except OSError:  # not between these two; any other error comes again
            sent = os.sendfile(copy, original, position, count)
        if not sent:
            raise OSError(errno.EBUSY, "it changed while it was copied")
        position += sent
    os.ftruncate(copy, size)
