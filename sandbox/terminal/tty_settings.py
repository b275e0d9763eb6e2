"""Terminal settings, in the list form that the termios module uses."""

import contextlib
import os
import termios
from typing import Any

INPUT, OUTPUT, CONTROL, LOCAL, CHARACTERS = 0, 1, 2, 3, 6
IUTF8 = 0o40000

TermiosSettings = list[Any]


def raw(settings: TermiosSettings, keep_output: bool) -> TermiosSettings:
    """Passes every key through. `keep_output` suits a terminal that other programs write to as well."""
    result: TermiosSettings = [*settings[:CHARACTERS], list(settings[CHARACTERS])]
    result[INPUT] &= ~(
        termios.BRKINT | termios.ICRNL | termios.IGNCR | termios.INLCR | termios.ISTRIP | termios.IXON
    )
    result[LOCAL] &= ~(termios.ECHO | termios.ECHONL | termios.ICANON | termios.IEXTEN | termios.ISIG)
    if not keep_output:
        result[OUTPUT] &= ~termios.OPOST
    result[CHARACTERS][termios.VMIN], result[CHARACTERS][termios.VTIME] = 1, 0
    return result


def is_cooked(settings: TermiosSettings) -> bool:
    return bool(settings[LOCAL] & termios.ICANON and settings[LOCAL] & termios.ECHO)


def for_utf8(fd: int) -> TermiosSettings:
    settings = termios.tcgetattr(fd)
    settings[INPUT] |= IUTF8
    return settings


def to_numbers(settings: TermiosSettings) -> list[int]:
    characters = [ord(c) if isinstance(c, bytes) else c for c in settings[CHARACTERS]]
    return settings[:CHARACTERS] + characters


class BorrowedTerminal:
    """The supervisor's hold on a terminal that a client has made raw, in case the client is killed."""

    def __init__(self, pid: int, fd: int, numbers: list[int]) -> None:
        self._settings: TermiosSettings = [*numbers[:CHARACTERS], numbers[CHARACTERS:]]
        self._fd = None
        # Opened anew, so that it cannot block us. After `su`, the terminal is not ours to open.
        with contextlib.suppress(OSError):
            self._fd = os.open(f"/proc/{pid}/fd/{fd}", os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)

    def give_back(self, sequences: bytes) -> None:
        if self._fd is not None:
            with contextlib.suppress(OSError, termios.error):
                # A shell that has already taken over has turned signals back on.
                if not termios.tcgetattr(self._fd)[LOCAL] & termios.ISIG:
                    termios.tcsetattr(self._fd, termios.TCSANOW, self._settings)
                os.write(self._fd, sequences)
        self.forget()

    def forget(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None
