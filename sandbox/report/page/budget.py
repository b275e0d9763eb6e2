"""Keeps the page under 5 MB: each part has its own budget, so a flood of one cannot crowd out another."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

BYTES = {
    "attention": 200_000,
    "files": 2_350_000,  # with their diffs
    "diffs": 800_000,
    "trees": 100_000,
    "turns": 1_400_000,  # with what is in them
    "in turns": 1_000_000,
    "diffs in turns": 400_000,
    "processes": 250_000,
    "network": 100_000,
    "events": 100_000,  # of each of the four lists
}
_IN_A_GROUP = 100


class ByteBudget:
    """True while some is left. The item that uses it up may exceed it."""

    def __init__(self, part: str) -> None:
        self.left, self.items = BYTES[part], 0

    def __bool__(self) -> bool:
        return self.left > 0

    def take(self, html: str) -> str:
        self.left -= len(html.encode())
        return html

    def item(self, caller: Callable[[], str]) -> str:
        """For a template's `call` block. Items may nest."""
        left, html = self.left, caller()
        self.left, self.items = left, self.items + 1
        return self.take(html)


def groups(items: Sequence[T], first: int) -> Iterator[tuple[int, Sequence[T]]]:
    """Each with its first index. The page shows all but the first closed, so that Tab skips their items."""
    yield 0, items[:first]
    for start in range(first, len(items), _IN_A_GROUP):
        yield start, items[start : start + _IN_A_GROUP]
