"""The two kinds of page, a list with a cursor and a text that scrolls. No I/O of their own."""

import functools
import itertools
import textwrap
import time
from collections.abc import Callable, Iterable, Sequence

from sandbox.core.text import printable, shorten
from sandbox.terminal.drawing import BOLD, CYAN, GREEN, PLAIN, RED, REVERSE, ScreenRow, fitted
from sandbox.terminal.navigation import moved
from sandbox.terminal.rewinding.source import ListedCheckpoint

MOST_DIFF_LINES = 20_000
_LONGEST_LINE = 2000
_SIDEWAYS = 20
_WIDE = 70  # columns from which the list has room for the time
_DIFF_STYLES = {"+": GREEN, "-": RED, "@": CYAN}


class CheckpointList:
    """Oldest first. A prompt stands for its whole turn, with its commands indented below it."""

    def __init__(
        self, checkpoints: Sequence[ListedCheckpoint], summary: Callable[[int, int | None], str]
    ) -> None:
        self._all = self._shown = checkpoints
        self._summary = functools.cache(summary)  # asked only for the rows that come into view
        self._cursor, self._top, self._height = len(checkpoints) - 1, 0, 1
        self.hides_commands = False
        prompts = [each.number for each in checkpoints if each.kind == "prompt"]
        self._first_prompt = prompts[0] if prompts else None
        self._ends: dict[int, int | None] = {}
        for numbers in ([each.number for each in checkpoints], prompts):
            self._ends |= zip(numbers, [*numbers[1:], None], strict=False)

    @property
    def chosen(self) -> ListedCheckpoint:
        return self._shown[self._cursor]

    @property
    def position(self) -> str:
        return f"{self._cursor + 1:,}/{len(self._shown):,}"

    def end_of(self, checkpoint: ListedCheckpoint) -> int | None:
        return self._ends[checkpoint.number]

    def move(self, key: str) -> None:
        self._cursor = moved(self._cursor, key, self._height, len(self._shown) - 1)

    def toggle_commands(self) -> None:
        number, self.hides_commands = self.chosen.number, not self.hides_commands
        others = [each for each in self._all if each.kind != "command"]
        self._shown = others if self.hides_commands and others else self._all
        self._cursor = max(sum(each.number <= number for each in self._shown) - 1, 0)

    def rows(self, height: int, width: int) -> list[ScreenRow]:
        self._height = height
        top = min(self._top, self._cursor, len(self._shown) - height)
        self._top = max(top, self._cursor - height + 1, 0)
        return [self._row(each, width) for each in self._shown[self._top : self._top + height]]

    def _row(self, checkpoint: ListedCheckpoint, width: int) -> ScreenRow:
        number, moment, kind, label = checkpoint
        is_chosen = checkpoint is self.chosen
        start = f"{'>' if is_chosen else ' '}{number:>{len(str(self._all[-1].number)) + 1}}  "
        start += time.strftime("%H:%M:%S  ", time.localtime(moment)) if width >= _WIDE else ""
        label = " ".join(label.split())
        if kind == "command":
            is_in_turn = self._first_prompt is not None and number > self._first_prompt
            label = f"{'  ' * is_in_turn}$ {label}"
        elif kind != "prompt" or not label:
            label = f"({kind}) {label}"
        room = width - len(start)
        summary = self._summary(number, self.end_of(checkpoint))
        text = start + fitted(label, room * 3 // 5 - 2) + "  " + summary
        return ScreenRow(text, REVERSE if is_chosen else BOLD if kind == "prompt" else PLAIN)


class TextPage:
    def __init__(self, lines: Sequence[ScreenRow], wraps: bool = False) -> None:
        self._lines = self._shown = lines
        self._wraps = wraps
        self._top = self._left = 0
        self._height = 1

    @property
    def position(self) -> str:
        count = len(self._shown)
        return f"{min(self._top + self._height, count):,}/{count:,}" if count > self._height else ""

    def move(self, key: str) -> None:
        self._top = moved(self._top, key, self._height, max(len(self._shown) - self._height, 0))
        if not self._wraps:
            self._left = max(self._left + {"left": -_SIDEWAYS, "right": _SIDEWAYS}.get(key, 0), 0)

    def rows(self, height: int, width: int) -> list[ScreenRow]:
        if self._wraps:
            self._shown = [
                ScreenRow(part, style) for text, style in self._lines for part in _wrapped(text, width)
            ]
        self._height, self._top = height, max(min(self._top, len(self._shown) - height), 0)
        in_view = self._shown[self._top : self._top + height]
        return [ScreenRow(text[self._left :], style) for text, style in in_view]


def _wrapped(text: str, width: int) -> list[str]:
    indent = " " * (len(text) - len(text.lstrip(" ")) + 1)
    lines = textwrap.wrap(printable(text), max(width, 10), initial_indent=" ", subsequent_indent=indent)
    return lines or [""]


def diff_page(lines: Iterable[str]) -> TextPage:
    rows, in_header = [], False
    for line in itertools.islice(lines, MOST_DIFF_LINES + 1):
        in_header = line.startswith("diff ") or (in_header and not line.startswith("@@"))
        style = BOLD if in_header else _DIFF_STYLES.get(line[:1], PLAIN)
        rows.append(ScreenRow(shorten(line, _LONGEST_LINE).expandtabs(4), style))
    if len(rows) > MOST_DIFF_LINES:
        rows[-1] = ScreenRow("The rest is left out; `sandbox diff --from` shows it all.", BOLD)
    return TextPage(rows or [ScreenRow(" Nothing changed.")])
