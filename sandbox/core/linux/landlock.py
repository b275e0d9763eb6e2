"""landlock(7): a process gives up all access to files, except below the paths that it names."""

import ctypes
import errno
import os
import stat
from collections.abc import Iterable

from sandbox.core.linux.descriptors import closing_fd
from sandbox.core.linux.libc import checked, libc

EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, REMOVE_DIR, REMOVE_FILE = (1 << bit for bit in range(6))
MAKE_CHAR, MAKE_DIR, MAKE_REG, MAKE_SOCK, MAKE_FIFO, MAKE_BLOCK, MAKE_SYM = (1 << bit for bit in range(6, 13))
REFER, TRUNCATE, IOCTL_DEV, RESOLVE_UNIX = (1 << bit for bit in range(13, 17))

READ = READ_FILE | READ_DIR
REMOVE = REMOVE_DIR | REMOVE_FILE
WRITE = WRITE_FILE | TRUNCATE | REMOVE | REFER | MAKE_DIR | MAKE_REG | MAKE_SYM | MAKE_FIFO

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_CREATE_RULESET_VERSION, _RULE_PATH_BENEATH, _SCOPE_ABSTRACT_UNIX_SOCKET = 1, 1, 1
_FOR_FILES = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV | RESOLVE_UNIX
_FIRST_RIGHTS = REFER - 1  # every bit below that one
_SINCE_ABI = {_FIRST_RIGHTS: 1, REFER: 2, TRUNCATE: 3, IOCTL_DEV: 5, RESOLVE_UNIX: 9}
_SCOPES_SINCE_ABI = 6


class _RulesetAttr(ctypes.Structure):
    _fields_ = [(name, ctypes.c_uint64) for name in ("handled_access_fs", "handled_access_net", "scoped")]


class _PathBeneathAttr(ctypes.Structure):
    """The kernel's is packed, and so lacks only the padding at the end."""

    _fields_ = (("allowed_access", ctypes.c_uint64), ("parent_fd", ctypes.c_int32))


def abi_version() -> int:
    """0 where the kernel has no Landlock, or has it switched off."""
    return max(int(libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _CREATE_RULESET_VERSION)), 0)


def restrict_self(allowed: Iterable[tuple[str | int, int]]) -> None:
    """Each path or descriptor with its rights. It does nothing without Landlock, and cannot be undone."""
    if not (abi := abi_version()):
        return
    handled = sum(rights for rights, since in _SINCE_ABI.items() if abi >= since)
    attr = _RulesetAttr(handled, 0, _SCOPE_ABSTRACT_UNIX_SOCKET * (abi >= _SCOPES_SINCE_ABI))
    ruleset = checked(
        libc.syscall(_CREATE_RULESET, ctypes.byref(attr), ctypes.c_size_t(ctypes.sizeof(attr)), 0)
    )
    with closing_fd(ruleset):
        for place, rights in allowed:
            _allow(ruleset, place, rights & handled)
        checked(libc.syscall(_RESTRICT_SELF, ruleset, 0))


def _allow(ruleset: int, place: str | int, rights: int) -> None:
    try:
        fd = os.dup(place) if isinstance(place, int) else os.open(place, os.O_PATH)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ELOOP):
            return  # what gets no rule stays closed
        raise
    with closing_fd(fd):
        if not stat.S_ISDIR(os.fstat(fd).st_mode):
            rights &= _FOR_FILES
        if rights:
            rule = _PathBeneathAttr(rights, fd)
            checked(libc.syscall(_ADD_RULE, ruleset, _RULE_PATH_BENEATH, ctypes.byref(rule), 0))
