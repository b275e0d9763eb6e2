"""The parts of a report as inert single lines, for the terminal, Markdown and the page alike."""

from collections.abc import Mapping
from typing import Any

from sandbox.core.text import duration, plural, printable, shorten, size
from sandbox.record.rows import Change
from sandbox.record.sessions import Info
from sandbox.report import wording
from sandbox.report.reading import Report
from sandbox.report.wording import NO_PROCESS

Part = Mapping[str, Any]

LABELS = {"mask": "hidden file", "gap": "missed", "build": "build or CI", "unsaved": "no original"}
GRAVE = ("damaged", "ended", "secret", "quarantined", "mask", "push", "blocked", "protected")
NOTHING = "nothing, in what was watched"
WALKED = "Hidden files that a walk of the tree opened in passing"
_WHY_FOLDED = {
    "git": "git's own",
    "generated": "a generated tree",
    "ignored": "ignored by git",
    "scattered": "ignored by git",
    "large": "a large folder that came or went whole",
}


def program(report: Report) -> str:
    return wording.base_name(report["session"]["command"][0])


def fate(report: Report) -> str:
    """Such as `exited 0 after 4m12s`."""
    session = report["session"]
    if session["state"] == "running":
        return "is still running"
    if session["state"] == "interrupted":
        return f"was interrupted after {duration(session['duration'])}"
    return wording.ending(Info(**{field: session[field] for field in Info._fields}))


def usage(report: Report) -> str:
    session, totals = report["session"], report["totals"]
    parts = [plural(totals["commands"], "command"), plural(totals["events"], "event")]
    if totals["unconfirmed"]:
        parts[-1] += f" ({totals['unconfirmed']:,} unconfirmed)"
    if session["cpu"] is not None:
        parts.append(f"{duration(session['cpu'])} of CPU")
    if session["peak_memory"]:
        parts.append(f"{size(session['peak_memory'])} of memory at most")
    return ", ".join(parts)


def changes_title(report: Report) -> str:
    return ("Staged changes" if report["session"]["stage"] else "Changes") + since(report)


def since(report: Report) -> str:
    """What has become of the changes, such as `, since undone`."""
    session = report["session"]
    fates = filter(None, (wording.UNDONE.get(session["undone"]), session["discarded"] and "discarded"))
    return f", since {what}" if (what := " and ".join(fates)) else ""


def no_process(report: Report) -> str:
    """What stands beside a change that has no command."""
    session = report["session"]
    return NO_PROCESS if session["stage"] in (None, session["id"]) else f"{NO_PROCESS} of this run"


def label(item: Part) -> str:
    kind: str = item["kind"]
    return "held" if item["held"] else LABELS.get(kind, kind)


def what(item: Part) -> str:
    """An attention item's subject."""
    paths, count, text = item["paths"], item["count"], item["subject"]
    if len(paths) > 1:
        names = ", ".join(path.removeprefix(f"{text}/") for path in paths)
        place = "" if text == "." else f" in {text}/"
        noun = "changes" if item["kind"] == "outside" else "files"
        text = f"{count:,} {noun}{place}: {names}{', …' if count > len(paths) else ''}"
    elif count > 1:
        text += f" ({count:,})" if item["kind"] == "gap" else f" ({count:,} times)"
    if item["action"] and item["action"] != item["kind"]:
        text = f"{'changed the mode of' if item['action'] == 'mode' else item['action']} {text}"
    return printable(text)


def actor(item: Part) -> str | None:
    """The command behind an attention item, where it has one."""
    if item["action"] == "exec" or not (item["action"] or item["process"]):
        return None
    command: str = item["command"] or wording.base_name(item["program"]) or NO_PROCESS
    return f"inferred: {command}" if item["inferred"] and item["process"] else command


def why(item: Part) -> str:
    rule = f'rule "{item["rule"]}"' if item["action"] == "exec" and item["rule"] else item["rule"]
    return printable("; ".join(filter(None, (rule, item["hint"]))))


def main_changes(report: Report) -> list[Part]:
    """Those that a person reviews: no folders, and nothing in a generated tree."""
    return [c for c in report["changes"] if c["type"] != "folder" and c["tree"] is None]


