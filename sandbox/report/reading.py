"""Reads a session's record once, in bounded memory, into what `report` shows."""

import contextlib
import functools
import heapq
import os
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from sandbox.core.errors import SandboxError
from sandbox.core.globs import is_in_git_folder
from sandbox.core.guards.holding.waiting import WaitingChanges
from sandbox.core.policy.protection import Protection
from sandbox.core.policy.reasons import Reason
from sandbox.record.rows import Change, Record
from sandbox.record.sessions import SessionFolder
from sandbox.record.store import DamagedError, Store
from sandbox.record.writer import MANY_EVENTS
from sandbox.report import coverage, kept_digest, processes, wording
from sandbox.report.attention import Attention
from sandbox.report.digest import EventDigest
from sandbox.report.generated import GeneratedTrees
from sandbox.report.summary import ChangeTotals

REPORT_VERSION = 1
CHANGES_LISTED = 20_000
PROCESSES_LISTED = 5000
TREES_LISTED = 2000
CHECKPOINTS_LISTED = 2000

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
        self.digest = EventDigest(self.info.project)
        self.staged_protected: set[str] = set()
        self._totals, self._counts = ChangeTotals(), {"changes": 0, "sources": 0}
        with self.noting_damage():
            self.store = Store(folder)
            self._read_events(self.store, progress)
        self._note_held(folder)
        self.generated = GeneratedTrees(self._stored_changes())
        self._changes = heapq.nsmallest(CHANGES_LISTED, self._read_changes(), key=_importance)
        self._note_ending(folder)

    @property
    def attention(self) -> Attention:
        return self.digest.attention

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
        return int(self.digest.last.get("seq", 0))

    @property
    def duration(self) -> float:
        last = seconds_of(self.digest.last) if self.digest.last else self.info.started
        return max((self.info.ended or last) - self.info.started, 0)

    def report(self, processes_listed: int = PROCESSES_LISTED) -> Report:
        command_behind = functools.cache(
            lambda process: self.digest.tree.command_behind(process, self._event)
        )
        nodes, left_out = self.digest.tree.nodes(processes_listed, self._event)
        fate = {"state": self.state, "duration": self.duration, **self._since}
        trees = self.generated.trees()
        prompts = [mark for mark in self.digest.marks if mark["trigger"] == "prompt"]
        usage = {key: self.digest.end.get(key) for key in ("cpu", "peak_memory")}
        return {
            "version": REPORT_VERSION,
            "session": self.info._asdict() | fate | usage,
            "totals": self.digest.counts | self._counts | vars(self._totals) | {"changed": str(self._totals)},
            "attention": [
                item | {"command": command_behind(item["process"])} for item in self.attention.items()
            ],
            "unwatched": coverage.unwatched(self.info, self.digest.start),
            "walked": [each | {"command": command_behind(each["process"])} for each in self.digest.walked],
            "changes": [
                change._asdict() | {"command": command_behind(change.process), "tree": tree}
                for change, tree in self._changes
            ],
            "trees": [tree | {"command": command_behind(tree["process"])} for tree in trees[:TREES_LISTED]],
            "prompts": [
                {"number": mark["number"], "label": mark["label"]} for mark in prompts[-CHECKPOINTS_LISTED:]
            ],
            "checkpoints": self.checkpoints[-CHECKPOINTS_LISTED:],
            "hosts": self.digest.traffic.hosts(),
            "pushes": self.digest.pushes,
            "listening": self.digest.traffic.listening,
            "unserved": self.digest.traffic.unserved.ports(),
            "decisions": self.digest.decisions,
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

    def _read_events(self, store: Store, progress: Callable[[int], None]) -> None:
        if kept := kept_digest.load(store.folder, self.info):
            self.digest = kept
            return
        for record in store.events():
            self.digest.add(record)
            if record["seq"] % 1000 == 0:
                progress(record["seq"])
        if self.state == "ended" and MANY_EVENTS <= self.last_seq == self.info.events:
            kept_digest.save(store.folder, self.info, self.digest)

    def _stored_changes(self) -> Iterator[Change]:
        with contextlib.suppress(DamagedError):  # `_read_changes` reports it
            yield from self.store.changes() if self.store else ()

    def _read_changes(self) -> Iterator[tuple[Change, str | None]]:
        """Each with the generated tree that holds it."""
        with self.noting_damage():
            for edit in self.store.overwritten() if self.store else ():
                self.attention.add_overwritten(edit)
                self.digest.tree.show(edit.process, processes.CHOSEN)
            for change in self.store.changes() if self.store else ():
                self._counts["changes"] += 1
                self._totals.add(change)
                if rule := self._protecting(change):
                    self.staged_protected.add(change.path)
                    self.attention.add_staged(change, rule, self.info.id)
                if self.attention.add_change(change) and not change.ignored:
                    self.digest.tree.show(change.process, processes.CHOSEN)
                elif not is_in_git_folder(change.path):
                    self.digest.tree.show_if_agents_own(change.process)
                tree = self.generated.add(change)
                self._counts["sources"] += tree is None and change.type != "folder"
                yield change, tree

    def _protecting(self, change: Change) -> Reason | None:
        if not self.info.stage or change.type == "folder" or change.path.startswith("../"):
            return None
        return self._protection.reason_for(f"{self.info.project}/{change.path}")

    @functools.cached_property
    def _protection(self) -> Protection:
        plan = self.digest.start.get("plan", {})
        return Protection(plan.get("protect", []), plan.get("unprotect", []))

    def _note_held(self, folder: SessionFolder) -> None:
        """A write that was held and then taken back, as by `git stash`, is not among them."""
        try:
            changes = WaitingChanges(folder.path).load()
        except SandboxError as error:
            changes = []
            self.attention.note("damaged", str(error))
        for change in changes:
            if change.keys or change.before != change.after:
                write = self.digest.held_writes.get(change.path, {})
                self.attention.checkpoint = self.digest.checkpoint_of(write) if write else None
                self.attention.add_held(change, folder.id, write)
        self.attention.checkpoint = None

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
    return is_in_git_folder(change.path), bool(change.ignored), tree is not None, change.path
