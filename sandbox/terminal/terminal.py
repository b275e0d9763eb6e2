"""The user's own terminal, as a client holds it."""

import contextlib
import os
import stat
import termios

from sandbox.core.linux.descriptors import window_of
from sandbox.core.linux.polling import is_readable, is_writable
from sandbox.terminal import tty_settings
from sandbox.terminal.tty_settings import TermiosSettings

DEFAULT_SIZE = (24, 80)


class Terminal:
    def __init__(self) -> None:
        """At least one standard stream must be a terminal."""
        streams = [fd for fd in range(3) if os.isatty(fd)]
        try:
            self.fd = os.open(f"/proc/self/fd/{streams[0]}", os.O_RDWR | os.O_NOCTTY)
        except OSError:
            self.fd = os.dup(streams[0])
        self.streams = streams
        self.saved: TermiosSettings | None = None  # while we hold the keyboard
        self._feeds_a_pipe = _is_pipe(1)
        # Otherwise a neighbour in a pipeline, such as a pager, may need the keyboard more than we do.
        self.interactive = 0 in streams and not self._feeds_a_pipe

    def size(self) -> tuple[int, int]:
        rows, columns, *_ = self.window()
        return rows, columns

    def window(self) -> tuple[int, ...]:
        with contextlib.suppress(OSError):
            if all((window := window_of(self.fd))[:2]):
                return window
        return (*DEFAULT_SIZE, 0, 0)

    def settings_to_inherit(self) -> TermiosSettings | None:
        """None where they may be another program's, such as the line editor of the shell."""
        settings = termios.tcgetattr(self.fd)
        ours = self.interactive and self.in_foreground()
        return settings if ours or tty_settings.is_cooked(settings) else None

    def in_foreground(self) -> bool:
        try:
            return os.tcgetpgrp(self.fd) == os.getpgrp()
        except OSError:
            return True  # not our controlling terminal, so job control does not apply

    def has_unclaimed_line(self) -> bool:
        """A whole line was typed, and no other program has read it or set the terminal up for itself."""
        with contextlib.suppress(termios.error):
            if tty_settings.is_cooked(termios.tcgetattr(self.fd)):
                return is_readable(self.fd)
        return False

    def take(self) -> bytes:
        """Makes it raw, and returns the lines that were typed ahead."""
        typed = b""
        with contextlib.suppress(termios.error, OSError):
            # Once it is raw, a waiting end-of-file would be read as a zero byte.
            while self.has_unclaimed_line() and len(typed) < 4096:
                line = os.read(self.fd, 4096)
                typed += line if line.endswith(b"\n") else line + b"\x04"
            settings = termios.tcgetattr(self.fd)
            termios.tcsetattr(self.fd, termios.TCSANOW, tty_settings.raw(settings, self._feeds_a_pipe))
            self.saved = settings
        return typed

    def give_back(self) -> None:
        if self.saved and self.in_foreground():
            with contextlib.suppress(termios.error):
                termios.tcsetattr(self.fd, termios.TCSANOW, self.saved)
        self.saved = None

    def read(self) -> bytes:
        """Empty once the terminal has closed."""
        try:
            return os.read(self.fd, 1 << 14)
        except OSError:
            return b""

    def write(self, data: bytes) -> None:
        """Output for a terminal that has closed is dropped."""
        with contextlib.suppress(OSError, termios.error):
            flags = termios.tcgetattr(self.fd)[tty_settings.OUTPUT]
            if flags & termios.OPOST and flags & termios.ONLCR:
                data = data.replace(b"\r\n", b"\n")
            while data:
                try:
                    data = data[os.write(self.fd, data) :]
                except BlockingIOError:
                    is_writable(self.fd, None)


def _is_pipe(fd: int) -> bool:
    mode = os.fstat(fd).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
