"""A single-threaded event loop, small enough to import on the launch path."""

import os
import select
import signal
import time
from collections.abc import Callable, Iterable

Callback = Callable[[], None]
_UNWATCHED = (None, None)


class Loop:
    def __init__(self) -> None:
        self._poll = select.poll()
        self._watched: dict[int, tuple[Callback | None, Callback | None]] = {}
        self._timers: dict[Callback, float] = {}

    def watch(self, fd: int, readable: Callback | None = None, writable: Callback | None = None) -> None:
        """Replaces what was watched on `fd`. With no callback, forgets it."""
        if readable or writable:
            self._watched[fd] = (readable, writable)
            self._poll.register(fd, (select.POLLIN if readable else 0) | (select.POLLOUT if writable else 0))
        elif self._watched.pop(fd, None):
            self._poll.unregister(fd)

    def watch_priority(self, fd: int, callback: Callback) -> None:
        """For POLLPRI. A mountinfo file signals it once for each change, to whoever polls first."""
        self._watched[fd] = (callback, None)
        self._poll.register(fd, select.POLLPRI)

    def later(self, delay: float, callback: Callback) -> None:
        """A callback has one timer: setting it again moves it."""
        self._timers[callback] = time.monotonic() + delay

    def cancel(self, callback: Callback) -> None:
        self._timers.pop(callback, None)

    def clear(self) -> None:
        for fd in list(self._watched):
            self.watch(fd)
        self._timers.clear()

    def on_signals(self, numbers: Iterable[int], handler: Callable[[int], None]) -> None:
        """Handles the signals between other callbacks, never inside one."""
        reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        for number in numbers:
            signal.signal(number, lambda *_: None)

        def deliver() -> None:
            for number in os.read(reader, 256):
                handler(number)

        self.watch(reader, deliver)

    def turn(self, longest: float = 3600) -> None:
        """Waits up to `longest` seconds for something to do, and does it."""
        now = time.monotonic()
        wait = min([longest, *(due - now for due in self._timers.values())])
        for fd, events in self._poll.poll(max(wait, 0) * 1000):
            # Looked up each time, because an earlier callback may have changed what is watched.
            # An error or a hangup goes to both.
            if events & ~select.POLLOUT and (readable := self._watched.get(fd, _UNWATCHED)[0]):
                readable()
            if events & ~select.POLLIN and (writable := self._watched.get(fd, _UNWATCHED)[1]):
                writable()
        now = time.monotonic()
        for timer in list(self._timers):
            if self._timers.get(timer, now) < now:
                del self._timers[timer]
                timer()
