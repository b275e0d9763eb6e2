"""Checkpoints that the sandbox causes: their labels are hostile text, and their number is bounded."""

import re
from collections.abc import Callable
from time import monotonic
from typing import Literal, Protocol

from sandbox.core.ipc.events import Gap

MarkedKind = Literal["prompt", "command"]

# How many may come at once, and how many a second after that.
LIMITS: dict[MarkedKind, tuple[int, int]] = {"prompt": (100, 1), "command": (5000, 100)}

# Lone surrogates that `os.fsencode` refuses. JSON can spell them.
_STANDS_FOR_NO_BYTE = re.compile("[\ud800-\udc7f\udd00-\udfff]")


class CheckpointLog(Protocol):
    """It redacts and shortens each label."""

    def checkpoint(self, kind: MarkedKind, label: str) -> int: ...
    def relabel(self, number: int, label: str) -> None: ...


class BoundedLog:
    """`log` is None in a session that keeps no versions."""

    def __init__(self, log: CheckpointLog | None, note: Callable[[Gap], None]) -> None:
        self._log = log
        self._buckets = {kind: _TokenBucket(kind, *limit, note) for kind, limit in LIMITS.items()}

    def mark(self, kind: MarkedKind, text: str) -> int:
        """The new checkpoint's number, or 0 if none was made."""
        if self._log is None or not self._buckets[kind].take():
            return 0
        return self._log.checkpoint(kind, _label(text))

    def relabel(self, number: int, text: str) -> None:
        if self._log:
            self._log.relabel(number, _label(text))


def _label(text: str) -> str:
    return _STANDS_FOR_NO_BYTE.sub("\ufffd", text.strip())


class _TokenBucket:
    """Running out is an event, once until the bucket is full again."""

    def __init__(self, kind: MarkedKind, burst: int, per_second: int, note: Callable[[Gap], None]) -> None:
        self._kind, self._burst, self._per_second, self._note = kind, burst, per_second, note
        self._left, self._counted_at, self._said = float(burst), monotonic(), False

    def take(self) -> bool:
        now = monotonic()
        self._left = min(self._burst, self._left + (now - self._counted_at) * self._per_second)
        self._counted_at, self._said = now, self._said and self._left < self._burst
        if self._left >= 1:
            self._left -= 1
            return True
        if not self._said:
            self._said = True
            limit = f"{self._burst:,} at once and {self._per_second} a second"
            self._note(Gap(f"checkpoints for {self._kind}s, beyond {limit}", None))
        return False
