"""What `diff`, `undo` and `apply` say and ask."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from stat import S_IMODE

from sandbox.changes.diff.review import ProgressCallback, SessionReview
from sandbox.changes.restore.plan import RestorePlan, RestoreRefusal
from sandbox.changes.timeline.timeline import WHOLE, CheckpointSpan
from sandbox.changes.versions.ledger import git_folder_of
from sandbox.changes.versions.state import is_folder
from sandbox.changes.versions.transactions import RestoreStep
from sandbox.changes.versions.tree import split
from sandbox.cli.progress import progress
from sandbox.core.errors import SandboxError
from sandbox.core.text import files_and_folders, printable
from sandbox.record.sessions import SessionFolder

INCOMPLETE = 1

_LINES = 30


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


def show_plan(review: SessionReview, plan: RestorePlan, verbs: tuple[str, str], whole: bool) -> None:
    """`verbs` are those for a path that appears and for one that is replaced."""
    ignored = {entry.path for entry in review.entries if entry.ignored}
    steps = {step.path: step for step in plan.steps}
    many = len(steps) > _LINES and not whole
    rows: dict[tuple[str, str], list[bool]] = {}
    rows_of: dict[str, tuple[str, str]] = {}
    for step in plan.steps:
        verb, name = _row(step, verbs)
        if not whole and (repository := git_folder_of(step.path)):
            verb, name = (
                _row(steps[repository], verbs) if repository in steps else (verbs[1], repository + "/")
            )
        elif many and (parent := rows_of.get(split(step.path)[0])) and parent[0] == verb:
            name = parent[1]
        rows_of[step.path] = (verb, name)
        rows.setdefault((verb, name), []).append(is_folder(step.wanted or step.current))
    ordered = sorted(rows.items(), key=lambda row: row[0][1].rstrip("/") in ignored)
    lines = [
        f"{verb:<8} {name}" + (f" ({files_and_folders(kinds)})" if len(kinds) > 1 else "")
        for (verb, name), kinds in ordered
    ]
    print_some(lines, whole)
    sys.stdout.flush()  # a plan that cannot be shown is not carried out


def show_left(heading: str, left: Iterable[RestoreRefusal], whole: bool = False) -> None:
    """Paths in one git folder that are left for the same reason make one line."""
    groups: dict[tuple[str, str], set[str]] = {}
    for refusal in left:
        repository = None if whole else git_folder_of(refusal.path)
        groups.setdefault((repository or refusal.path, refusal.reason), set()).add(refusal.path)
    lines = [
        f"{f'{top}/' if len(paths) > 1 else min(paths)}: {reason}" for (top, reason), paths in groups.items()
    ]
    if lines:
        print(heading)
        print_some(lines, whole)


def print_some(lines: list[str], whole: bool) -> None:
    for line in lines if whole else lines[:_LINES]:
        print(" ", printable(line))
    if not whole and len(lines) > _LINES:
        print(f"  and {len(lines) - _LINES:,} more; --dry-run lists them all")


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


def _row(step: RestoreStep, verbs: tuple[str, str]) -> tuple[str, str]:
    return _verb(step, verbs), step.path + "/" * is_folder(step.wanted or step.current)


def _verb(step: RestoreStep, verbs: tuple[str, str]) -> str:
    current, wanted = step.current, step.wanted
    if not current or not wanted:
        return verbs[0] if wanted else "remove"
    only_mode = step.link_to == step.path or (is_folder(current) and is_folder(wanted))
    return f"mode {S_IMODE(wanted.mode):03o}" if only_mode else verbs[1]
