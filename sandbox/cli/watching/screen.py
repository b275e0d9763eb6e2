"""Holds the terminal for the board, and lends it to `sandbox attach`."""

import os
import signal
import subprocess
import sys
import time

from sandbox.cli.watching.board import SessionBoard
from sandbox.cli.watching.following import RunningSessions, WatchedSession
from sandbox.core.errors import REFUSED, SandboxError
from sandbox.core.folders import Folders
from sandbox.core.linux.polling import is_readable
from sandbox.core.supervisor.loop import Loop
from sandbox.terminal import drawing, prompt
from sandbox.terminal.client import pause
from sandbox.terminal.keys import ESCAPE, KeyReader, Stroke
from sandbox.terminal.navigation import ESCAPE_SECONDS, key_name
from sandbox.terminal.screen import ENTER_ALTERNATE, LEAVE_ALTERNATE, PLAIN_TEXT
from sandbox.terminal.terminal import Terminal

REFRESH_SECONDS = 0.5

_ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_OTHER_SIGNALS = (signal.SIGWINCH, signal.SIGTSTP, signal.SIGCONT, signal.SIGCHLD)


def watch_sessions(folders: Folders) -> int:
    """Returns the exit status."""
    if not (os.isatty(0) and os.isatty(1)):
        raise SandboxError("ls --watch needs a terminal as its input and output; over ssh, use `ssh -t`")
    if os.environ.get("TERM") == "dumb":
        raise SandboxError("ls --watch cannot draw on this terminal (TERM=dumb); use `sandbox ls --all`")
    return WatchScreen(folders).run()


class WatchScreen:
    def __init__(self, folders: Folders) -> None:
        self._loop, self._terminal, self._reader = Loop(), Terminal(), KeyReader()
        self._sessions = RunningSessions(folders, self._loop, self._hear)
        self._board = SessionBoard(self._sessions.listed, self._attach)
        self._attached: subprocess.Popen[bytes] | None = None
        self._is_held = self._is_arming = False
        self._drawn = b""
        self._announced: set[tuple[str, int]] = set()
        self._status = 0

    def run(self) -> int:
        self._loop.on_signals((*_ENDING_SIGNALS, *_OTHER_SIGNALS), self._on_signal)
        try:
            self._take()
            self._refresh()
            while self._attached or not self._board.is_over:
                self._draw()
                self._loop.turn()
        finally:
            self._give_back()
        return self._status

    def _take(self) -> None:
        self._terminal.take()  # what was typed ahead is dropped
        self._terminal.write(ENTER_ALTERNATE + PLAIN_TEXT + drawing.BEGIN)
        self._loop.watch(self._terminal.fd, self._read_keys)
        self._is_held, self._drawn = True, b""
        self._disarm()

    def _give_back(self) -> None:
        if self._is_held:
            self._is_held = False
            self._loop.watch(self._terminal.fd)
            self._terminal.write(drawing.END + LEAVE_ALTERNATE)
            self._terminal.give_back()

    def _refresh(self) -> None:
        self._sessions.refresh()
        is_behind = any(session.is_behind for session in self._sessions.listed)
        self._loop.later(0 if is_behind else REFRESH_SECONDS, self._refresh)

    def _hear(self, news: str) -> None:
        self._board.news = news or self._board.news

    def _draw(self) -> None:
        if not self._is_held:
            return
        rows, columns = self._terminal.size()
        frame = drawing.frame(self._board.rows(rows, columns), columns, colour=False)
        if frame != self._drawn:
            self._terminal.write(b"\a" * bool(self._board.waiting - self._announced) + frame)
            self._drawn, self._announced = frame, self._board.waiting
        if self._board.page and not (self._board.armed or self._is_arming):
            self._is_arming = True  # only now: the quiet counts from when the request is on the screen
            self._loop.later(prompt.QUIET_SECONDS, self._arm)

    def _read_keys(self) -> None:
        if not (data := self._terminal.read()):
            self._loop.watch(self._terminal.fd)
            self._on_signal(signal.SIGHUP)
            return
        strokes = self._reader.feed(data, time.monotonic())
        self._loop.cancel(self._escape)
        if self._reader.unfinished == ESCAPE:
            self._loop.later(ESCAPE_SECONDS, self._escape)
        answer = prompt.answer_for(data) if strokes == [Stroke("key", data)] else None
        if answer and self._board.page and self._board.armed:
            self._board.answer(*answer)
        else:
            for stroke in strokes:
                if stroke.kind != "text" and self._is_held and not self._board.is_over:
                    self._press(key_name(stroke.data))
        self._disarm()

    def _press(self, key: str) -> None:
        if key == "suspend":
            self._suspend(whole_job=True)
        elif key == "redraw":
            self._drawn = b""
        else:
            self._board.press(key)

    def _escape(self) -> None:
        self._reader.forget()
        self._press("escape")

    def _disarm(self) -> None:
        self._board.armed = self._is_arming = False
        self._loop.cancel(self._arm)

    def _arm(self) -> None:
        # A key that came while we were busy was typed before the choices showed. Reading it disarms again.
        self._board.armed = not is_readable(self._terminal.fd)

    def _attach(self, session: WatchedSession) -> None:
        self._give_back()
        # Without -P, a package of our name that a sandbox left in the current folder would run.
        self._attached = subprocess.Popen([sys.executable, "-P", "-m", "sandbox", "attach", session.info.id])

    def _suspend(self, whole_job: bool) -> None:
        was_held = self._is_held
        self._give_back()
        pause(0 if whole_job else os.getpid())
        if was_held:
            self._take()

    def _on_signal(self, number: int) -> None:
        if number in _ENDING_SIGNALS:
            self._board.is_over, self._status = True, 128 + number
            if self._attached:
                self._attached.terminate()
        elif number == signal.SIGTSTP:
            self._suspend(whole_job=False)
        elif number != signal.SIGCHLD:
            self._drawn = b""
            self._disarm()
        elif self._attached and (status := self._attached.poll()) is not None:
            self._attached = None
            if status == REFUSED:
                self._board.news = "`sandbox attach` failed; its message shows once you quit"
            if not self._board.is_over:
                self._take()
