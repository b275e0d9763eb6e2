"""The report for a terminal, and its brief form in Markdown."""

import os
import re
import time
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple, TextIO

from sandbox.core.text import cells, command_line, padded, printable, shorten
from sandbox.report import phrases, wording
from sandbox.report.reading import Report

PROCESSES_SHOWN = 40
_DEEPEST_INDENT = 16

BOLD, DIM, RED, YELLOW = "1", "2", "31", "33"


class Layout(NamedTuple):
    width: int = 160
    colour: bool = False
    everything: bool = False

    @classmethod
    def of(cls, stream: TextIO, everything: bool) -> "Layout":
        if not stream.isatty():
            return cls(everything=everything)
        colour = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        return cls(max(os.get_terminal_size(stream.fileno()).columns, 80), colour, everything)

    def paint(self, text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if self.colour else text

    def first(self, items: list[phrases.Part], count: int) -> list[phrases.Part]:
        return items if self.everything else items[:count]

    def more(self, count: int, where: str = "sandbox report --all") -> Iterator[str]:
        if count:
            yield self.paint(f"  … and {count:,} more ({where})", DIM)


def text_report(report: Report, layout: Layout) -> Iterator[str]:
    session = report["session"]
    title = f"{phrases.program(report)} {phrases.fate(report)}"
    name = f" {printable(session['name'])!r}" if session["name"] else ""
    yield layout.paint(f"{title} (session {session['id']}{name})", BOLD)
    yield f"  command  {command_line(session['command'], layout.width - 11)}"
    yield f"  project  {printable(session['project'])}"
    started = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(session["started"]))
    yield f"  started  {started}, observed at level {session['observe']}"
    yield f"  ran      {phrases.usage(report)}"
    changed = phrases.changes_title(report)
    sections = {
        "Needs attention": list(_attention(report, layout)) or ["  nothing"],
        f"{changed}: {report['totals']['changed'] or 'none'}": list(_changes(report, layout)),
        "Checkpoints": list(_checkpoints(report, layout)) or None,
        "Network": list(_network(report, layout)) or None,
        "Decisions": [f"  {d['action']:<7} {d['text']}" for d in report["decisions"]] or None,
        "Processes": list(_processes(report, layout)) or None,
    }
    for title, lines in sections.items():
        if lines is not None:
            yield from ("", layout.paint(title, BOLD), *lines)


def _attention(report: Report, layout: Layout) -> Iterator[str]:
    indent = " " * 16
    for kind, group in groupby(report["attention"], key=lambda item: item["kind"]):
        items = list(group)
        shown = layout.first(items, 10)
        for item in shown:
            label = layout.paint(f"{phrases.label(item):<13}", RED if kind in phrases.GRAVE else YELLOW)
            what = phrases.what(item)
            line = f"  {label} {what}"
            if actor := phrases.actor(item):
                line += layout.paint(f"  ({shorten(actor, max(layout.width - len(what) - 20, 24))})", DIM)
            yield line
            if why := phrases.why(item):
                yield indent + layout.paint(why, DIM)
        yield from layout.more(len(items) - len(shown))
    yield from layout.more(report["omitted"]["attention"], "sandbox log --blocked, sandbox diff --stat")
    if any(item["kind"] in ("blocked", "quarantined") and not item["held"] for item in report["attention"]):
        yield layout.paint(
            f"  What would allow the blocked acts: sandbox learn {report['session']['id']}", DIM
        )


