"""A comparison as one HTML page, with no script and no requests."""

import re
from pathlib import Path

import jinja2

from sandbox import api
from sandbox.changes.diff.patch import file_patches
from sandbox.compare import table
from sandbox.compare.activity import nearest_first
from sandbox.compare.comparison import Comparison
from sandbox.compare.trial import TrialResult
from sandbox.core.text import printable
from sandbox.report.page.rendering import style_sheet

LONGEST_PATCH = 500_000  # characters, for one agent
_COLOURS = r"\x1b\[[0-9;]*m"


def render_page(comparison: Comparison) -> str:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters.update(printable=printable, lines=_lines)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    context = dict.fromkeys(path for outcome in comparison.outcomes for path in outcome.context)
    return template.render(
        comparison=comparison,
        context=sorted(context, key=nearest_first),
        table=table,
        patch_of=_patch,
        style=style_sheet(),
    )


def _lines(text: str) -> list[str]:
    return [printable(line.expandtabs(4)) for line in re.sub(_COLOURS, "", text).strip("\n").splitlines()]


def _patch(outcome: TrialResult) -> str:
    whole = ""
    for _, patch in file_patches(api.find(outcome.session).folder) if outcome.session else ():
        whole += patch
        if len(whole) > LONGEST_PATCH:
            return f"{whole[:LONGEST_PATCH]}\n(cut short: `sandbox diff {outcome.session}` has all of it)"
    return whole
