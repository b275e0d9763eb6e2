"""Writes to a stream whose reader may be slow, without holding up the loop."""

import os
import select
from collections.abc import Callable

from sandbox.core.linux.polling import is_writable
from sandbox.core.supervisor.loop import Loop


class StreamOutlet:
    """Other processes may share the descriptor, so its mode is left alone and each write is small."""

    def __init__(self, loop: Loop, fd: int, on_progress: Callable[[], None]) -> None:
        self.backlog = bytearray()
        self.is_closed = False  # then, what is sent is dropped
        self._loop, self._fd, self._on_progress = loop, fd, on_progress

    def send(self, data: bytes) -> None:
        if not self.is_closed:
            self.backlog += data
            self._loop.watch(self._fd, writable=self._resume)

    def flush(self, patience: float) -> None:
        """Gives up once the reader has taken nothing for `patience` seconds."""
        try:
            while self.backlog and is_writable(self._fd, patience):
                del self.backlog[: os.write(self._fd, self.backlog[: select.PIPE_BUF])]
        except BlockingIOError:
            return
        except OSError:
            self.close()

    def close(self) -> None:
        self.is_closed = True
        self.backlog.clear()
        self._loop.watch(self._fd)

    def _resume(self) -> None:
        self.flush(0)
        if not self.backlog:
            self._loop.watch(self._fd)
        self._on_progress()
