"""The sandbox's terminal output, and inotify's events, whose names the sandbox chooses."""

import re
import struct

from fuzz.target import FuzzTarget, pieces
from sandbox.core.linux import inotify
from sandbox.terminal.screen import KEPT_OUTPUT, LONGEST_SEQUENCE, Screen

# A control string (the clipboard, a title), a request for a report, ENQ or the bell.
_NOT_DRAWING = re.compile(rb"\x1b[]P_^X]|\x1b\[[0-?]*[cnt]|[\x05\x07]")


def check_screen(data: bytes) -> None:
    """A replay is bounded and only draws, and does not depend on how the output was cut."""
    whole, cut = Screen(), Screen()
    whole.feed(data)
    for piece in pieces(data):
        cut.feed(piece)
    for screen in (whole, cut):
        replay = screen.replay()
        assert len(replay) <= 2 * KEPT_OUTPUT + 2 * LONGEST_SEQUENCE and len(screen.leave()) <= 1024
        assert not _NOT_DRAWING.search(replay.removesuffix(screen.unfinished))
    if len(data) <= LONGEST_SEQUENCE:
        assert (whole.leave(), whole.replay()) == (cut.leave(), cut.replay())


def screen_seeds() -> list[bytes]:
    return [
        b"\x1b[?1049h\x1b[?25l\x1b[?1000;2004h\x1b[2;20r\x1b[1;31mred\x1b[0m\r\n\x1b[?1049l",
        b"\x1b[>1u\x1b[=3;1u\x1b[<u\x1b[>4;2m\x1b[3 q\x1b=\x1b(0\x1bc",
        b"\x1b]52;c;AAAA\x07\x1bP+q\x1b\\\x1b[6n\x1b[c\x05" + "é€😀".encode(),
    ]


def check_inotify(data: bytes) -> None:
    """Only the kernel frames these events, so the input is their names. Each comes back as it went in."""
    names = [name[:255] for name in data.split(b"\0")]
    events = [(number, inotify.CREATE, len(name), name) for number, name in enumerate(names)]
    framed = []
    for *numbers, name in events:
        padded = name and name.ljust((len(name) // 16 + 1) * 16, b"\0")
        framed.append(struct.pack("iIII", *numbers, len(padded)) + padded)
    assert list(inotify.parse(b"".join(framed))) == events


def inotify_seeds() -> list[bytes]:
    return [b"a\0\0" + b"b" * 16 + b"\0\xff\n", b"c" * 255]


TARGETS = {
    "screen": FuzzTarget(check_screen, screen_seeds, 2 * KEPT_OUTPUT, timeout=30),
    "inotify": FuzzTarget(check_inotify, inotify_seeds, 1 << 19),
}
