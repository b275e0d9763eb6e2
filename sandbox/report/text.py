"""The report for a terminal."""

import os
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
        "Needs attention": [
            *(list(_attention(report, layout)) or [f"  {phrases.NOTHING}"]),
            *(layout.paint(f"  {line}", DIM) for line in _coverage(report)),
        ],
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


def _coverage(report: Report) -> Iterator[str]:
    if walked := phrases.walked(report):
        yield f"{phrases.WALKED}: {wording.listed(walked, 3)}"
    if unwatched := phrases.unwatched(report):
        yield unwatched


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
    if layout.everything:
        yield from layout.more(report["omitted"]["changes"], "sandbox diff --stat --all")
        return
    yield from layout.more(report["totals"]["sources"] - len(shown))
    trees = [tree for tree in report["trees"] if tree["why"] in ("generated", "large")]
    for tree in trees[:10]:
        yield layout.paint(f"  {'folded':<9} {phrases.tree_name(tree)}  {phrases.tree_counts(tree)}", DIM)
    yield from layout.more(len(trees[10:]))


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
    width = min(max((len(phrases.host_name(host)) for host in phrases.endpoints(shown)), default=0), 40)
    for host in phrases.endpoints(shown):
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
