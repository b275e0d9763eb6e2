"""Asks whether a system call can be used, with arguments that make it fail and do nothing.

A working call complains of those arguments. Any other errno comes from a kernel that lacks the call, or
from a seccomp filter or a security module in front of it.
"""

import ctypes
import errno
from collections.abc import Iterator

from sandbox.core.linux.libc import libc
from sandbox.core.linux.memory import Memory

_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER = 22, 2
_EVERY_FLAG = -1

# Number, arguments and the answers of a working call. These numbers are the same on every architecture.
_CALLS = {
    "pidfd_send_signal": (424, (-1, 0, 0, _EVERY_FLAG), {errno.EINVAL}),
    "open_tree": (428, (-1, 0, _EVERY_FLAG), {errno.EINVAL}),
    "move_mount": (429, (-1, 0, -1, 0, _EVERY_FLAG), {errno.EINVAL, errno.EPERM}),  # privilege comes first
    "pidfd_open": (434, (0, _EVERY_FLAG), {errno.EINVAL}),
    "openat2": (437, (-1, 0, 0, 0), {errno.EINVAL}),
    "pidfd_getfd": (438, (-1, -1, _EVERY_FLAG), {errno.EINVAL}),
    "mount_setattr": (442, (-1, 0, _EVERY_FLAG, 0, 0), {errno.EINVAL}),
}


def unusable_calls() -> Iterator[tuple[str, int]]:
    """The name of each, and its errno."""
    for name, (number, arguments, expected) in _CALLS.items():
        if (answer := _errno_of(libc.syscall(*map(ctypes.c_long, (number, *arguments))))) not in expected:
            yield name, answer
    if (answer := _errno_of(libc.inotify_init1(_EVERY_FLAG))) != errno.EINVAL:
        yield "inotify_init1", answer


def has_seccomp_filters() -> bool:
    no_program = map(ctypes.c_ulong, (_SECCOMP_MODE_FILTER, 0, 0, 0))
    return _errno_of(libc.prctl(_PR_SET_SECCOMP, *no_program)) == errno.EFAULT


def memory_errno(pid: int) -> int:
    """Why that process's memory cannot be read, or 0. The permission is checked before the address."""
    try:
        Memory().read(pid, 0, 1)
    except OSError as error:
        return 0 if error.errno == errno.EFAULT else error.errno or errno.EIO
    return 0


def _errno_of(result: int) -> int:
    return ctypes.get_errno() if result < 0 else 0
