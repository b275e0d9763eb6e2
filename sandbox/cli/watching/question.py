"""One request in the words of the usual prompt, but whole: it scrolls where that one would be cut. No I/O."""

from sandbox.cli.watching.following import WatchedSession
from sandbox.core.ipc.requests import Request
from sandbox.core.text import cells
from sandbox.terminal import prompt
from sandbox.terminal.drawing import BOLD, PLAIN, ScreenRow

_BOUNDLESS = 1 << 30
_INDENT = "    "


class RequestPage:
    def __init__(self, session: WatchedSession, request: Request) -> None:
        self.session, self.request = session, request
        self._lines = prompt.question_lines(request, _BOUNDLESS, _BOUNDLESS)
        self._rows: list[ScreenRow] = []
        self._width = self._height = self._top = 0
        self._shown = 0  # rows from the first on, with none skipped

    @property
    def was_shown_whole(self) -> bool:
        return 0 < len(self._rows) <= self._shown

    def scroll(self, key: str) -> None:
        self._top += {"up": -1, "down": 1, "page up": -self._height, "page down": self._height}.get(key, 0)

    def rows(self, height: int, width: int) -> list[ScreenRow]:
        if width != self._width:
            self._width, self._top, self._shown = width, 0, 0
            self._rows = [
                ScreenRow(part, BOLD if place < 2 else PLAIN)
                for place, line in enumerate(self._lines)
                for part in _wrapped(line, width)
            ]
        self._height = height
        self._top = max(min(self._top, self._shown, len(self._rows) - height), 0)
        if width >= len(_INDENT) + 2:  # else some characters have no room
            self._shown = max(self._shown, self._top + height)
        return self._rows[self._top : self._top + height]


def _wrapped(line: str, width: int) -> list[str]:
    """A continuation row is indented, so that it cannot pass for one of the prompt's own lines."""
    parts, used = [""], 0
    for character in line:
        if used + (size := cells(character)) > width:
            parts.append(_INDENT)
            used = len(_INDENT)
        parts[-1] += character
        used += size
    return parts
