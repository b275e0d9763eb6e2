"""Holds the terminal while the rewind screen shows. The program runs on, and its output waits."""

import functools
import os
import re
import time
from collections.abc import Callable
from typing import NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.supervisor.loop import Loop
from sandbox.terminal import drawing, prompt, screen
from sandbox.terminal.display import Display
from sandbox.terminal.keys import ESCAPE, KeyReader
from sandbox.terminal.navigation import ESCAPE_SECONDS, key_name
from sandbox.terminal.rewinding.dialogue import RewindDialogue
from sandbox.terminal.rewinding.source import CheckpointSource
from sandbox.terminal.terminal import Terminal


class OverlayHost(NamedTuple):
    loop: Loop
    terminal: Terminal
    display: Display
    send: Callable[[bytes], None]  # to the program
    leave: Callable[[], None]


class RewindOverlay:
    def __init__(
        self,
        host: OverlayHost,
        reader: KeyReader,
        own_key: re.Pattern[bytes],
        source: Callable[[], CheckpointSource],
    ) -> None:
        self._host, self._reader, self._own_key = host, reader, own_key
        self._dialogue = RewindDialogue(source, self._say_busy)
        self._colour = not os.environ.get("NO_COLOR")

    def open(self) -> None:
        self._take_screen()
        self._guarded(self._dialogue.start)
        self.draw()

    def close(self) -> None:
        self._host.loop.cancel(self._arm)
        self._host.loop.cancel(self._escape)
        self._host.terminal.write(drawing.END)
        self._host.display.give_back()

    def announce(self, requests: int) -> None:
        if requests != self._dialogue.requests:
            self._host.terminal.write(b"\a" * (requests > self._dialogue.requests))
            self._dialogue.requests = requests
            self.draw()

    def read(self, data: bytes) -> None:
        """As at a prompt, a yes counts only alone and after a pause, so no paste or report can give one."""
        strokes = self._reader.feed(data, time.monotonic())
        self._dialogue.armed &= data == b"y"
        self._host.loop.cancel(self._escape)
        if self._reader.unfinished == ESCAPE:
            self._host.loop.later(ESCAPE_SECONDS, self._escape)
        self._host.send(b"".join(prompt.reports_in(stroke.data) for stroke in strokes))
        self._press([stroke.data for stroke in strokes if stroke.kind != "text"])

    def draw(self) -> None:
        self._take_screen()
        if not self._guarded(self._paint):
            self._paint()

    def _press(self, keys: list[bytes]) -> None:
        for key in keys:
            name = "interrupt" if self._own_key.fullmatch(key) else key_name(key)
            self._guarded(functools.partial(self._dialogue.press, name))
            if self._dialogue.is_over:
                self._host.leave()
                return
        self._dialogue.armed = False
        self._host.loop.later(prompt.QUIET_SECONDS, self._arm)
        self.draw()

    def _escape(self) -> None:
        self._reader.forget()
        self._press([ESCAPE])

    def _arm(self) -> None:
        if self._dialogue.stage == "question":
            self._dialogue.armed = True
            self.draw()

    def _guarded(self, act: Callable[[], None]) -> bool:
        """Whatever goes wrong here, the user keeps their session."""
        try:
            act()
        except Exception as error:
            is_expected = isinstance(error, SandboxError | OSError)
            self._dialogue.fail(str(error) if is_expected else f"internal error: {error!r}")
            return False
        return True

    def _take_screen(self) -> None:
        self._host.display.borrow(overlay=True)
        self._host.terminal.write(screen.PLAIN_TEXT + drawing.BEGIN)

    def _paint(self) -> None:
        rows, columns = self._host.terminal.size()
        self._host.terminal.write(drawing.frame(self._dialogue.rows(rows, columns), columns, self._colour))

    def _say_busy(self, work: str) -> None:
        rows, columns = self._host.terminal.size()
        self._host.terminal.write(f"\x1b[{rows}H{drawing.fitted(f' {work}...', columns)}".encode())
