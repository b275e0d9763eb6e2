"""Editors show an agent's text as Markdown, and some fetch its images, from outside the network's wall."""

import re
from collections.abc import Sequence

_MOST_STREAMS = 10_000


def without_images(text: str) -> str:
    """Every form of image begins with `![`. A space between them harms code least, as in `vec! [1]`."""
    return text.replace("![", "! [")


def as_code(text: str, is_block: bool = False) -> str:
    """Shown letter for letter."""
    fence = "`" * max(3 if is_block else 1, 1 + max(map(len, re.findall("`+", text)), default=0))
    gap = "\n" if is_block else " " * ("`" in text)
    return f"{fence}{gap}{text}{gap}{fence}"


class ChunkBoundaries:
    """Keeps an image from forming where an editor joins one chunk of text to an earlier one."""

    def __init__(self) -> None:
        self._open: set[int] = set()  # the streams whose text ends with "!"

    def joined_safely(self, text: str, stream: Sequence[str | None]) -> str:
        """`stream` goes from its widest name to its narrowest. An editor may join chunks by any of them."""
        names = {hash(tuple(stream[:length])) for length in range(1, len(stream) + 1)}
        is_full = len(self._open) >= _MOST_STREAMS  # from then on, every stream counts as open
        if text.startswith("[") and (is_full or names & self._open):
            text = f" {text}"
        if text.endswith("!") and not is_full:
            self._open |= names
        elif text and not is_full:
            self._open -= names
        return text
