"""What `undo`, `apply` and `discard` say and ask."""

import sys
from collections.abc import Iterable

from sandbox.changes.diff.review import SessionReview
from sandbox.changes.restore import runner
from sandbox.changes.restore.plan import RestorePlan, RestoreRefusal
from sandbox.changes.restore.wording import FEW_LINES, first_lines, left_lines, plan_lines
from sandbox.changes.versions import transactions
from sandbox.cli.pager import patch_lines
from sandbox.core.errors import INCOMPLETE, SandboxError
from sandbox.core.text import printable


def finish_earlier(review: SessionReview, dry_run: bool, as_json: bool) -> bool:
    """Nothing is planned before an interrupted undo or apply is settled. False if a dry run has left one."""
    transaction = transactions.unfinished(review.folder)
    if transaction and as_json:
        raise SandboxError(
            f"an interrupted {transaction.kind} would be settled first, so there is no plan yet"
        )
    if transaction and dry_run:
        print(f"An interrupted {transaction.kind} would be settled first.")
        return False
    if outcome := runner.settle_earlier(review):
        print(f"sandbox: {printable(outcome)}", file=sys.stderr if as_json else None)
    return True


def show_plan(review: SessionReview, plan: RestorePlan, verbs: tuple[str, ...], whole: bool) -> None:
    print_some(plan_lines(review, plan, verbs, whole), whole)
    sys.stdout.flush()  # a plan that cannot be shown is not carried out


def show_patch(patch: Iterable[bytes]) -> None:
    for line in patch_lines(patch, colour=sys.stdout.isatty()):
        print(line)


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


def ask_to_apply(what: str) -> str:
    return ask(f"Apply {printable(what)}?", "y/N, a: all the rest, q: none of the rest")


def confirm(question: str) -> None:
    if ask(question) != "y":
        raise SandboxError("nothing was changed", INCOMPLETE)
