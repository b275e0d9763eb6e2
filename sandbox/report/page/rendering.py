"""Puts the page together."""

import base64
import hashlib
import time
from pathlib import Path

import jinja2
from markupsafe import Markup

from sandbox.core import text
from sandbox.core.errors import SandboxError
from sandbox.report import phrases, undo_lines, wording
from sandbox.report.page import activity, budget
from sandbox.report.page.diffs import Patches, diffs_of, is_machine_written
from sandbox.report.page.outline import Outline
from sandbox.report.reading import Reading

ASSETS = Path(__file__).with_name("assets")
PROCESSES_SHOWN = 2000


def style_sheet() -> str:
    return (ASSETS / "page.css").read_text("utf-8")


def render_page(reading: Reading, patches: Patches) -> str:
    report = reading.report(PROCESSES_SHOWN)
    outline, events = Outline(reading, report), activity.Activity(reading)
    files = sorted(phrases.main_changes(report), key=lambda change: is_machine_written(change["path"]))
    diffs: dict[str, Markup] = {}
    obstacle = ""
    try:
        with patches.between(0, None) as changes:
            listed = {change["path"] for change in files}
            diffs = diffs_of([each for each in changes if each[0].path in listed], budget.ByteBudget("diffs"))
        outline.compare(patches)
    except (SandboxError, OSError) as error:
        obstacle = text.printable(str(error))
    style, script = style_sheet(), (ASSETS / "page.js").read_text("utf-8")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(printable=text.printable, shorten=text.shorten)
    environment.filters["number"] = "{:,}".format
    environment.globals.update(
        report=report,
        session=report["session"],
        outline=outline,
        events=events,
        phrases=phrases,
        undo_lines=undo_lines,
        ByteBudget=budget.ByteBudget,
        groups=budget.groups,
        anchors={change["path"]: f"file-{index}" for index, change in enumerate(files)},
        shared_budgets={part: budget.ByteBudget(part) for part in ("in turns", "processes")},
    )
    return environment.get_template("page.html").render(
        started=time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(reading.info.started)),
        files=files,
        diffs=diffs,
        obstacle=obstacle,
        staged_protected=reading.staged_protected,
        activity=activity,
        is_machine_written=is_machine_written,
        wording=wording,
        text=text,
        style=style,
        script=script,
        policy=f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}",
    )


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
