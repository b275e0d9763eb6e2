"""Mounting by descriptor."""

import ctypes
import struct

from sandbox.core.linux.libc import checked, libc

_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_AT_EMPTY_PATH, _AT_RECURSIVE, _OPEN_TREE_CLONE = 0x1000, 0x8000, 1
_BOTH_PATHS_EMPTY = 0x44
_READ_ONLY = struct.pack("QQQQ", 1, 0, 0, 0)


def bind_read_only(source: int, target: int) -> None:
    recursive = _AT_EMPTY_PATH | _AT_RECURSIVE
    tree = checked(libc.syscall(_OPEN_TREE, source, b"", recursive | _OPEN_TREE_CLONE))
    checked(libc.syscall(_MOUNT_SETATTR, tree, b"", recursive, _READ_ONLY, ctypes.c_size_t(len(_READ_ONLY))))
    checked(libc.syscall(_MOVE_MOUNT, tree, b"", target, b"", _BOTH_PATHS_EMPTY))
