"""Reads a session's record once, in bounded memory, into what `report` shows."""

import contextlib
import functools
import heapq
import os
from bisect import bisect_right
from collections.abc import Callable, Iterator
from datetime import datetime
from operator import itemgetter
from typing import Any

from sandbox.core.errors import SandboxError
from sandbox.core.guards.holding.waiting import HeldChange, WaitingChanges
from sandbox.core.policy.housekeeping import Housekeeping
from sandbox.record.rows import Change, Record
from sandbox.record.sessions import SessionFolder
from sandbox.record.store import DamagedError, Store
from sandbox.report import coverage, processes, wording
from sandbox.report.attention import Attention
from sandbox.report.generated import GeneratedTrees
from sandbox.report.log import detail
from sandbox.report.summary import ChangeTotals, is_gits
from sandbox.report.traffic import Traffic

REPORT_VERSION = 1
CHANGES_LISTED = 20_000
PROCESSES_LISTED = 5000
DECISIONS_LISTED = 100
TREES_LISTED = 2000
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
        self._counts = dict.fromkeys(
            ("events", "commands", "blocked", "unconfirmed", "changes", "sources"), 0
        )
        self._decisions: list[dict[str, Any]] = []
        self._pushes: list[dict[str, Any]] = []
        self.start: Record = {}
        self._end: Record = {}
        self.marks: list[Record] = []  # the checkpoints' events
        self._walked: list[dict[str, Any]] = []
        self._held = self._held_changes(folder)  # until their events have come
        self._last: Record | None = None
        with self.noting_damage():
            self.store = Store(folder)
            for record in self.store.events():
                self._add(record)
                if record["seq"] % 1000 == 0:
                    progress(record["seq"])
        self.attention.checkpoint = None
        self.generated = GeneratedTrees(self._stored_changes())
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
        trees, prompts = self.generated.trees(), [mark for mark in self.marks if mark["trigger"] == "prompt"]
        usage = {key: self._end.get(key) for key in ("cpu", "peak_memory")}
        return {
            "version": REPORT_VERSION,
            "session": self.info._asdict() | fate | usage,
            "totals": self._counts | vars(self._totals) | {"changed": str(self._totals)},
            "attention": [
                item | {"command": command_behind(item["process"])} for item in self.attention.items()
            ],
            "unwatched": coverage.unwatched(self.info, self.start),
            "walked": [each | {"command": command_behind(each["process"])} for each in self._walked],
            "changes": [
                change._asdict() | {"command": command_behind(change.process), "tree": tree}
                for change, tree in self._changes
            ],
            "trees": [tree | {"command": command_behind(tree["process"])} for tree in trees[:TREES_LISTED]],
            "prompts": [
                {"number": mark["number"], "label": mark["label"]} for mark in prompts[-CHECKPOINTS_LISTED:]
            ],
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
                "prompts": max(len(prompts) - CHECKPOINTS_LISTED, 0),
                "tree_files": sum(tree["files"] for tree in trees[TREES_LISTED:]),
            },
        }

    def _event(self, seq: int) -> Record:
        assert self.store is not None
        return self.store.event(seq)

    def checkpoint_of(self, record: Record) -> int:
        """A command begins just before its checkpoint is made, and other events may be stored late."""
        if record["action"] == "exec" or record.get("use") in ("named", "mentioned"):
            index = bisect_right(self.marks, record["seq"], key=itemgetter("seq"))
        else:
            index = bisect_right(self.marks, record["time"], key=itemgetter("time"))
        return self.marks[index - 1]["number"] if index else 0

    def _add(self, record: Record) -> None:
        kind, action, outcome = record["kind"], record["action"], record["outcome"]
        is_plain = outcome != "blocked" and action not in ("secret", "push")
        self.attention.checkpoint = None if is_plain else self.checkpoint_of(record)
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

    def _add_secret(self, record: Record) -> None:
        if record["use"] != "walked":
            self.attention.add_secret(record, self.start.get("plan", {}).get("home", ""))
            self.tree.show(record["process"], processes.URGENT)
        elif len(self._walked) < DECISIONS_LISTED:
            path = wording.in_project(record["path"], self.info.project)
            self._walked.append({"path": path, "process": record["process"]})

    def _stored_changes(self) -> Iterator[Change]:
        with contextlib.suppress(DamagedError):  # the next reading tells of it
            yield from self.store.changes() if self.store else ()

    def _read_changes(self) -> Iterator[tuple[Change, str | None]]:
        """Each with the generated tree that holds it."""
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
                tree = self.generated.add(change)
                self._counts["sources"] += tree is None and change.type != "folder"
                yield change, tree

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


def _importance(listed: tuple[Change, str | None]) -> tuple[bool, bool, bool, str]:
    change, tree = listed
    return is_gits(change.path), bool(change.ignored), tree is not None, change.path
