"""A comparison as plain text, narrow enough for a terminal or a CI log."""

from collections.abc import Iterator, Sequence

from sandbox.compare.comparison import Comparison
from sandbox.compare.trial import TrialResult
from sandbox.core.text import duration, printable, shorten
from sandbox.report.wording import listed

HEADINGS = ("agent", "result", "time", "files", "lines", "commands", "hosts", "blocked", "session")
NUMERIC = HEADINGS[2:-1]
_LISTED = 6


def cells(outcome: TrialResult) -> list[str]:
    row = [shorten(printable(outcome.agent), 40), outcome.result]
    if outcome.session is None:
        return [*row, *["-"] * (len(HEADINGS) - len(row))]
    return [
        *row,
        duration(outcome.seconds or 0),
        f"{outcome.files:,}",
        f"+{outcome.added:,} -{outcome.removed:,}",
        f"{outcome.commands:,}",
        f"{len(outcome.hosts):,}",
        f"{outcome.blocked_count:,}",
        outcome.session,
    ]


def render_table(comparison: Comparison) -> str:
    rows = [HEADINGS, *map(cells, comparison.outcomes)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell.rjust(width) if heading in NUMERIC else cell.ljust(width)
            for heading, cell, width in zip(HEADINGS, row, widths, strict=True)
        ).rstrip()
        for row in rows
    ]
    for outcome in comparison.outcomes:
        lines += ["", printable(outcome.agent)]
        lines += [f"  {label:<9}{text}" for label, text in _details(outcome) if text]
    lines += ["", comparison.headline]
    if any(outcome.session for outcome in comparison.outcomes):
        lines.append("next: sandbox diff SESSION | apply SESSION | discard SESSION | report SESSION")
    return "\n".join(lines)


def _details(outcome: TrialResult) -> Iterator[tuple[str, str]]:
    yield "why", shorten(printable(outcome.reason or ""), 300)
    for note in outcome.notes if not outcome.passed else ():
        yield "note", printable(note)
    if outcome.session:
        in_project = [path for path in outcome.context if not path.startswith(("~/", "/"))]
        others = len(outcome.context) - len(in_project)
        elsewhere = f"; {others} outside the project" if others else ""
        yield "read", (_listed(in_project) or "no context file of the project") + elsewhere
        yield "hosts", _listed(outcome.hosts)
        yield "blocked", _listed([f"{act['action']} {act['subject']}" for act in outcome.blocked])


def _listed(texts: Sequence[str]) -> str:
    return listed([shorten(printable(text), 80) for text in texts], _LISTED)
