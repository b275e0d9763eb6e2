"""What a person should look at first: a bounded list of items, each of which counts like events or changes.

For example, 300 refused writes to one path by one program are one `blocked` item with a count of 300.
"""

import os
import shlex
from collections import Counter
from typing import Any

from sandbox.core.globs import within
from sandbox.core.guards.holding.waiting import HeldChange
from sandbox.core.policy.invocation import read_command
from sandbox.core.policy.plain_pushes import drastic_flags, is_push
from sandbox.core.policy.reasons import Reason
from sandbox.core.text import printable
from sandbox.record.rows import Change, OverwrittenEdit, Record
from sandbox.report import wording
from sandbox.report.notable_changes import attention_kinds

# Most urgent first.
KINDS = (
    "damaged",
    "ended",
    "secret",
    "quarantined",
    "mask",
    "push",
    "blocked",
    "protected",
    "gap",
    "overwrote",
    "instructions",
    "settings",
    "build",
    "executable",
    "deleted",
    "unsaved",
    "outside",
)

# A flood of one sort of item must not crowd out another, so each kind and rule has its own allowance.
ITEMS_OF_A_SORT = 50
ITEMS_OF_A_KIND = 500
PATHS_NAMED = 5
_BYTECODE_RULE = "read-only"

_WHY_UNSAVED = {
    "no known process changed it": "perhaps you did, and undo leaves it alone",
    **{
        f"the level {level} pauses no file calls": "--observe full saves originals"
        for level in ("basic", "light")
    },
}

Item = dict[str, Any]


