"""statx(2), for the one thing that os.stat lacks."""

import ctypes
import os
import struct

from sandbox.core.linux.libc import libc

_BIRTH_TIME, _AT_SYMLINK_NOFOLLOW = 0x800, 0x100


def birth_time_ns(dir_fd: int, name: str) -> int | None:
    """None where the file system keeps none."""
    result = ctypes.create_string_buffer(256)
    if libc.statx(dir_fd, os.fsencode(name), _AT_SYMLINK_NOFOLLOW, _BIRTH_TIME, result):
        return None
    known, seconds, nanoseconds = struct.unpack_from("I76xqI", result)
    return int(seconds * 1_000_000_000 + nanoseconds) if known & _BIRTH_TIME else None
