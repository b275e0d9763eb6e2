"""Reads a session's record once, in bounded memory, into what `report` shows."""

import contextlib
import functools
import heapq
import os
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from sandbox.core.errors import SandboxError
from sandbox.core.guards.holding.waiting import HeldChange, WaitingChanges
from sandbox.core.policy.housekeeping import Housekeeping
from sandbox.record.rows import Change, Record
from sandbox.record.sessions import SessionFolder
from sandbox.record.store import DamagedError, Store
from sandbox.report import processes, wording
from sandbox.report.attention import Attention
from sandbox.report.log import detail
from sandbox.report.summary import ChangeTotals, is_gits
from sandbox.report.traffic import Traffic

REPORT_VERSION = 1
CHANGES_LISTED = 20_000
PROCESSES_LISTED = 5000
DECISIONS_LISTED = 100
CHECKPOINTS_LISTED = 2000
_OF_A_PUSH = ("remote", "ref", "old", "new", "forced", "outcome", "error")

Report = dict[str, Any]


def seconds_of(record: Record) -> float:
    return datetime.fromisoformat(record["time"]).timestamp()


class Reading:
    """Damage to the store becomes the first attention item, and the rest is read all the same."""

    def __init__(
        self,
        folder: SessionFolder,
        progress: Callable[[int], None] = lambda seq: None,
        undone: str | None = None,
    ) -> None:
        self.state = folder.state()
        self.info = folder.info()
        self._since = {"discarded": os.path.exists(folder.discarded), "undone": undone}
        self.checkpoints: list[dict[str, Any]] = []  # from the timeline, which the caller reads
        self.store: Store | None = None
        self.damage: DamagedError | None = None
        self.tree = processes.ExecTree(self._event)
        self.attention = Attention(self.info.project)
        self._traffic = Traffic()
        self._totals = ChangeTotals()
        self._counts = dict.fromkeys(("events", "commands", "blocked", "unconfirmed", "changes"), 0)
        self._decisions: list[dict[str, Any]] = []
        self._pushes: list[dict[str, Any]] = []
        self._end: Record = {}
        self._held = self._held_changes(folder)  # until their events have come
        self._last: Record | None = None
        with self.noting_damage():
            self.store = Store(folder)
            for record in self.store.events():
                self._add(record)
                if record["seq"] % 1000 == 0:
                    progress(record["seq"])
        self._changes = heapq.nsmallest(CHANGES_LISTED, self._read_changes(), key=_importance)
        for change in self._held.values():
            self.attention.add_held(change, folder.id, {})
        self._note_ending(folder)

    def close(self) -> None:
        if self.store:
            self.store.database.close()

    @contextlib.contextmanager
    def noting_damage(self) -> Iterator[None]:
        try:
            yield
        except DamagedError as error:
            self._note_damage(error)

    def _note_damage(self, error: DamagedError) -> None:
        self.damage = self.damage or error
        self.attention.note("damaged", str(error), "this report holds only what could still be read")

    @property
    def last_seq(self) -> int:
        return self._last["seq"] if self._last else 0

    @property
    def duration(self) -> float:
        last = seconds_of(self._last) if self._last else self.info.started
        return max((self.info.ended or last) - self.info.started, 0)

    def report(self, processes_listed: int = PROCESSES_LISTED) -> Report:
        command_behind = functools.cache(self.tree.command_behind)
        nodes, left_out = self.tree.nodes(processes_listed)
        fate = {"state": self.state, "duration": self.duration, **self._since}
        usage = {key: self._end.get(key) for key in ("cpu", "peak_memory")}
        return {
            "version": REPORT_VERSION,
            "session": self.info._asdict() | fate | usage,
            "totals": self._counts | vars(self._totals) | {"changed": str(self._totals)},
            "attention": [
                item | {"command": command_behind(item["process"])} for item in self.attention.items()
            ],
            "changes": [c._asdict() | {"command": command_behind(c.process)} for c in self._changes],
            "checkpoints": self.checkpoints[-CHECKPOINTS_LISTED:],
            "hosts": self._traffic.hosts(),
            "pushes": self._pushes,
            "listening": self._traffic.listening,
            "unserved": self._traffic.unserved.ports(),
            "decisions": self._decisions,
            "processes": nodes,
            "omitted": {
                "attention": self.attention.omitted,
                "changes": self._counts["changes"] - len(self._changes),
                "checkpoints": max(len(self.checkpoints) - CHECKPOINTS_LISTED, 0),
                "processes": left_out,
            },
        }

    def _event(self, seq: int) -> Record:
        assert self.store is not None
        return self.store.event(seq)

    def _add(self, record: Record) -> None:
        kind, action, outcome = record["kind"], record["action"], record["outcome"]
        self._last = record
        self._counts["events"] += 1
        if kind == "file":
            self._counts["unconfirmed"] += outcome == "unconfirmed"
            if record.get("area") == "granted" and outcome == "done" and action != "read":
                self.attention.add_outside(record)
        elif action == "exec":
            self.tree.add_exec(record)
            self._counts["commands"] += outcome not in ("blocked", "failed")
        elif action == "exit":
            self.tree.add_exit(record)
        elif kind == "network":
            if self._traffic.add(record):
                self.tree.show_if_agents_own(record["process"])
        elif kind == "policy":
            if action != "ask" and len(self._decisions) < DECISIONS_LISTED:
                self._decisions.append({"action": action, "text": detail(record, self.info.project)})
            return  # a refused command or connection is an event too
        elif action == "start":
            self.attention.mounts = [mount["path"] for mount in record.get("plan", {}).get("mounts", ())]
            self.tree.housekeeping = Housekeeping(record.get("agent") or {})
        elif action == "gap":
            self.attention.note("gap", record["missed"], count=record.get("count") or 1)
        elif action == "mask" and record["use"] == "committed":
            hint = f"commit {record['commit'][:10]} changes it, and may hold its mask; check that commit"
            self.attention.note("mask", wording.in_project(record["path"], self.info.project), hint)
        elif action == "end":
            self._end = record
        if action == "grant" and record["about"] == "write":
            self.attention.mounts.append(record["subject"])
        if action == "push" and len(self._pushes) < DECISIONS_LISTED:
            self._pushes.append({key: record.get(key) for key in _OF_A_PUSH})
        if action in ("push", "exec") and outcome in ("done", "unconfirmed"):
            self.attention.add_push(record)
        if outcome == "blocked":
            self._counts["blocked"] += 1
            if not record.get("held"):
                self.attention.add_blocked(record)
            elif change := self._held.pop(record["path"], None):
                self.attention.add_held(change, self.info.id, record)
            self.tree.show(record["process"], processes.URGENT)

    def _read_changes(self) -> Iterator[Change]:
        with self.noting_damage():
            for edit in self.store.overwritten() if self.store else ():
                self.attention.add_overwritten(edit)
                self.tree.show(edit.process, processes.CHOSEN)
            for change in self.store.changes() if self.store else ():
                self._counts["changes"] += 1
                self._totals.add(change)
                if self.attention.add_change(change) and not change.ignored:
                    self.tree.show(change.process, processes.CHOSEN)
                elif not is_gits(change.path):
                    self.tree.show_if_agents_own(change.process)
                yield change

    def _held_changes(self, folder: SessionFolder) -> dict[str, HeldChange]:
        """A write that was held and then taken back, as by `git stash`, is not among them."""
        try:
            changes = WaitingChanges(folder.path).load()
        except SandboxError as error:
            self.attention.note("damaged", str(error))
            return {}
        return {change.path: change for change in changes if change.keys or change.before != change.after}

    def _note_ending(self, folder: SessionFolder) -> None:
        info, note = self.info, self.attention.note
        if self.state == "interrupted":
            note("ended", "the session was interrupted", "its last moments may be missing from the record")
        elif self.state == "ended" and info.reason != "exited":
            note("ended", f"the session {wording.ending(info)}", info.message)
        cut = (info.events or 0) - self.last_seq
        if cut > 0 and self.store:
            self._note_damage(DamagedError(folder, f"the last {cut:,} of its events cannot be read"))


def _importance(change: Change) -> tuple[bool, bool, str]:
    return is_gits(change.path), bool(change.ignored), change.path
