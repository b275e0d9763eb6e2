"""Letting go of the caller's descriptors, so that a pipe closes when the command closes it."""

import os


def point_at_nothing(*descriptors: int) -> None:
    nothing = os.open(os.devnull, os.O_RDWR)
    for fd in descriptors:
        os.dup2(nothing, fd)
    os.close(nothing)


def open_missing_streams() -> None:
    """Otherwise the next descriptor that we open would pass for a standard stream."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)
