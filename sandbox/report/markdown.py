"""The report in Markdown. Text from the sandbox stands only in code spans, which it cannot close."""

import re
from collections.abc import Iterator
from itertools import groupby

from sandbox.core.text import printable, shorten
from sandbox.report import phrases, undo_lines, wording
from sandbox.report.reading import Report

# GitHub takes 65,536 characters in a pull request or a comment, and 1 MiB in a job's summary.
_BYTES = {"attention": 20_000, "changes": 18_000, "trees": 3000, "prompts": 8000, "network": 6000}


def markdown_report(report: Report) -> Iterator[str]:
    session, omitted, totals = report["session"], report["omitted"], report["totals"]
    name = session["id"]
    yield from _heading(report)
    yield from ("", "#### Needs attention", "")
    items = [
        _item(item) + (f". {_code(why, 300)}" if (why := phrases.why(item)) else "")
        for item in _one_of_each_kind_first(report["attention"])
    ]
    yield from _fitting(items, "attention", omitted["attention"], f"report {name} --all")
    if not items:
        yield f"{phrases.NOTHING.capitalize()}."
    if walked := phrases.walked(report):
        yield from ("", f"{phrases.WALKED}: {_code(wording.listed(walked, 3), 400)}")
    if unwatched := phrases.unwatched(report):
        yield from ("", unwatched)

    yield from ("", f"#### {phrases.changes_title(report)}: {totals['changed'] or 'none'}", "")
    changes = list(map(_change, phrases.main_changes(report)))
    yield from _fitting(changes, "changes", totals["sources"] - len(changes), f"diff {name} --stat")
    trees = [f"{_code(phrases.tree_name(tree))} {phrases.tree_counts(tree)}" for tree in report["trees"]]
    yield from _fitting(trees, "trees", 0, f"diff {name} --stat --all")

    prompts = [_code(" ".join(prompt["label"].split()), 300) for prompt in report["prompts"]]
    if prompts:
        yield from ("", "#### Prompts", "")
        yield from _fitting(prompts, "prompts", omitted["prompts"], f"checkpoints {name}")
    pushes = [f"push {_code(phrases.push_line(push), 300)}" for push in report["pushes"]]
    if network := pushes + _network(report):
        yield from ("", "#### Network", "")
        yield from _fitting(network, "network", 0, f"log {name} --kind network")
    head = f", head `{session['head']}`" if session["head"] else ""
    back = f" To take it back: `{undo_lines.of_session(session)}`" if totals["changes"] else ""
    yield from ("", f"Session `{name}`{head}.{back}")


def brief_report(report: Report) -> Iterator[str]:
    """At most 40 lines: 3 to open, 14 on attention, 13 on changes, 7 on the network, 2 to close."""
    session = report["session"]
    yield from _heading(report)
    items = [
        _item(item) + (f" ({_code(item['rule'], 60)})" if item["rule"] else "")
        for item in _one_of_each_kind_first(report["attention"])
    ]
    yield from _list("Needs attention", items, 11)
    changes = list(map(_change, phrases.main_changes(report)))
    verb = "Staged" if session["stage"] else "Changed"
    changed = f"{verb}{phrases.since(report)}: {report['totals']['changed'] or 'nothing'}"
    yield from _list(changed, changes, 10) if changes else ("", f"**{changed}**")
    yield from _list("Network", _network(report), 4)
    yield ""
    yield f"The rest: `sandbox report {session['id']}`"


def _heading(report: Report) -> Iterator[str]:
    yield f"### {_code(phrases.program(report))} {phrases.fate(report)}"
    yield ""
    yield f"{phrases.usage(report)}."


def _one_of_each_kind_first(items: list[phrases.Part]) -> list[phrases.Part]:
    ranked = [pair for _, group in groupby(items, key=lambda item: item["kind"]) for pair in enumerate(group)]
    return [item for _, item in sorted(ranked, key=lambda pair: pair[0])]


def _item(item: phrases.Part) -> str:
    text = f"{phrases.label(item)}: {_code(phrases.what(item))}"
    if (actor := phrases.actor(item)) and actor != wording.NO_PROCESS:
        text += f", by {_code(actor, 60)}"
    return text


def _change(change: phrases.Part) -> str:
    text = f"{change['change']} {_code(phrases.changed_path(change))} {phrases.changed_lines(change)}"
    by = f", by {_code(change['command'], 60)}" if change["command"] else f" ({wording.NO_PROCESS})"
    return text.rstrip() + by


def _network(report: Report) -> list[str]:
    def use(host: phrases.Part) -> str:
        text = phrases.host_use(host)  # an error may quote a server
        return _code(text, 200) if host["failed"] else text

    hosts = [f"{_code(phrases.host_name(host))}: {use(host)}" for host in phrases.endpoints(report["hosts"])]
    return [*hosts, *map(wording.unserved, report["unserved"])]


def _list(title: str, items: list[str], count: int) -> Iterator[str]:
    if items:
        yield from ("", f"**{title}**", *(f"- {item}" for item in items[:count]))
    if len(items) > count:
        yield f"- and {len(items) - count:,} more"


def _fitting(items: list[str], part: str, others: int, command: str) -> Iterator[str]:
    room = _BYTES[part]
    for index, item in enumerate(items):
        if (room := room - len(item.encode()) - 3) < 0:
            others += len(items) - index
            break
        yield f"- {item}"
    if others:
        yield f"- and {others:,} more: `sandbox {command}`"


def _code(text: str, width: int = 120) -> str:
    text = shorten(printable(text), width)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"
