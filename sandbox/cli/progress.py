"""Shows that a long operation is going on."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

_QUIET_SECONDS = 0.5
_REDRAW_SECONDS = 0.1


@contextlib.contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the count so far. It draws on a terminal only, and leaves nothing."""
    due, drawn = time.monotonic() + _QUIET_SECONDS, False

    def show(done: int) -> None:
        nonlocal due, drawn
        if time.monotonic() >= due and sys.stderr.isatty():
            due, drawn = time.monotonic() + _REDRAW_SECONDS, True
            of_total = f" of {total:,}" if total else ""
            print(f"\r\x1b[K{label}: {done:,}{of_total}", end="", file=sys.stderr, flush=True)

    try:
        yield show
    finally:
        if drawn:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
