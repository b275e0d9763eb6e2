"""What a report needs of a session's events, in bounded memory. It can be saved and restored."""

from bisect import bisect_right
from operator import itemgetter
from typing import Any

from sandbox.core.policy.housekeeping import Housekeeping
from sandbox.record.rows import Record
from sandbox.report import processes, wording
from sandbox.report.attention import Attention
from sandbox.report.log import detail
from sandbox.report.traffic import Traffic

DECISIONS_LISTED = 100
_MOST_HELD = 5000
_OF_A_PUSH = ("remote", "ref", "old", "new", "forced", "outcome", "error")
_PLAIN_PARTS = ("counts", "decisions", "pushes", "walked", "marks", "held_writes", "start", "end", "last")


class EventDigest:
    def __init__(self, project: str) -> None:
        self._project = project
        self.tree, self.attention, self.traffic = processes.ExecTree(), Attention(project), Traffic()
        self.counts = dict.fromkeys(("events", "commands", "blocked", "unconfirmed"), 0)
        self.decisions: list[dict[str, Any]] = []
        self.pushes: list[dict[str, Any]] = []
        self.walked: list[dict[str, Any]] = []
        self.marks: list[Record] = []  # the checkpoints' events
        self.held_writes: dict[str, Record] = {}  # the first of each path
        self.start: Record = {}
        self.end: Record = {}
        self.last: Record = {}

    def state(self) -> dict[str, Any]:
        """For JSON."""
        parts = {
            "tree": self.tree.state(),
            "attention": self.attention.state(),
            "traffic": self.traffic.state(),
        }
        return parts | {name: getattr(self, name) for name in _PLAIN_PARTS}

    def restore(self, state: dict[str, Any]) -> None:
        for name in _PLAIN_PARTS:
            setattr(self, name, state[name])
        self.tree.restore(state["tree"])
        self.tree.housekeeping = Housekeeping(self.start.get("agent") or {})
        self.attention.restore(state["attention"])
        self.traffic.restore(state["traffic"])

    def checkpoint_of(self, record: Record) -> int:
        """A command begins just before its checkpoint is made, and other events may be stored late."""
        if record["action"] == "exec" or record.get("use") in ("named", "mentioned"):
            index = bisect_right(self.marks, record["seq"], key=itemgetter("seq"))
        else:
            index = bisect_right(self.marks, record["time"], key=itemgetter("time"))
        return self.marks[index - 1]["number"] if index else 0

    def add(self, record: Record) -> None:
        kind, action, outcome = record["kind"], record["action"], record["outcome"]
        is_plain = outcome != "blocked" and action not in ("secret", "push")
        self.attention.checkpoint = None if is_plain else self.checkpoint_of(record)
        self.last = record
        self.counts["events"] += 1
        if kind == "file":
            self.counts["unconfirmed"] += outcome == "unconfirmed"
            if record.get("area") == "granted" and outcome == "done" and action != "read":
                self.attention.add_outside(record)
        elif action == "exec":
            self.tree.add_exec(record)
            self.counts["commands"] += outcome not in ("blocked", "failed")
        elif action == "exit":
            self.tree.add_exit(record)
        elif kind == "network":
            if self.traffic.add(record):
                self.tree.show_if_agents_own(record["process"])
        elif kind == "policy":
            if action != "ask" and len(self.decisions) < DECISIONS_LISTED:
                self.decisions.append({"action": action, "text": detail(record, self._project)})
            if action == "grant" and record["about"] == "write":
                self.attention.mounts.append(record["subject"])
            return  # a refused command or connection is an event too
        elif action == "checkpoint":
            self.marks.append({key: record[key] for key in ("seq", "time", "number", "trigger", "label")})
        elif action == "secret":
            self._add_secret(record)
        elif action == "start":
            self.start = record
            self.attention.mounts = [mount["path"] for mount in record.get("plan", {}).get("mounts", ())]
            self.tree.housekeeping = Housekeeping(record.get("agent") or {})
        elif action == "gap":
            self.attention.note("gap", record["missed"], count=record.get("count") or 1)
        elif action == "mask" and record["use"] == "committed":
            hint = f"commit {record['commit'][:10]} changes it, and may hold its mask; check that commit"
            self.attention.note("mask", wording.in_project(record["path"], self._project), hint)
        elif action == "end":
            self.end = record
        if action == "push" and len(self.pushes) < DECISIONS_LISTED:
            self.pushes.append({key: record.get(key) for key in _OF_A_PUSH})
        if action in ("push", "exec") and outcome in ("done", "unconfirmed"):
            self.attention.add_push(record)
        if outcome == "blocked":
            self.counts["blocked"] += 1
            if not record.get("held"):
                self.attention.add_blocked(record)
            elif len(self.held_writes) < _MOST_HELD:
                self.held_writes.setdefault(record["path"], record)
            self.tree.show(record["process"], processes.URGENT)

    def _add_secret(self, record: Record) -> None:
        if record["use"] != "walked":
            self.attention.add_secret(record, self.start.get("plan", {}).get("home", ""))
            self.tree.show(record["process"], processes.URGENT)
        elif len(self.walked) < DECISIONS_LISTED:
            path = wording.in_project(record["path"], self._project)
            self.walked.append({"path": path, "process": record["process"]})
