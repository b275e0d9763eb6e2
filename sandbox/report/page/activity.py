"""What the page takes from a second reading of the events: counts over time, writers, and log lines."""

import contextlib
from collections import Counter, defaultdict
from typing import NamedTuple

from sandbox.core.text import shorten, size
from sandbox.record.rows import Change, Record
from sandbox.record.store import DamagedError
from sandbox.report import log, wording
from sandbox.report.reading import Reading, seconds_of

SLICES = 120  # of the session's time
_EVENTS_OF_A_LIST = 1000
_HOSTS_OF_A_STEP = 5

# Each with the options of `log` that show it whole.
LISTS = {
    "Blocked": "--blocked",
    "Network": "--kind network",
    "Decisions and notes": "--kind policy --kind session",
    "Files": "--kind file",
}


class Lane(NamedTuple):
    title: str
    path: str  # an SVG path, in a box of SLICES by 100
    figure: str


class Activity:
    def __init__(self, reading: Reading) -> None:
        self._reading, self._duration = reading, reading.duration
        self._slices = {title: [0.0] * SLICES for title in ("Commands", "Files", "Network", "Blocked")}
        self.lines: dict[str, list[tuple[int, str]]] = {title: [] for title in LISTS}  # checkpoint, line
        self.counts = Counter[str]()
        self.writers = set[int]()
        self.hosts: dict[int, dict[str, None]] = defaultdict(dict)  # by checkpoint
        last = reading.last_seq
        with contextlib.suppress(DamagedError):  # the first reading has told of it
            for record in reading.store.events() if reading.store else ():
                if record["seq"] > last:
                    break  # a running session has gone on since
                self._add(record)

    def _add(self, record: Record) -> None:
        kind, is_blocked = record["kind"], record["outcome"] == "blocked"
        title = "Blocked" if is_blocked else {"file": "Files", "network": "Network"}.get(kind)
        if title or record["action"] == "exec":
            self._slices[title or "Commands"][self._slice(seconds_of(record))] += 1
        if kind == "process" and not is_blocked:
            return
        self.counts[title := title or "Decisions and notes"] += 1
        if title == "Files":
            if record["area"] not in ("project", "granted") or record["outcome"] == "failed":
                return
            if record["action"] != "read":
                self.writers.add(record["process"])
        elif title == "Network" and record.get("rule") and record["action"] != "resolve":
            hosts = self.hosts[self._reading.digest.checkpoint_of(record)]
            if len(hosts) < _HOSTS_OF_A_STEP:
                host, program = wording.subject(kind, record, "", 80), wording.base_name(record["program"])
                hosts[f"{host} ({program})"] = None
        if len(self.lines[title]) < _EVENTS_OF_A_LIST and not (title == "Files" and self._is_folded(record)):
            line = shorten(log.log_line(record, self._reading.info.project).strip(), 500)
            self.lines[title].append((self._reading.digest.checkpoint_of(record), line))

    def _is_folded(self, record: Record) -> bool:
        path = wording.in_project(record["path"], self._reading.info.project)
        return self._reading.generated.holds(Change(path, "modified", "folder"))

    def lanes(self) -> list[Lane]:
        reading, cores, memory = self._reading, [0.0] * SLICES, [0.0] * SLICES
        before, used = reading.info.started, 0.0
        with contextlib.suppress(DamagedError):
            for sample in reading.store.samples() if reading.store else ():
                for index in range(self._slice(before), self._slice(sample.time) + 1):
                    if sample.time > before:
                        cores[index] = max(cores[index], (sample.cpu - used) / (sample.time - before))
                    memory[index] = max(memory[index], sample.memory)
                before, used = sample.time, sample.cpu
        lanes = [Lane(title, _bars(counts), f"{sum(counts):,.0f}") for title, counts in self._slices.items()]
        if any(memory):
            lanes.append(Lane("CPU", _bars(cores), f"peak {max(cores):.1f} cores"))
            lanes.append(Lane("Memory", _bars(memory), f"peak {size(max(memory))}"))
        return lanes

    def _slice(self, time: float) -> int:
        share = (time - self._reading.info.started) / (self._duration or 1)
        return max(0, min(int(share * SLICES), SLICES - 1))


def _bars(values: list[float]) -> str:
    peak = max(values)
    return "".join(
        f"M{x} 100v-{15 + 85 * value / peak:.0f}h.85V100z" for x, value in enumerate(values) if value > 0
    )
