"""How `report` and `log` grow with the record."""

import contextlib
import hashlib
import re
import shutil
import time
from functools import partial
from pathlib import Path

from bench.endurance import load
from bench.figures import Figures, expect, judge
from bench.peers import VERSIONS
from tests.support.installed import RELEASE


def reading(bench):
    """`report` and `log` on records of 100,000 and 1,000,000 events, a tenth of them execs."""
    few, many = bench.scaled(10_000) * 10, bench.scaled(10_000) * 100
    ids = {count: _write_session(bench, count) for count in (few, many)}
    shutil.copytree(*(bench.env_of(version)["XDG_STATE_HOME"] for version in (RELEASE, "sandbox")))
    logs = {}

    def once(version, command, count):
        argv = [bench.command_of(version), command, ids[count]]
        output, peak, began = bench.root / "output", 0, time.monotonic()
        with output.open("w") as file, bench.start(argv, peer=version, stdout=file) as process:
            while process.poll() is None:
                peak = max(peak, _peak_memory(process.pid))
                time.sleep(0.01)
            seconds = time.monotonic() - began
            expect(process.returncode == 0, process.stderr.read())
        with output.open() as file:
            whole = sum(1 for _ in file) == count if command == "log" else f"{count:,} events" in file.read()
        expect(whole, f"did not cover all {count:,} events")
        if command == "log":
            with output.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").digest()
            expect(logs.setdefault(count, digest) == digest, "the versions print different logs")
        return {"s": seconds, "MB": peak / 1e6}

    contenders = {
        f"{version}, {command} {count:,}": partial(once, version, command, count)
        for command in ("report", "log")
        for count in ids
        for version in VERSIONS
    }
    figures = Figures(contenders, bench.runs)
    yield from figures.show(2)
    yield from figures.against_release("s", "MB")
    for command in ("report", "log"):
        ratio = partial(figures.ratio, f"sandbox, {command} {many:,}", f"sandbox, {command} {few:,}")
        yield judge(f"{command}: time at ten times the events", ratio("s"), "at most", 12)
        yield judge(f"{command}: memory at ten times the events", ratio("MB"), "at most", 1.5)
    speed = figures.ratio(f"{RELEASE}, log {many:,}", f"sandbox, log {many:,}", "s")
    yield judge(f"log: times as fast as {RELEASE}", speed, "at least", 3)


def long_record(bench):
    """`report` and `ls` after a real session of 1,000,000 events and 20,000 processes."""
    sandbox, processes = bench.command_of("sandbox"), bench.scaled(20_000)
    command, operations = load(bench.scaled(1_000_000) - 2 * processes)
    (short := bench.home / "short").mkdir()
    bench.run("sandbox", ["sh", "-c", "echo > file"], cwd=short)
    script = f'for n in $(seq {processes}); do /bin/true "$n"; done; exec "$@"'
    bench.run("sandbox", ["sh", "-c", script, "-", *command])
    folder, info = bench.latest()
    expect(info.events >= operations + 2 * processes, "too few events were recorded")
    # A first report would make it too, and only the later ones would then be quick.
    expect(Path(folder.path, "digest.json").exists(), "the recorder kept no digest")
    bench.execute([sandbox, "verify"])

    def once(view, project):
        result = bench.execute([sandbox, view], project)
        expect(
            view == "ls" or project == short or f"{info.events:,} events" in result.output,
            "events are missing",
        )
        return {"ms": 1000 * result.seconds}

    projects = {"short": short, "long": bench.project}
    contenders = {
        f"{v}, {name}": partial(once, v, projects[name]) for v in ("report", "ls") for name in projects
    }
    figures = Figures(contenders, bench.runs)
    yield from figures.show(0)
    for view in ("report", "ls"):
        yield judge(
            f"{view}, long / short", figures.ratio(f"{view}, long", f"{view}, short", "ms"), "at most", 1.5
        )


def _write_session(bench, count):
    python = bench.command_of(RELEASE).with_name("python")
    argv = [python, "-I", Path(__file__).with_name("released_record.py"), count]
    return bench.execute(argv, peer=RELEASE).output.strip()


def _peak_memory(pid):
    with contextlib.suppress(OSError):
        if match := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(match[1]) * 1024
    return 0
