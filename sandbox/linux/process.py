"""Calls about processes: prctl, pidfds, another process's memory, and scheduling."""

import contextlib
import ctypes
import errno
import fcntl
import os
import signal
import struct
import termios
from collections.abc import Iterable

from sandbox.linux.libc import checked, last_error, libc

_SET_PDEATHSIG, _SET_NAME, _SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 1, 15, 36, 38
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN, _PIDFD_GETFD = 424, 434, 438
_MFD_CLOEXEC = 1
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 8


def _prctl(option: int, value: object) -> None:
    zero = ctypes.c_ulong(0)
    checked(libc.prctl(option, value, zero, zero, zero))


def die_with_parent() -> None:
    _prctl(_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def set_no_new_privs() -> None:
    _prctl(_SET_NO_NEW_PRIVS, ctypes.c_ulong(1))


def become_subreaper() -> None:
    _prctl(_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def set_name(name: str) -> None:
    _prctl(_SET_NAME, name.encode())


def take_controlling_terminal(fd: int) -> None:
    fcntl.ioctl(fd, termios.TIOCSCTTY, 0)


def close_all_but(kept: Iterable[int]) -> None:
    """Not os.closerange: in a Python built for an older C library, it tries every number in turn."""
    for fd in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, *kept}:
        with contextlib.suppress(OSError):  # one was the listing's own
            os.close(fd)


def children(pid: int, proc: int | None = None) -> list[int]:
    """Those of the main thread. `proc` is the thread's open folder in /proc, where the caller has it."""
    try:
        fd = os.open(f"{'' if proc else f'/proc/{pid}/'}task/{pid}/children", os.O_RDONLY, dir_fd=proc)
    except OSError:
        return []
    try:
        return list(map(int, os.read(fd, 1 << 16).split()))
    finally:
        os.close(fd)


# The Pythons of conda and uv are built for old systems, and lack these in `os`.
def pidfd_open(pid: int) -> int:
    return checked(libc.syscall(_PIDFD_OPEN, pid, 0))


def memfd_create(name: str) -> int:
    return checked(libc.memfd_create(name.encode(), _MFD_CLOEXEC))


def pidfd_getfd(pid: int, fd: int) -> int:
    """A copy of another process's descriptor."""
    pidfd = pidfd_open(pid)
    try:
        return checked(libc.syscall(_PIDFD_GETFD, pidfd, fd, 0))
    finally:
        os.close(pidfd)


def kill(pidfd: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        checked(libc.syscall(_PIDFD_SEND_SIGNAL, pidfd, int(signal.SIGKILL), None, 0))


def wait_status(pidfd: int) -> int | None:
    """Linux tells it from 6.15 on, once the parent has reaped the process."""
    info = bytearray(struct.pack("Q56x", _PIDFD_INFO_EXIT))
    try:
        fcntl.ioctl(pidfd, _PIDFD_GET_INFO, info)
    except OSError:
        return None
    mask, status = struct.unpack("Q52xi", info)
    return status if mask & _PIDFD_INFO_EXIT else None


def write_once(fd: int, data: bytes) -> None:
    """Unlike os.write, gives up when a signal interrupts it."""
    libc.write(fd, data, ctypes.c_size_t(len(data)))


def ask_for_short_slices(sched_setattr: int) -> None:
    """From Linux 6.12 on, a task with a short slice runs sooner after it wakes. It gets no more CPU."""
    attributes = struct.pack("IIQiIQQQ", 48, os.sched_getscheduler(0), 0, os.nice(0), 0, 100_000, 0, 0)
    libc.syscall(sched_setattr, 0, attributes, 0)


class Memory:
    """process_vm_readv(2), with its buffers made once."""

    _SIZE = 1 << 16

    def __init__(self) -> None:
        self._buffer = bytearray(self._SIZE)
        self._pinned = (ctypes.c_char * self._SIZE).from_buffer(self._buffer)
        self._view = memoryview(self._buffer)
        self._local = (ctypes.c_uint64 * 2)(ctypes.addressof(self._pinned), self._SIZE)
        self._remote = (ctypes.c_uint64 * 2)()
        self._one, self._zero = ctypes.c_ulong(1), ctypes.c_ulong(0)
        self._call = libc.process_vm_readv

    def read(self, pid: int, address: int, size: int) -> bytes:
        """Up to 64 KiB. The result is short where the mapping ends."""
        remote, one = self._remote, self._one
        remote[0], remote[1] = address, size
        count = self._call(pid, self._local, one, remote, one, self._zero)
        if count < 0:
            raise last_error()
        return self._view[:count].tobytes()

    def string(self, pid: int, address: int, limit: int = 4096) -> bytes:
        """Raises OSError as the kernel would, for a bad pointer or a string past the limit."""
        remote, one = self._remote, self._one
        remote[0], remote[1] = address, 256
        count = self._call(pid, self._local, one, remote, one, self._zero)
        if count < 0:
            raise last_error()
        text, end, _ = self._view[:count].tobytes().partition(b"\0")
        while not end and len(text) < limit:
            more, end, _ = self.read(pid, address + len(text), 4096).partition(b"\0")
            text += more
        if len(text) >= limit:
            raise OSError(errno.ENAMETOOLONG, "too long")
        return text
