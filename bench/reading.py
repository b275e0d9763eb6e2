"""How `report` and `log` grow with the record."""

import contextlib
import os
import re
import time
from functools import partial
from pathlib import Path

from bench.figures import Figures, expect, judge
from bench.peers import SANDBOX
from sandbox.changes.versions import ledger
from sandbox.core.ipc.events import Actor, Exec, Exit, FileEvent
from sandbox.record import sessions
from sandbox.record.writer import Writer


def reading(bench):
    """`report` and `log` on records of 100,000 and 1,000,000 events, a tenth of them execs."""
    few, many = bench.scaled(10_000) * 10, bench.scaled(10_000) * 100
    ids = {count: _write_session(bench, count) for count in (few, many)}

    def once(command, count):
        output, peak, began = bench.root / "output", 0, time.monotonic()
        with output.open("w") as file, bench.start([SANDBOX, command, ids[count]], stdout=file) as process:
            while process.poll() is None:
                peak = max(peak, _peak_memory(process.pid))
                time.sleep(0.01)
            seconds = time.monotonic() - began
            expect(process.returncode == 0, process.stderr.read())
        with output.open() as file:
            whole = sum(1 for _ in file) == count if command == "log" else f"{count:,} events" in file.read()
        expect(whole, f"did not cover all {count:,} events")
        return {"s": seconds, "MB": peak / 1e6}

    pairs = [(command, count) for command in ("report", "log") for count in ids]
    figures = Figures(
        {f"{command} {count:,}": partial(once, command, count) for command, count in pairs}, bench.runs
    )
    yield from figures.show(2)
    for command in ("report", "log"):
        ratio = partial(figures.ratio, f"{command} {many:,}", f"{command} {few:,}")
        yield judge(f"{command}: time at ten times the events", ratio("s"), "at most", 12)
        yield judge(f"{command}: memory at ten times the events", ratio("MB"), "at most", 1.5)


def _write_session(bench, count):
    """Through the real writer: a shell's children, each with an exec, eight file events and an exit."""
    folder, lock = sessions.create(bench.folders)
    writer, project, began = Writer(folder.store, folder.id), str(bench.project), time.time()
    for number in range(count // 10):
        actor = Actor(number, number + 2, "/usr/bin/sh")
        parent = None if number == 0 else number - number % 100 if number % 100 else 0
        writer.add(Exec(actor=actor, argv=["sh", "-c", f"job {number}"], cwd=project, parent=parent))
        for file in range(8):
            writer.add(FileEvent("write", actor=actor, path=f"{project}/{number}/{file}.o", area="project"))
        writer.add(Exit(actor=actor, status=0))
        if number % 1000 == 0:
            writer.commit()
    writer.close()
    ending = {
        "ended": time.time(),
        "status": 0,
        "reason": "exited",
        "events": count,
        "head": writer.head.hex(),
    }
    folder.save(sessions.Info(folder.id, project, ["sh"], began, **ending))
    ledger.write(folder, ())
    os.close(lock)
    return folder.id


def _peak_memory(pid):
    with contextlib.suppress(OSError):
        if match := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(match[1]) * 1024
    return 0
