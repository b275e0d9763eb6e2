"""What was asked, and what was done about it: each prompt with the commands that came after it."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from markupsafe import Markup

from sandbox.record.rows import Change
from sandbox.report.page.budget import ByteBudget
from sandbox.report.page.diffs import Patches, diffs_of
from sandbox.report.reading import Reading, Report

MOST_COMPARED = 600  # entries whose files are listed


@dataclass
class OutlineEntry:
    """From a checkpoint to the next. A prompt's is a turn, and holds the steps up to the next prompt."""

    number: int
    kind: str
    label: str
    summary: str = ""
    changed: int = 0  # paths that git does not ignore
    last: int | None = None  # the checkpoint at which it ends
    steps: list["OutlineEntry"] = field(default_factory=list)
    files: list[Change] = field(default_factory=list)
    diffs: dict[str, Markup] = field(default_factory=dict)
    folded: int = 0  # files in generated trees
    processes: list[dict[str, Any]] = field(default_factory=list)
    attention: list[dict[str, Any]] = field(default_factory=list)


class Outline:
    def __init__(self, reading: Reading, report: Report) -> None:
        self._reading = reading
        self.turns: list[OutlineEntry] = []  # the prompts, and what came before the first
        self.by_number: dict[int, OutlineEntry] = {}
        self.turn_of: dict[int, OutlineEntry] = {}
        self.turns_by_path: dict[str, list[OutlineEntry]] = defaultdict(list)
        self.prompts: list[OutlineEntry] = []
        self.can_undo = bool(reading.checkpoints)
        for each in reading.checkpoints or _without_changes(reading):
            self._add(OutlineEntry(*(each[key] for key in ("number", "kind", "label", "summary", "changed"))))
        for node in report["processes"]:
            number = reading.digest.checkpoint_of({"action": "exec", "seq": node["process"]})
            self.by_number.get(number, self.turns[-1]).processes.append(node)
        for item in report["attention"]:
            if turn := self.turn_of.get(item["checkpoint"]):
                turn.attention.append(item)

    def _add(self, entry: OutlineEntry) -> None:
        if earlier := self.by_number.get(entry.number - 1):
            earlier.last = entry.number
        if entry.kind == "prompt":
            self.prompts.append(entry)
        if entry.kind == "prompt" or not self.prompts:
            self.turns.append(entry)
        else:
            self.turns[-1].steps.append(entry)
        self.by_number[entry.number], self.turn_of[entry.number] = entry, self.turns[-1]

    def turn_behind(self, item: dict[str, Any]) -> OutlineEntry | None:
        """Of an attention item. A change goes by the last turn to make it, or else by its command's start."""
        if item["checkpoint"] is not None:
            return self.turn_of.get(item["checkpoint"])
        if turns := self.turns_by_path.get(item["subject"]):
            return turns[-1]
        started = {"action": "exec", "seq": item["process"]}
        number = item["process"] and self._reading.digest.checkpoint_of(started)
        return self.turn_of.get(number) if number else None

    def compare(self, patches: Patches) -> None:
        """A command gets a diff of its own where its turn changed that file more than once."""
        budget, left = ByteBudget("diffs in turns"), MOST_COMPARED
        for turn in self.turns:
            changing = [each for each in (turn, *turn.steps) if each.changed]
            if changing and (left := left - 1) >= 0:
                self._list(turn, (turn.steps or [turn])[-1].last, patches, budget)
                for change in turn.files:
                    self.turns_by_path[change.path].append(turn)
        for turn in self.turns:
            steps = [step for step in turn.steps if step.changed]
            for step in steps if len(steps) + bool(turn.changed) > 1 else ():
                if (left := left - 1) >= 0:
                    self._list(step, step.last, patches, budget, turn)

    def _list(
        self,
        entry: OutlineEntry,
        last: int | None,
        patches: Patches,
        budget: ByteBudget,
        turn: OutlineEntry | None = None,
    ) -> None:
        with patches.between(entry.number, last) as changes:
            files = [each for each in changes if each[0].type != "folder"]
            sources = [each for each in files if not self._reading.generated.holds(each[0])]
            entry.folded, entry.diffs = len(files) - len(sources), diffs_of(sources, budget)
        entry.files = [
            change
            for change, _ in sources
            if not turn or entry.diffs.get(change.path) != turn.diffs.get(change.path)
        ]


def _without_changes(reading: Reading) -> list[dict[str, Any]]:
    """A stage has prompts too, and no way back to them."""
    start = {"number": 0, "trigger": "start", "label": ""}
    return [
        mark | {"kind": mark["trigger"], "summary": "", "changed": 0}
        for mark in (start, *reading.digest.marks)
    ]
