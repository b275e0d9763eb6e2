"""Carries out a paused call that changes a file's attributes, on another file than the one that it names."""

import errno
import os
import struct
import time

from sandbox.core.guards.context import INT, Call
from sandbox.core.linux.memory import Memory

_UTIME_NOW, _UTIME_OMIT = (1 << 30) - 1, (1 << 30) - 2
_LONGEST_VALUE = 4096  # what one read of its memory gives
_MODE_AT = {"chmod": 1, "fchmod": 1, "fchmodat": 2, "fchmodat2": 2}  # which argument
_OWNER_AT = {"chown": 1, "fchown": 1, "fchownat": 2}


def wanted_mode(name: str, call: Call) -> int | None:
    return call[3 + _MODE_AT[name]] & 0o7777 if name in _MODE_AT else None


def carry_out(name: str, call: Call, memory: Memory, fd: int) -> bool:
    """False for a call that we do not make. `fd` is open on a file of the user's own.

    We may have rights that the sandbox lacks, so nothing is done here that takes more than owning the file.
    """
    thread, arguments = call[1], call[3:]
    if (mode := wanted_mode(name, call)) is not None:
        os.fchmod(fd, mode)
    elif name in _OWNER_AT:
        user, group = (each & INT for each in arguments[_OWNER_AT[name] :][:2])
        if user not in (INT, os.getuid()) or group not in (INT, os.getgid()):
            return False
        os.fchown(fd, -1, -1 if group == INT else group)
    elif name == "utimensat":
        _set_times(fd, memory.read(thread, arguments[2], 32) if arguments[2] else None)
    elif name in ("setxattr", "fsetxattr", "removexattr", "fremovexattr"):
        if not (key := memory.string(thread, arguments[1])).startswith(b"user."):
            return False
        if name.endswith("removexattr"):
            os.removexattr(fd, key)
        elif (size := arguments[3]) > _LONGEST_VALUE:
            return False
        else:
            value = _whole(memory.read(thread, arguments[2], size) if size else b"", size)
            os.setxattr(fd, key, value, arguments[4] & (os.XATTR_CREATE | os.XATTR_REPLACE))
    else:
        return False
    return True


def _set_times(fd: int, timespecs: bytes | None) -> None:
    if timespecs is None:
        os.utime(fd)
        return
    status, now = os.fstat(fd), time.time_ns()
    given = struct.iter_unpack("qq", _whole(timespecs, 32))
    accessed, modified = (
        {_UTIME_NOW: now, _UTIME_OMIT: present}.get(fraction, seconds * 10**9 + fraction % 10**9)
        for (seconds, fraction), present in zip(given, (status.st_atime_ns, status.st_mtime_ns), strict=True)
    )
    os.utime(fd, ns=(accessed, modified))


def _whole(data: bytes, size: int) -> bytes:
    if len(data) < size:
        raise OSError(errno.EFAULT, os.strerror(errno.EFAULT))
    return data
