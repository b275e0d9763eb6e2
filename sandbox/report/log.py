"""One line for each event, for people."""

from datetime import datetime
from functools import lru_cache

from sandbox.core.text import command_line, printable, size
from sandbox.record.rows import Record
from sandbox.report import wording

WIDTH = 2000
TIME, DATE_AND_TIME = "%H:%M:%S", "%Y-%m-%d %H:%M:%S"


def log_line(record: Record, project: str, clock: str = TIME) -> str:
    """Times are local. The `#` number is the exec event of the process that acted."""
    outcome, rule = record["outcome"], record.get("error") or record.get("rule")
    text = detail(record, project)
    if outcome != "done":
        outcome = "held" if record.get("held") else outcome
        text += f" [{outcome}: {printable(rule)}]" if rule else f" [{outcome}]"
    if record["action"] == "exec":
        text += f" (from #{record['parent']})" if record.get("parent") else ""
    elif record.get("process"):
        text += f" ({wording.base_name(record['program'])} #{record['process']})"
    elif record["kind"] == "file":
        text += f" ({wording.NO_PROCESS})"
    second, milliseconds = record["time"][:19], record["time"][19:23]
    return f"{record['seq']:>6} {local_time(second, clock)}{milliseconds} {record['action']:<10} {text}"


@lru_cache(maxsize=8)
def local_time(second: str, clock: str) -> str:
    return datetime.fromisoformat(second + "Z").astimezone().strftime(clock)


def detail(record: Record, project: str) -> str:
    action = record["action"]
    if action == "start":
        return command_line(record.get("command", ()), WIDTH)
    if action == "exit":
        return f"status {'unknown' if record.get('status') is None else record['status']}"
    if action == "end":
        return _joined(record.get("reason"), f"status {record.get('status')}", record.get("message"))
    if action == "checkpoint":
        return _joined(f"{record['number']} {record['trigger']}", record["label"])
    if action == "mask":
        return _joined(wording.in_project(record["path"], project), record["use"], record.get("commit"))
    if action == "secret":
        path = wording.in_project(record["path"], project)
        return _joined(path, record["use"], "command inferred" if record["inferred"] else None)
    if action == "gap":
        return _joined(record["missed"], record.get("count"))
    if record["kind"] == "policy":
        message = record.get("message") or record.get("answer")
        message = f"refused: {message}" if record.get("answer") == "no" else message
        by = record.get("by") or ""
        if action in ("grant", "revoke") and record["about"] not in ("host", "command"):
            message = record["about"]
        return _joined(record.get("subject"), message, f"by {by}" if by.startswith("plugin ") else None)
    subject = wording.subject(record["kind"], record, project, WIDTH)
    if action == "close":
        return f"{subject}, {size(record.get('sent') or 0)} out, {size(record.get('received') or 0)} in"
    if action == "push":
        return f"{subject}, {record['old'][:10]}..{record['new'][:10]}"
    if action == "request":
        return _joined(subject, f"{record.get('method')} {record.get('path')}", record.get("status"))
    return subject


def _joined(*parts: object) -> str:
    return printable(", ".join(str(part) for part in parts if part is not None))
