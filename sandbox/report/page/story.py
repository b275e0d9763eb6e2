"""What was asked, and what was done about it: each prompt with the commands that came after it."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from markupsafe import Markup

from sandbox.record.rows import Change
from sandbox.report.page.diffs import Patches, diffs_of
from sandbox.report.page.room import Room
from sandbox.report.reading import Reading, Report

MOST_COMPARED = 600  # stretches whose files are listed


@dataclass
class Stretch:
    """From a checkpoint to the next, or from a prompt to the next prompt."""

    number: int
    kind: str
    label: str
    summary: str = ""
    changed: int = 0  # paths that git does not ignore
    last: int | None = None
    steps: list["Stretch"] = field(default_factory=list)
    files: list[Change] = field(default_factory=list)
    diffs: dict[str, Markup] = field(default_factory=dict)
    folded: int = 0  # files in generated trees
    processes: list[dict[str, Any]] = field(default_factory=list)
    attention: list[dict[str, Any]] = field(default_factory=list)


class Story:
    def __init__(self, reading: Reading, report: Report) -> None:
        self._reading = reading
        self.turns: list[Stretch] = []  # the prompts, and what came before the first
        self.by_number: dict[int, Stretch] = {}
        self.turn_of: dict[int, Stretch] = {}
        self.turns_by_path: dict[str, list[Stretch]] = defaultdict(list)
        self.prompts: list[Stretch] = []
        self.can_undo = bool(reading.checkpoints)
        for each in reading.checkpoints or _without_changes(reading):
            self._add(Stretch(*(each[key] for key in ("number", "kind", "label", "summary", "changed"))))
        for node in report["processes"]:
            number = reading.digest.checkpoint_of({"action": "exec", "seq": node["process"]})
            self.by_number.get(number, self.turns[-1]).processes.append(node)
        for item in report["attention"]:
            if turn := self.turn_of.get(item["checkpoint"]):
                turn.attention.append(item)

    def _add(self, stretch: Stretch) -> None:
        if earlier := self.by_number.get(stretch.number - 1):
            earlier.last = stretch.number
        if stretch.kind == "prompt":
            self.prompts.append(stretch)
        if stretch.kind == "prompt" or not self.prompts:
            self.turns.append(stretch)
        else:
            self.turns[-1].steps.append(stretch)
        self.by_number[stretch.number], self.turn_of[stretch.number] = stretch, self.turns[-1]

    def turn_behind(self, item: dict[str, Any]) -> Stretch | None:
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
        room, left = Room("diffs in turns"), MOST_COMPARED
        for turn in self.turns:
            changing = [each for each in (turn, *turn.steps) if each.changed]
            if changing and (left := left - 1) >= 0:
                self._list(turn, (turn.steps or [turn])[-1].last, patches, room)
                for change in turn.files:
                    self.turns_by_path[change.path].append(turn)
        for turn in self.turns:
            steps = [step for step in turn.steps if step.changed]
            for step in steps if len(steps) + bool(turn.changed) > 1 else ():
                if (left := left - 1) >= 0:
                    self._list(step, step.last, patches, room, turn)

    def _list(
        self, stretch: Stretch, last: int | None, patches: Patches, room: Room, turn: Stretch | None = None
    ) -> None:
        with patches.between(stretch.number, last) as changes:
            files = [each for each in changes if each[0].type != "folder"]
            sources = [each for each in files if not self._reading.generated.holds(each[0])]
            stretch.folded, stretch.diffs = len(files) - len(sources), diffs_of(sources, room)
        stretch.files = [
            change
            for change, _ in sources
            if not turn or stretch.diffs.get(change.path) != turn.diffs.get(change.path)
        ]


def _without_changes(reading: Reading) -> list[dict[str, Any]]:
    """A stage has prompts too, and no way back to them."""
    start = {"number": 0, "trigger": "start", "label": ""}
    return [
        mark | {"kind": mark["trigger"], "summary": "", "changed": 0}
        for mark in (start, *reading.digest.marks)
    ]
