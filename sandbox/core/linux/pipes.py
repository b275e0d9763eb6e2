"""Pipes for splice(2)."""

import fcntl
import os
from contextlib import suppress


def large_pipe(size: int) -> tuple[int, int]:
    """Non-blocking. It keeps the default size where the user's limit allows no more."""
    ends = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    with suppress(PermissionError):
        fcntl.fcntl(ends[1], fcntl.F_SETPIPE_SZ, size)
    return ends
