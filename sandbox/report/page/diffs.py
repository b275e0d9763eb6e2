"""Patches as HTML."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import groupby
from typing import Protocol

from markupsafe import Markup, escape

from sandbox.core.text import printable, shorten
from sandbox.record.rows import Change
from sandbox.report.page.budget import ByteBudget

MOST_LINES = 400
_LONGEST_LINE = 500
_MOST_CHARACTERS = 15_000
_TAGS = {"+": "ins", "-": "del", "@": "i"}
_LOCK_FILE = re.compile(r"[.-]lock(b|\.json|\.yaml)?$|go\.sum$|\.min\.(js|css)$|\.map$")

PatchOf = tuple[Change, Callable[[], str]]


class Patches(Protocol):
    def between(self, first: int, last: int | None) -> AbstractContextManager[list[PatchOf]]: ...


def is_machine_written(path: str) -> bool:
    return bool(_LOCK_FILE.search(path))


def diffs_of(changes: Sequence[PatchOf], budget: ByteBudget) -> dict[str, Markup]:
    """By path. Small edits get the budget first."""

    def rank(patch: PatchOf) -> tuple[bool, bool, int]:
        change = patch[0]
        lines = (change.added or 0) + (change.removed or 0)
        return is_machine_written(change.path), change.change in ("created", "deleted"), lines

    ranked = sorted(changes, key=rank)
    return {change.path: Markup(budget.take(_as_html(make()))) for change, make in ranked if budget}


def _as_html(patch: str) -> str:
    lines = patch.rstrip("\n").split("\n")
    start = next((index for index, line in enumerate(lines) if line.startswith("@@")), len(lines))
    notes = [
        line for line in lines[:start] if line.startswith(("old mode", "new mode", "Binary", "Not shown"))
    ]
    body = lines[start : start + MOST_LINES]
    if all(line.endswith("\r") for line in body if not line.startswith(("@@", "\\"))):
        body = [line.removesuffix("\r") for line in body]
    shown, characters = [], 0
    for line in body:
        shown.append(shorten(printable(line[: _LONGEST_LINE + 1].expandtabs(4)), _LONGEST_LINE))
        if (characters := characters + len(shown[-1])) > _MOST_CHARACTERS:
            break
    if (rest := len(lines) - start - len(shown)) > 0:
        shown.append(f"@@ {rest:,} more lines are in `sandbox diff`")
    parts = [f"<i>{escape(shorten(printable(note), _LONGEST_LINE))}</i>" for note in notes]
    for tag, run in groupby(shown, key=lambda line: _TAGS.get(line[:1], "span")):
        text = "\n".join(run)
        parts.append(f"<{tag}>{escape(text)}\n</{tag}>")
    return f'<pre class="diff">{"".join(parts)}</pre>' if parts else ""
