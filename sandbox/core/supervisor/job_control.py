"""Whether the command is stopped, as by Ctrl-Z, which its attached terminals must be told."""

import signal

from sandbox.core.supervisor.interfaces import SharedTerminal
from sandbox.core.supervisor.lifetime import Lifetime
from sandbox.core.supervisor.loop import Loop

CHECK_SECONDS = 0.25


class JobControl:
    def __init__(self, loop: Loop, lifetime: Lifetime, console: SharedTerminal | None) -> None:
        self._loop, self._lifetime, self._console = loop, lifetime, console
        self._is_announced = False
        self._before_pause: bool | None = None  # during a rewind's pause, /proc does not tell

    def is_stopped(self) -> bool:
        return self._lifetime.is_stopped() if self._before_pause is None else self._before_pause

    def begin_pause(self) -> None:
        self._before_pause = self._lifetime.is_stopped()

    def end_pause(self) -> None:
        self._before_pause = None
        self.check_soon()

    def pass_signal(self, number: int) -> None:
        self._lifetime.send_signal(number)
        if number == signal.SIGCONT:
            self._is_announced = False
            if self._before_pause:
                self._before_pause = False
        self.check_soon()

    def check_soon(self) -> None:
        if self._console:
            self._loop.later(0.02, self._check)

    def _check(self) -> None:
        """Neither a stop nor a wait for keys wakes us, so we look, for as long as a terminal is attached."""
        assert self._console
        self._console.check_mode()
        is_stopped = self.is_stopped()
        if is_stopped and not self._is_announced:
            self._console.announce_stop()
        self._is_announced = is_stopped
        if self._console.is_attached():
            self._loop.later(CHECK_SECONDS, self._check)