class Attention:
    def __init__(self, project: str) -> None:
        self.omitted = 0
        self.found: set[str] = set()  # for --fail-on: also the kinds of items that are omitted
        self.checkpoint: int | None = None  # of the event that is being added
        self.mounts: list[str] = []
        self._project = project
        self._items: dict[tuple[object, ...], Item] = {}
        self._counts: Counter[object] = Counter()
        self._latest = ""
        self._times: dict[tuple[object, ...], str] = {}  # a held write is recorded a moment after it was made

    def state(self) -> dict[str, Any]:
        return {
            "items": [(key, item, self._times[key]) for key, item in self._items.items()],
            "counts": list(self._counts.items()),
            "rest": (self.omitted, sorted(self.found), self.mounts, self._latest),
        }

    def restore(self, state: dict[str, Any]) -> None:
        for key, item, time in state["items"]:
            self._items[tuple(key)], self._times[tuple(key)] = item, time
        self._counts.update({key if isinstance(key, str) else tuple(key): n for key, n in state["counts"]})
        self.omitted, found, self.mounts, self._latest = state["rest"]
        self.found = set(found)

    def items(self) -> list[Item]:
        """By kind, then by time. Refused writes to merely read-only folders say least, so they go last."""
        keys = sorted(self._items, key=lambda key: self._times[key])
        return sorted(
            map(self._items.__getitem__, keys),
            key=lambda item: (KINDS.index(item["kind"]), _is_merely_read_only(item)),
        )

    def note(self, kind: str, subject: str, hint: str | None = None, count: int = 1) -> None:
        self._add(kind, (subject,), count, subject=subject, hint=hint)

    def add_blocked(self, record: Record) -> None:
        if wording.is_bytecode_noise(record):
            self._add(
                "blocked",
                (),
                time=record["time"],
                subject="writes to Python's __pycache__ folders",
                rule=_BYTECODE_RULE,
            )
            return
        subject = wording.subject(record["kind"], record, self._project, 500)
        action, rule, program = record["action"], record.get("rule"), record["program"]
        self._add(
            "quarantined" if record.get("moved_to") else "blocked",
            (action, subject, rule, program),
            time=record["time"],
            subject=subject,
            action=action,
            rule=rule,
            process=record["process"],
            program=program,
            hint=_remedy(record, self._project),
        )

    def add_secret(self, record: Record, home: str) -> None:
        """A mention in a script's text gives way to any other use of the same path."""
        path, use, process = record["path"], record["use"], record["process"]
        if use != "mentioned":
            self._items.pop(("secret", path, "mentioned", None), None)
        subject = wording.in_project(path, self._project)
        self._add(
            "secret",
            (path, use, None if use == "mentioned" else process),
            time=record["time"],
            subject="~" + path[len(home) :] if home and subject.startswith(f"{home}/") else subject,
            action=use,
            rule=record["rule"] if Reason.read(record["rule"]).kind == "hidden" else None,
            process=process,
            program=record["program"],
            hint="it read as empty" if use == "opened" else "it is not there inside",
            inferred=record["inferred"],
        )

    def add_push(self, record: Record) -> None:
        """Only a push that may have dropped commits needs attention. `undo` does not reach a remote."""
        if record["action"] == "push" and (record["forced"] or not record["new"].strip("0")):
            subject = wording.subject("network", record, self._project, 500)
            hint = f"it was at {record['old']}; undo does not reach a remote"
        elif record["action"] == "exec" and _is_drastic_push(record):
            subject = wording.subject("process", record, self._project, 500)
            hint = "it forces or deletes, and went past the broker; undo does not reach a remote"
        else:
            return
        fields = {key: record[key] for key in ("time", "process", "program")}
        self._add("push", (subject, hint), subject=subject, hint=hint, **fields)

    def add_held(self, change: HeldChange, session: str, write: Record) -> None:
        """Its kind is `blocked`, as the outcome of its event is.

        What one rule holds is one item in the project, and another outside it, where paths are absolute.
        """
        path = wording.in_project(change.path, self._project)
        take = f"to read and take it: sandbox apply --protected {session}"
        self._add_path(
            "blocked",
            (change.rule, change.action, change.fate, os.path.isabs(path)),
            path,
            write.get("process"),
            time=write.get("time", ""),
            program=write.get("program"),
            action=change.action,
            rule=change.rule,
            hint=f"since {change.fate}" if change.fate else take,
            held=True,
        )
        self.found.add("held")

    def add_staged(self, change: Change, rule: Reason, session: str) -> None:
        """A stage's counterpart of a held change."""
        hint = f"it stays in the stage without: sandbox apply --protected {session}"
        self._add_path(
            "protected",
            (str(rule),),
            change.path,
            change.process,
            action=change.change,
            rule=str(rule),
            hint=hint,
        )
        self.found.add("held")

    def add_outside(self, record: Record) -> None:
        """A change to a path that was granted with --write. Each granted folder is one item."""
        path, hint = record["path"], "outside the project"
        folder = max(
            (top for top in self.mounts if within(path, top)), key=len, default=os.path.dirname(path)
        )
        self._add_path("outside", (folder,), path, record["process"], hint=hint)
        if (item := self._items.get(("outside", folder))) and item["process"] != record["process"]:
            item["hint"] = f"{hint}; only the first command is named, and `sandbox log` has the others"

    def add_overwritten(self, edit: OverwrittenEdit) -> None:
        versions = f"sandbox versions {printable(shlex.quote(edit.path))}"
        hint = f"the session overwrote your edit; it is saved: {versions}"
        self._add_path("overwrote", (edit.path,), edit.path, edit.process, hint=hint)

    def add_change(self, change: Change) -> bool:
        """Says whether it needs attention. What one process did below one top folder is one item."""
        top, _, rest = change.path.partition("/")
        kinds = attention_kinds(change)
        for kind in kinds:
            key = (top if rest or kind != "deleted" else "", change.process, change.change)
            self._add_path(kind, key, change.path, change.process, action=change.change)
        if change.unsaved:
            self._add_path(
                "unsaved",
                (change.unsaved,),
                change.path,
                None,
                rule=change.unsaved,
                hint=_WHY_UNSAVED.get(change.unsaved),
            )
        return bool(kinds)

    def _add_path(
        self, kind: str, key: tuple[object, ...], path: str, process: int | None, **fields: Any
    ) -> None:
        if item := self._add(kind, key, subject=path, process=process, **fields):
            if len(item["paths"]) < PATHS_NAMED and path not in item["paths"]:
                item["paths"].append(path)
            if not path.startswith(item["subject"] + "/") and item["subject"] != ".":
                item["subject"] = os.path.commonpath([item["subject"], path]) or "."

    def _add(
        self, kind: str, key: tuple[object, ...], count: int = 1, time: str = "", **fields: Any
    ) -> Item | None:
        item = self._items.get((kind, *key))
        if item is None:
            self.found.update((kind, "attention"))
            sort = (kind, fields.get("rule"))
            if self._counts[kind] >= ITEMS_OF_A_KIND or self._counts[sort] >= ITEMS_OF_A_SORT:
                self.omitted += count
                return None
            self._counts.update((kind, sort))
            if not fields.get("held"):
                time = self._latest = max(time, self._latest)
            self._times[kind, *key] = time
            blank = dict.fromkeys(("subject", "action", "rule", "process", "program", "command", "hint"))
            item = self._items[kind, *key] = {
                "kind": kind,
                **blank,
                "count": 0,
                "paths": [],
                "held": False,
                "inferred": False,
                "checkpoint": self.checkpoint,
                **fields,
            }
        item["count"] += count
        return item


def _is_drastic_push(started: Record) -> bool:
    argv = started["argv"]
    if (
        "push" not in argv
        or os.path.basename(argv[0]) != "git"
        or Reason.read(started.get("rule")).kind == "remote"
    ):
        return False
    push = read_command(argv[0], argv[1:])[0]
    return is_push("git", push.texts) and "--dry-run" not in push.flags and bool(drastic_flags(push))


def _is_merely_read_only(item: Item) -> bool:
    return item["rule"] == _BYTECODE_RULE or Reason.read(item["rule"]).is_read_only


def _remedy(record: Record, project: str) -> str | None:
    rule = record.get("rule") or ""
    if record.get("moved_to"):
        return f"it is now at {printable(record['moved_to'])}"
    if record.get("allow"):
        return f"to allow it: {printable(record['allow'])}"
    if record["action"] == "resolve" and not record.get("host"):
        return "to allow one: --allow-host NAME"
    if Reason.read(rule).is_protection:
        return f"to allow it, {wording.how_to_unprotect(record, project)}"
    if record["kind"] == "file" and record["action"] != "read":
        return f"why: sandbox explain --path {printable(shlex.quote(record['path']))}" if rule else None
    return None
