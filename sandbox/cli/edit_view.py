"""What `diff`, `undo` and `apply` say and ask."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from sandbox.changes.diff.review import ProgressCallback, SessionReview
from sandbox.changes.restore.plan import RestorePlan, RestoreRefusal
from sandbox.changes.restore.wording import FEW_LINES, first_lines, left_lines, plan_lines
from sandbox.changes.timeline.timeline import WHOLE, CheckpointSpan
from sandbox.cli.progress import progress
from sandbox.core.errors import SandboxError
from sandbox.core.text import printable
from sandbox.record.sessions import SessionFolder

INCOMPLETE = 1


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


def show_plan(review: SessionReview, plan: RestorePlan, verbs: tuple[str, ...], whole: bool) -> None:
    print_some(plan_lines(review, plan, verbs, whole), whole)
    sys.stdout.flush()  # a plan that cannot be shown is not carried out


def show_left(heading: str, left: Iterable[RestoreRefusal], whole: bool = False) -> None:
    if lines := left_lines(left, whole):
        print(heading)
        print_some(lines, whole)


def print_some(lines: list[str], whole: bool) -> None:
    for line in lines if whole else first_lines(lines, FEW_LINES, "; --dry-run lists them all"):
        print(" ", printable(line))


def ask(question: str, choices: str = "y/N") -> str:
    """`y`, `a`, `q` or `n`. Any other word is a no: `abort` must not pass for `all`."""
    print(f"{question} [{choices}] ", end="", flush=True)
    answer = sys.stdin.readline()
    if not answer:
        print()
        raise SandboxError("no answer came, so nothing was changed; --yes skips the question")
    typed = answer.strip().lower() or "no"
    return typed[0] if any(word.startswith(typed) for word in ("yes", "all", "quit")) else "n"


def confirm(question: str) -> None:
    if ask(question) != "y":
        raise SandboxError("nothing was changed", INCOMPLETE)
