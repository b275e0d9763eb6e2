"""Mounting by descriptor."""

import ctypes
import os
from collections.abc import Mapping

from sandbox.core.linux.descriptors import closing_fd
from sandbox.core.linux.libc import checked, libc

_OPEN_TREE, _MOVE_MOUNT, _FSOPEN, _FSCONFIG, _FSMOUNT, _MOUNT_SETATTR = 428, 429, 430, 431, 432, 442
_AT_EMPTY_PATH, _AT_RECURSIVE = 0x1000, 0x8000
_OPEN_TREE_CLONE = _FSOPEN_CLOEXEC = _FSMOUNT_CLOEXEC = 1
_MOUNT_ATTR_RDONLY, _MOUNT_ATTR_NOSUID, _MOUNT_ATTR_NODEV = 1, 2, 4
_HARMLESS = _MOUNT_ATTR_NOSUID | _MOUNT_ATTR_NODEV
_MOVE_MOUNT_F_EMPTY_PATH, _MOVE_MOUNT_T_EMPTY_PATH = 0x04, 0x40
_FSCONFIG_SET_FLAG, _FSCONFIG_SET_STRING, _FSCONFIG_CMD_CREATE = 0, 1, 6


class _MountAttr(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint64) for name in ("attr_set", "attr_clr", "propagation", "userns_fd")]


def bind_read_only(source: int, target: int) -> None:
    with closing_fd(clone_read_only(source)) as tree:
        attach(tree, target)


def clone_read_only(source: int) -> int:
    return _clone(source, _MOUNT_ATTR_RDONLY | _HARMLESS)


def clone_writable(source: int) -> int:
    """What is read-only in it stays so."""
    return _clone(source, _HARMLESS)


def clone_made_writable(source: int) -> int:
    """Of a file system of our own that is shown read-only."""
    _set(tree := _clone(source, 0), _MountAttr(attr_clr=_MOUNT_ATTR_RDONLY), 0)
    return tree


def make_read_only(mount: int) -> None:
    """Not those on top of it or below it. Fails with EBUSY while a file in it is open for writing."""
    _set(mount, _MountAttr(attr_set=_MOUNT_ATTR_RDONLY), 0)


def _clone(source: int, attributes: int) -> int:
    flags = _AT_EMPTY_PATH | _AT_RECURSIVE | _OPEN_TREE_CLONE | os.O_CLOEXEC
    tree = checked(libc.syscall(_OPEN_TREE, source, b"", flags))
    _set(tree, _MountAttr(attr_set=attributes), _AT_RECURSIVE)
    return tree


def _set(tree: int, attr: _MountAttr, flags: int) -> None:
    size = ctypes.c_size_t(ctypes.sizeof(attr))
    checked(libc.syscall(_MOUNT_SETATTR, tree, b"", flags | _AT_EMPTY_PATH, ctypes.byref(attr), size))


def new_file_system(kind: str, options: Mapping[str, str | None] = {}) -> int:
    """A mount that is attached nowhere yet. An option with no value is a flag."""
    with closing_fd(checked(libc.syscall(_FSOPEN, kind.encode(), _FSOPEN_CLOEXEC))) as context:
        for name, value in options.items():
            command = _FSCONFIG_SET_FLAG if value is None else _FSCONFIG_SET_STRING
            given = None if value is None else value.encode()
            checked(libc.syscall(_FSCONFIG, context, command, name.encode(), given, 0))
        checked(libc.syscall(_FSCONFIG, context, _FSCONFIG_CMD_CREATE, None, None, 0))
        return checked(libc.syscall(_FSMOUNT, context, _FSMOUNT_CLOEXEC, _HARMLESS))


def attach(tree: int, target: int) -> None:
    """One that is attached already is moved, with all below it."""
    by_descriptor = _MOVE_MOUNT_F_EMPTY_PATH | _MOVE_MOUNT_T_EMPTY_PATH
    checked(libc.syscall(_MOVE_MOUNT, tree, b"", target, b"", by_descriptor))