def _changes(report: Report, layout: Layout) -> Iterator[str]:
    changes = report["changes"] if layout.everything else phrases.main_changes(report)
    shown = layout.first(changes, 30)
    paths = [phrases.changed_path(change) for change in shown]
    path_width = min(max(map(len, paths), default=0), layout.width // 2)
    lines_width = max((len(phrases.changed_lines(change)) for change in shown), default=0)
    for change, path in zip(shown, paths, strict=True):
        start = (
            f"  {change['change']:<9} {path:<{path_width}}  {phrases.changed_lines(change):<{lines_width}}  "
        )
        command = change["command"] or f"({phrases.no_process(report)})"
        yield start + layout.paint(shorten(command, max(layout.width - len(start), 24)), DIM)
    yield from layout.more(len(changes) - len(shown))
    yield from layout.more(report["omitted"]["changes"], "sandbox diff --stat")


def _checkpoints(report: Report, layout: Layout) -> Iterator[str]:
    every, session = phrases.main_checkpoints(report), report["session"]["id"]
    shown = every if layout.everything else every[-15:]
    labels = [shorten(phrases.checkpoint_label(each), layout.width // 2) for each in shown]
    width = max(map(cells, labels), default=0)
    for each, label in zip(shown, labels, strict=True):
        start = f"  {each['number']:>{len(str(shown[-1]['number']))}}  {padded(label, width)}  "
        summary = shorten(each["summary"], max(layout.width - len(start), 24))
        yield start + layout.paint(summary, DIM) if summary else start.rstrip()
    if shown:
        yield from layout.more(
            len(every) - len(shown) + report["omitted"]["checkpoints"], "sandbox checkpoints"
        )
        yield layout.paint(f"  To go back to just before one: sandbox undo {session} --to NUMBER", DIM)


def _network(report: Report, layout: Layout) -> Iterator[str]:
    used = [host for host in report["hosts"] if not host["refused"]]
    refused = [host for host in report["hosts"] if host["refused"]]
    kept = {host["host"] for host in layout.first(used, 15) + layout.first(refused, 15)}
    shown = [host for host in report["hosts"] if host["host"] in kept]
    width = min(max((len(phrases.host_name(host)) for host in shown), default=0), 40)
    for host in shown:
        line = f"  {phrases.host_name(host):<{width}}  {phrases.host_use(host)}"
        if host["programs"]:
            line += layout.paint(f"  ({', '.join(host['programs'])})", DIM)
        yield line + (f"  to allow it: {host['allow']}" if host["allow"] else "")
    yield from layout.more(len(report["hosts"]) - len(shown))
    yield from (f"  {wording.unserved(port)}" for port in report["unserved"])
    for push in report["pushes"]:
        yield f"  push {phrases.push_line(push)}"
    if report["listening"]:
        yield f"  listened on {printable(', '.join(report['listening']))}"


def _processes(report: Report, layout: Layout) -> Iterator[str]:
    for node in report["processes"]:
        indent = "  " * (1 + min(node["depth"], _DEEPEST_INDENT))
        mark = f"  [exit {node['status']}]" if node["status"] else ""
        if node["outcome"] != "done":
            mark = f"  [{node['outcome']}]"
        command = shorten(node["command"], max(layout.width - len(indent) - len(mark), 24))
        yield (
            indent + command + (mark and layout.paint(mark, RED if node["outcome"] == "blocked" else YELLOW))
        )
        if node["folded"]:
            yield layout.paint(f"{indent}  + {phrases.folded(node)}", DIM)
    yield from layout.more(report["omitted"]["processes"], "sandbox log --kind process")


def brief_report(report: Report) -> Iterator[str]:
    """At most 40 lines: 3 to open, 14 on attention, 13 on changes, 7 on the network, 2 to close."""
    session = report["session"]
    yield f"### {_code(phrases.program(report))} {phrases.fate(report)}"
    yield ""
    yield f"{phrases.usage(report)}."
    items = _one_of_each_kind_first(report["attention"])
    yield from _list("Needs attention", [_brief_item(item) for item in items], 11)
    changes = [
        f"{c['change']} {_code(phrases.changed_path(c))} {phrases.changed_lines(c)}".rstrip()
        + (f", by {_code(c['command'], 60)}" if c["command"] else f" ({phrases.no_process(report)})")
        for c in phrases.main_changes(report)
    ]
    verb = "Staged" if session["stage"] else "Changed"
    changed = f"{verb}{phrases.since(report)}: {report['totals']['changed'] or 'nothing'}"
    yield from _list(changed, changes, 10) if changes else ("", f"**{changed}**")
    hosts = [_brief_host(host) for host in report["hosts"]]
    hosts += map(wording.unserved, report["unserved"])
    yield from _list("Network", hosts, 4)
    yield ""
    yield f"The rest: `sandbox report {session['id']}`"


def _one_of_each_kind_first(items: list[phrases.Part]) -> list[phrases.Part]:
    ranked = [pair for _, group in groupby(items, key=lambda item: item["kind"]) for pair in enumerate(group)]
    return [item for _, item in sorted(ranked, key=lambda pair: pair[0])]


def _brief_host(host: phrases.Part) -> str:
    use = phrases.host_use(host)  # an error may quote a server
    return f"{_code(phrases.host_name(host))}: {_code(use, 200) if host['failed'] else use}"


def _brief_item(item: phrases.Part) -> str:
    text = f"{phrases.label(item)}: {_code(phrases.what(item))}"
    if (actor := phrases.actor(item)) and actor != wording.NO_PROCESS:
        text += f", by {_code(actor, 60)}"
    return text + (f" ({_code(item['rule'], 60)})" if item["rule"] else "")


def _list(title: str, items: list[str], count: int) -> Iterator[str]:
    if items:
        yield from ("", f"**{title}**", *(f"- {item}" for item in items[:count]))
    if len(items) > count:
        yield f"- and {len(items) - count:,} more"


def _code(text: str, width: int = 120) -> str:
    """A code span that nothing in `text` can end."""
    text = shorten(printable(text), width)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"
