"""File descriptors: closing them, the standard streams, and a terminal's window size."""

import contextlib
import fcntl
import os
import struct
from collections.abc import Iterator

_TIOCGWINSZ, _TIOCSWINSZ = 0x5413, 0x5414


@contextlib.contextmanager
def closing_fd(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)


def point_at_nothing(*descriptors: int) -> None:
    """Lets go of the caller's files, so that a pipe closes when the command closes it."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for fd in descriptors:
        os.dup2(nothing, fd)
    os.close(nothing)


def open_missing_streams() -> None:
    """Otherwise the next descriptor that we open would pass for a standard stream."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)


def window_of(terminal: int) -> tuple[int, ...]:
    """A `winsize`: rows, columns, and the width and height in pixels, which `termios` leaves out."""
    return struct.unpack("4H", fcntl.ioctl(terminal, _TIOCGWINSZ, bytes(8)))


def set_window(terminal: int, window: tuple[int, ...]) -> None:
    fcntl.ioctl(terminal, _TIOCSWINSZ, struct.pack("4H", *(number & 0xFFFF for number in window)))
