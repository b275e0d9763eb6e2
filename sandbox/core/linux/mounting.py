"""Mounting by descriptor."""

import ctypes

from sandbox.core.linux.libc import checked, libc

_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_AT_EMPTY_PATH, _AT_RECURSIVE = 0x1000, 0x8000
_OPEN_TREE_CLONE = 1
_MOUNT_ATTR_RDONLY, _MOUNT_ATTR_NOSUID, _MOUNT_ATTR_NODEV = 1, 2, 4
_MOVE_MOUNT_F_EMPTY_PATH, _MOVE_MOUNT_T_EMPTY_PATH = 0x04, 0x40


class _MountAttr(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint64) for name in ("attr_set", "attr_clr", "propagation", "userns_fd")]


def bind_read_only(source: int, target: int) -> None:
    attach(clone_read_only(source), target)


def clone_read_only(source: int) -> int:
    return _clone(source, _MOUNT_ATTR_RDONLY)


def clone_writable(source: int) -> int:
    return _clone(source, _MOUNT_ATTR_NOSUID | _MOUNT_ATTR_NODEV)


def _clone(source: int, attributes: int) -> int:
    recursive, attr = _AT_EMPTY_PATH | _AT_RECURSIVE, _MountAttr(attr_set=attributes)
    tree = checked(libc.syscall(_OPEN_TREE, source, b"", recursive | _OPEN_TREE_CLONE))
    size = ctypes.c_size_t(ctypes.sizeof(attr))
    checked(libc.syscall(_MOUNT_SETATTR, tree, b"", recursive, ctypes.byref(attr), size))
    return tree


def attach(tree: int, target: int) -> None:
    by_descriptor = _MOVE_MOUNT_F_EMPTY_PATH | _MOVE_MOUNT_T_EMPTY_PATH
    checked(libc.syscall(_MOVE_MOUNT, tree, b"", target, b"", by_descriptor))
