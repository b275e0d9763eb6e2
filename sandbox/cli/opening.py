"""Opens a session for review, with a line that shows the progress of the work."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from sandbox.changes.diff.review import ProgressCallback, SessionReview
from sandbox.changes.timeline.timeline import WHOLE, CheckpointSpan
from sandbox.cli.progress import progress
from sandbox.record.sessions import SessionFolder


class _ProgressLine:
    """One line of progress, for whichever stage of the work is going on."""

    def __init__(self) -> None:
        self._line = ExitStack()
        self._label = ""

    def __call__(self, label: str, done: int, total: int) -> None:
        if label != self._label:
            self.clear()
            self._label, self._show = label, self._line.enter_context(progress(label, total))
        self._show(done)
        if done + 1 >= total:
            self.clear()

    def clear(self) -> None:
        self._label = ""
        self._line.close()


@contextmanager
def progress_line() -> Iterator[ProgressCallback]:
    meter = _ProgressLine()
    try:
        yield meter
    finally:
        meter.clear()


@contextmanager
def opened(folder: SessionFolder, span: CheckpointSpan = WHOLE) -> Iterator[SessionReview]:
    with progress_line() as meter, SessionReview(folder, meter, span) as review:
        yield review


@contextmanager
def opened_since(first: SessionFolder) -> Iterator[SessionReview]:
    from sandbox.changes.diff.since import SinceReview

    with progress_line() as meter, SinceReview(first, meter) as review:
        for session in review.unapplied():
            print(f"sandbox: what session {session} has staged and not applied is left out", file=sys.stderr)
        yield review
