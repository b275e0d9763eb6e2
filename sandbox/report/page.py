"""The report as one HTML page that makes no requests."""

import base64
import contextlib
import hashlib
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import jinja2

from sandbox.core import text
from sandbox.core.errors import SandboxError
from sandbox.record.rows import Change, Record
from sandbox.record.store import DamagedError
from sandbox.report import log, phrases, wording
from sandbox.report.reading import Reading, seconds_of
from sandbox.report.summary import is_gits

ASSETS = Path(__file__).with_name("assets")

SLICES = 120  # of the session's time, in the timeline and the plots
LANES = ("process", "file", "network", "blocked")
# Each lane has its own allowance, so that a flood of file events cannot push out a refusal.
EVENTS_OF_A_LANE = {"process": 100_000, "file": 120_000, "network": 30_000, "blocked": 20_000, "other": 5000}
TEXT_OF_A_LANE = 16_000_000
CHANGES_SHOWN = 2000
LONGEST_PATCH = 200_000
ALL_PATCHES = 8_000_000


def style_sheet() -> str:
    return (ASSETS / "page.css").read_text("utf-8")


def render_page(reading: Reading, patches: Iterable[tuple[Change, str]]) -> Iterator[str]:
    """In pieces, so that the events are never all in memory."""
    usage = _usage(reading)
    diffs: dict[str, str] = {}
    try:
        diffs.update(_readable(patches))
    except (SandboxError, OSError) as error:
        reading.attention.note("gap", f"some diffs could not be made: {error}")
    report = reading.report(processes_listed=0)
    style, script = style_sheet(), (ASSETS / "page.js").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    changes = [c for c in report["changes"] if c["type"] != "folder" and not is_gits(c["path"])]
    return environment.from_string((ASSETS / "page.html").read_text("utf-8")).generate(
        report=report,
        session=report["session"],
        started=time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(reading.info.started)),
        changes=changes[:CHANGES_SHOWN],
        changes_left_out=len(changes[CHANGES_SHOWN:]) + report["omitted"]["changes"],
        patches=diffs,
        checkpoints=phrases.main_checkpoints(report),
        usage=usage,
        rows=_Rows(reading),
        phrases=phrases,
        wording=wording,
        text=text,
        style=style,
        script=script,
        policy=f"default-src 'none'; img-src data:; style-src {_hash(style)}; script-src {_hash(script)}",
    )


class _Rows:
    """The events as short lists, which page.js names. Its counts are complete once it has been read."""

    def __init__(self, reading: Reading) -> None:
        self.activity = {lane: [0] * SLICES for lane in LANES}
        self.left_out = 0
        self._reading = reading

    def __iter__(self) -> Iterator[list[Any]]:
        reading, counts, weights = self._reading, Counter[str](), Counter[str]()
        last, duration = reading.last_seq, reading.duration
        # The first reading has already put any damage among the attention items.
        with contextlib.suppress(DamagedError):
            for record in reading.store.events() if reading.store else ():
                if record["seq"] > last:
                    return  # a running session has gone on since
                if record["action"] == "exit":
                    continue  # its status is shown with the exec
                lane = record["kind"]
                if lane in LANES and record["outcome"] == "blocked":
                    lane = "blocked"
                moment = max(seconds_of(record) - reading.info.started, 0)
                if lane in LANES:
                    self.activity[lane][_slice(moment, duration)] += 1
                else:
                    lane = "other"
                if counts[lane] >= EVENTS_OF_A_LANE[lane] or weights[lane] >= TEXT_OF_A_LANE:
                    self.left_out += 1
                    continue
                row = self._row(record, moment)
                counts[lane] += 1
                weights[lane] += len(row[6])
                yield row

    def _row(self, record: Record, moment: float) -> list[Any]:
        row = [
            record["seq"],
            round(moment, 3),
            *(record[key] for key in ("kind", "action", "outcome", "process")),
        ]
        why = text.printable(record.get("rule" if record["outcome"] == "blocked" else "error") or "")
        if record["action"] != "exec":
            return [*row, log.detail(record, self._reading.info.project), why]
        tree = self._reading.tree
        node = tree.describe(record)
        where = text.printable(f"{record['program']} in {record.get('cwd')}")
        return [
            *row,
            node["command"],
            why,
            node["parent"],
            node["status"],
            tree.is_folded(record["seq"]),
            where,
        ]


def _usage(reading: Reading) -> dict[str, list[float | None]]:
    """The peak of each slice: cores in use, and resident bytes. None where no sample fell."""
    cores: list[float | None] = [None] * SLICES
    memory: list[float | None] = [None] * SLICES
    before, used, duration = reading.info.started, 0.0, reading.duration
    with reading.noting_damage():
        for sample in reading.store.samples() if reading.store else ():
            index = _slice(sample.time - reading.info.started, duration)
            if sample.time > before:
                cores[index] = max(cores[index] or 0, round((sample.cpu - used) / (sample.time - before), 3))
            memory[index] = max(memory[index] or 0, sample.memory)
            before, used = sample.time, sample.cpu
    return {"cores": cores, "memory": memory}


def _slice(moment: float, duration: float) -> int:
    return max(0, min(int(moment / (duration or 1) * SLICES), SLICES - 1))


def _readable(patches: Iterable[tuple[Change, str]]) -> Iterator[tuple[str, str]]:
    weight = 0
    for change, patch in islice(patches, CHANGES_SHOWN):
        lines = [
            text.printable(line.expandtabs(4)) for line in patch[:LONGEST_PATCH].rstrip("\n").split("\n")
        ]
        if len(patch) > LONGEST_PATCH:
            lines.append("(cut short: `sandbox diff` has all of it)")
        yield change.path, "\n".join(lines)
        if (weight := weight + sum(map(len, lines))) > ALL_PATCHES:
            return


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
