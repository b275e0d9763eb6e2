"""How the summary, the log and the report put an event or a session into words."""

import json
import os
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from sandbox.core.policy.reasons import FLOOR_FILE, Reason
from sandbox.core.text import command_line, duration, printable, shorten, shorten_middle
from sandbox.record.sessions import Info

if TYPE_CHECKING:
    from sandbox.core.guards.holding.waiting import HeldChange

NO_PROCESS = "no known process"
UNDONE = {"all": "undone", "part": "partly undone"}

_ENDINGS = {
    "stopped": "was stopped",
    "timeout": "reached its time limit",
    "memory": "reached its memory limit",
    "processes": "reached its process limit",
    "hangup": "lost its caller",
    "failed": "was ended by a failure of the sandbox",
}


@lru_cache(maxsize=64)
def base_name(path: str | None) -> str:
    return shorten(printable(os.path.basename(path or "")), 40)


def in_project(path: str, project: str) -> str:
    """Relative inside the project, absolute elsewhere."""
    return "." if path == project else path.removeprefix(project.rstrip("/") + "/")


def endpoint(fields: Mapping[str, Any]) -> str:
    host, port = fields.get("host") or fields.get("address"), fields.get("port")
    if not host:
        return str(fields.get("path") or (f"port {port}" if port else "a host name"))
    return f"{f'[{host}]' if ':' in host else host}:{port}" if port else str(host)


def subject(kind: str, fields: Mapping[str, Any], project: str, width: int = 200) -> str:
    """What a process, file or network event was aimed at, as one inert line."""
    if kind == "process":
        return command_line(fields.get("argv", ()), width)
    if kind == "file":
        path, target = _path(fields["path"], project, width), fields.get("target")
        return f"{path} -> {_path(target, project, width)}" if target else path
    if "ref" in fields:
        return shorten(printable(f"{ref_update(fields)} to {fields['remote']}"), width)
    if kind == "session":
        what = fields.get("door") or fields.get("object") or "something else"
        return shorten(printable(f"{what} {fields.get('subject', '')}".strip()), width)
    return shorten(printable(endpoint(fields)), width)


def ref_update(push: Mapping[str, Any]) -> str:
    how = " (forced)" if push["forced"] else "" if push["new"].strip("0") else " (deleted)"
    return f"{push['ref']}{how}"


def _path(path: str, project: str, width: int) -> str:
    return shorten_middle(printable(in_project(path, project)), width)


def ending(info: Info) -> str:
    """Such as `exited 0 after 4m12s`, for a session that has ended."""
    how = _ENDINGS.get(info.reason or "", f"exited {info.status}")
    return f"{how} after {duration((info.ended or info.started) - info.started)}"


def unserved(port: int) -> str:
    return (
        f"localhost:{port} was tried, but nothing inside listened there. For the host's: --host-port {port}"
    )


def listed(texts: Sequence[str], shown: int, others: int = 0) -> str:
    others += len(texts[shown:])
    return ", ".join(texts[:shown]) + (f", and {others:,} more" if others else "")


def how_to_unprotect(fields: Mapping[str, Any], project: str) -> str:
    """For a refusal by a `protected:` rule. git's own files have a role in place of a pattern."""
    kind, pattern, source = Reason.read(fields["rule"])
    if source == FLOOR_FILE:
        return f"ask whoever keeps {FLOOR_FILE}"
    if kind == "git file":
        path = fields["target"] if ".git" in (fields.get("target") or "") else fields["path"]
        folder, hooks, _ = path.rpartition("/hooks/")
        pattern = f"{folder}/hooks" if hooks and pattern == "hooks" else path
    quoted = json.dumps(in_project(pattern, project), ensure_ascii=False)
    return printable(f"add unprotect = [{quoted}] under [filesystem] in a profile")


def held_name(change: "HeldChange", project: str, width: int = 200) -> str:
    keys = f" ({listed([shorten(printable(key), 60) for key in change.keys], 3)})" if change.keys else ""
    return _path(change.path, project, width) + (" (deleted)" if change.action == "delete" else keys)


def held_names(changes: Sequence["HeldChange"], project: str) -> list[str]:
    """More than two files in one folder make one name."""
    by_folder: dict[str, list[HeldChange]] = {}
    for change in changes:
        by_folder.setdefault(os.path.dirname(change.path), []).append(change)
    names = []
    for folder, inside in by_folder.items():
        if len(inside) > 2 and folder != project:
            names.append(f"{_path(folder, project, 60)}/ ({len(inside):,} files)")
        else:
            names += (held_name(change, project, 60) for change in inside)
    return names


def is_bytecode_noise(fields: Mapping[str, Any]) -> bool:
    """Python tries to cache bytecode beside whatever it imports, and goes on quietly if it cannot."""
    reason = Reason.read(fields.get("rule"))
    return (reason.is_read_only or reason.kind == "outside") and "/__pycache__/" in f"{fields.get('path')}/"
