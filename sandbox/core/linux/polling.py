"""poll(2) on one descriptor. select(2) is never used: it fails on a descriptor above 1,023."""

import select
from typing import Protocol


class HasDescriptor(Protocol):
    def fileno(self) -> int: ...


def poll_one(source: int | HasDescriptor, events: int, seconds: float | None) -> int:
    """What happened within `seconds`, or 0. None waits without end."""
    poller = select.poll()
    poller.register(source, events)
    ready = poller.poll(None if seconds is None else max(seconds, 0) * 1000)
    return ready[0][1] if ready else 0


def is_readable(source: int | HasDescriptor, seconds: float | None = 0) -> bool:
    """Also at its end, where a read does not block either."""
    return bool(poll_one(source, select.POLLIN, seconds))


def is_writable(source: int | HasDescriptor, seconds: float | None = 0) -> bool:
    return bool(poll_one(source, select.POLLOUT, seconds))