def tree_name(tree: Part) -> str:
    return printable(f"{tree['path']}/")


def tree_counts(tree: Part) -> str:
    """Such as `1,488 files created; a generated tree`."""
    counts = {change: tree[change] for change in ("created", "modified", "deleted") if tree[change]}
    each = ", ".join(f"{count:,} {change}" for change, count in counts.items())
    changes = f" ({each})" if len(counts) > 1 else f" {next(iter(counts))}"
    return f"{plural(tree['files'], 'file')}{changes}; {_WHY_FOLDED[tree['why']]}"


def unwatched(report: Report) -> str:
    return f"Not watched: {'; '.join(report['unwatched'])}." if report["unwatched"] else ""


def walked(report: Report) -> list[str]:
    return [
        f"{printable(each['path'])} ({shorten(each['command'] or NO_PROCESS, 60)})"
        for each in report["walked"]
    ]


def changed_path(change: Part) -> str:
    return printable(f"{change['origin']} -> {change['path']}" if change["origin"] else change["path"])


def changed_lines(change: Part) -> str:
    counts = (("+", change["added"]), ("-", change["removed"]))
    return " ".join(f"{sign}{count:,}" for sign, count in counts if count)


def push_line(push: Part) -> str:
    line = wording.subject("network", push, "", 300)
    if push["outcome"] != "done":
        line += f": {push['outcome']}" + (f" ({printable(push['error'])})" if push["error"] else "")
    return line


def endpoints(hosts: list[Part]) -> list[Part]:
    """Each port of each host, so that it shows which one failed."""
    found: list[Part] = []
    for host in hosts:
        for use in host["by_port"] or [{"port": None}]:
            found.append({**host, **use, "allow": host["allow"] if use.get("refused") else None})
    return found


def host_name(endpoint: Part) -> str:
    return printable(wording.endpoint(endpoint))


def host_use(host: Part) -> str:
    parts = []
    if host["sent"] or host["received"]:
        parts.append(f"{size(host['sent'])} out, {size(host['received'])} in")
    parts += [plural(host[f"{noun}s"], noun) for noun in ("connection", "request") if host[f"{noun}s"]]
    if host["refused"]:
        parts.append("refused" if host["refused"] == 1 else f"refused {host['refused']:,} times")
    if host["failed"]:
        parts.append(host_failures(host))
    return ", ".join(parts) or "looked up"


def host_failures(host: Part) -> str:
    times = f" {host['failed']:,} times" if host["failed"] > 1 else ""
    return printable(f"failed{times}: {'; '.join(host['errors'])}")


def folded(node: Part) -> str:
    counts: dict[str, int] = node["folded"]
    names = [printable(f"{count:,} {name}") for name, count in list(counts.items())[:5]]
    return f"{sum(counts.values()):,} folded: {', '.join(names)}{', …' if len(counts) > 5 else ''}"


def main_checkpoints(report: Report) -> list[Part]:
    """Without the start and the commands that changed nothing."""
    return [each for each in report["checkpoints"] if each["summary"] or each["kind"] in ("prompt", "manual")]


def checkpoint_label(checkpoint: Part) -> str:
    label = printable(" ".join(checkpoint["label"].split()))
    return {"prompt": f"> {label}", "command": f"  $ {label}"}.get(
        checkpoint["kind"], f"({checkpoint['kind']}) {label}"
    )


def sum_of_changes(report: Report) -> str:
    """Such as `12 files: 3 source files, and 9 folded below.`"""
    sources = report["totals"]["sources"]
    folded = sum(tree["files"] for tree in report["trees"]) + report["omitted"]["tree_files"]
    if not folded:
        return f"{plural(sources, 'file')}." if sources else f"{report['totals']['changed'] or 'No file'}."
    return (
        f"{plural(sources + folded, 'file')}: {plural(sources, 'source file')}, and {folded:,} folded below."
    )


def step_summary(files: list[Change], folded: int) -> str:
    names = [f"{shorten(changed_path(c._asdict()), 80)} {changed_lines(c._asdict())}".strip() for c in files]
    return ", ".join(filter(None, (wording.listed(names, 3), plural(folded, "folded file") * bool(folded))))
