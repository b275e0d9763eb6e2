"""fcntl(2) leases, which tell whether any process has a file open for writing."""

import ctypes
import errno
import fcntl
import os
import signal
import struct

from sandbox.core.linux.libc import libc

_F_SETSIG, _F_SETLEASE = 10, 1024
_FLOCK = struct.Struct("hhqqi4x")  # l_type, l_whence, l_start, l_len, l_pid
# NFS, CIFS and SMB2 also answer EAGAIN when the server has not delegated the file.
_NETWORK_MAGICS = (0x6969, 0xFF534D42, 0xFE534D42)


class _Statfs(ctypes.Structure):
    _fields_ = (("f_type", ctypes.c_ulong), ("rest", ctypes.c_ulong * 31))


def has_writers(fd: int) -> bool | None:
    """`fd` is open for reading only. A writable shared mapping counts, even once its descriptor is closed.

    None where the kernel cannot tell: the file is another user's, or its file system has no leases.
    """
    try:
        # Whoever opens the file during our lease sends us a signal, and the default, SIGIO, would kill us.
        fcntl.fcntl(fd, _F_SETSIG, signal.SIGURG)
        fcntl.fcntl(fd, _F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return True if error.errno == errno.EAGAIN and not _is_on_network(fd) else None
    fcntl.fcntl(fd, _F_SETLEASE, fcntl.F_UNLCK)
    return False


def _is_on_network(fd: int) -> bool:
    found = _Statfs()
    return libc.fstatfs(fd, ctypes.byref(found)) == 0 and found.f_type & 0xFFFFFFFF in _NETWORK_MAGICS


def has_record_locks(fd: int) -> bool:
    """Whether any process holds an fcntl lock on some part of the file, as SQLite's connections do."""
    wanted = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)
    try:
        return bool(_FLOCK.unpack(fcntl.fcntl(fd, fcntl.F_OFD_GETLK, wanted))[0] != fcntl.F_UNLCK)
    except OSError:
        return False
