"""statx(2), for the one thing that os.stat lacks."""

import ctypes
import os
import struct

from sandbox.core.linux.libc import libc

_STATX_BTIME, _AT_SYMLINK_NOFOLLOW = 0x800, 0x100
_STATX = struct.Struct("I76xqI164x")  # stx_mask, and the two fields of stx_btime


def birth_time_ns(dir_fd: int, name: str) -> int | None:
    """None where the file system keeps none."""
    result = ctypes.create_string_buffer(_STATX.size)
    if libc.statx(dir_fd, os.fsencode(name), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, result):
        return None
    known, seconds, nanoseconds = _STATX.unpack_from(result)
    return int(seconds * 1_000_000_000 + nanoseconds) if known & _STATX_BTIME else None
