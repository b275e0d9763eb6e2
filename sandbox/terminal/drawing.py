"""Turns rows of text into bytes for a terminal. All text is escaped and cut to size here. No I/O."""

from collections.abc import Sequence
from typing import NamedTuple
from unicodedata import east_asian_width

from sandbox.core.text import printable

PLAIN, BOLD, DIM, REVERSE, RED, GREEN, CYAN = "0", "1", "2", "7", "31", "32", "36"
_COLOURS = (RED, GREEN, CYAN)

# With wrapping off, a character that is wider than we think cannot push the other rows about.
# Pastes are bracketed, so that their letters are no keys.
BEGIN, END = b"\x1b[?25l\x1b[?7l\x1b[?2004h", b"\x1b[0m\x1b[?2004l\x1b[?7h\x1b[?25h"


class ScreenRow(NamedTuple):
    text: str
    style: str = PLAIN


def fitted(text: str, width: int) -> str:
    """Exactly `width` cells."""
    if width <= 0:
        return ""
    text = printable(text[: width + 1])
    cells = [1 + (east_asian_width(character) in "WF") for character in text]
    if (used := sum(cells)) > width:
        while used >= width:
            used -= cells.pop()
        text, used = text[: len(cells)] + "…", used + 1
    return text + " " * (width - used)


def hints(choices: Sequence[str], width: int) -> str:
    """A line of keys. If it is too wide, some between the first and the last are left out."""
    kept = list(choices)
    while len(kept) > 2 and len("  ".join(kept)) >= width:
        del kept[-2]
    return " " + "  ".join(kept)


def body_height(height: int) -> int:
    return max(height - 2, 1)


def filled(rows: list[ScreenRow], height: int) -> list[ScreenRow]:
    return rows + [ScreenRow("")] * (height - len(rows))


def page_rows(title: str, body: list[ScreenRow], footer: ScreenRow, height: int) -> list[ScreenRow]:
    """In a window of two rows the title goes, and in one of a single row the footer too."""
    rows = [*filled(body, body_height(height)), footer]
    return [ScreenRow(title, f"{BOLD};{REVERSE}"), *rows] if height > 2 else rows[:height]


def frame(rows: Sequence[ScreenRow], columns: int, colour: bool) -> bytes:
    drawn = (
        f"\x1b[{place}H\x1b[0;{style if colour or style not in _COLOURS else PLAIN}m{fitted(text, columns)}"
        for place, (text, style) in enumerate(rows, 1)
    )
    return "".join(drawn).encode() + b"\x1b[0m"
