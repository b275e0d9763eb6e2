"""The memory and the idle CPU time of all our processes together."""

import contextlib
import os
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import prctl
import psutil

from bench.endurance import WORKERS, load
from bench.figures import Figures, expect, judge
from bench.peers import VERSIONS

# With an allowlist the gateway runs too.
HOSTS = ("allowed.example",)
SHARE = "MB (PSS)"


def memory(bench):
    """The peak of all our processes together, at 100,000 and 1,000,000 events.

    The verdict is on proportional set sizes, which count a page that forks share once.
    """

    def once(version, events):
        command, operations = load(events)
        bench.empty_project()
        share = resident = 0
        with adopting_orphans(), ThreadPoolExecutor(1) as pool:
            run = pool.submit(bench.run, version, command, HOSTS)
            while not run.done():
                with contextlib.suppress(psutil.Error):
                    sizes = [process.memory_full_info() for process in our_processes()]
                    share = max(share, sum(size.pss for size in sizes))
                    resident = max(resident, sum(size.rss for size in sizes))
                time.sleep(0.1)
        expect(run.result().output == f"{WORKERS}\n", "not every worker finished")
        expect(share and bench.latest(version)[1].events >= operations, "too few events were recorded")
        return {SHARE: share / 1e6, "MB (RSS, added up)": resident / 1e6}

    counts = (bench.scaled(100_000), bench.scaled(1_000_000))
    contenders = {
        f"{version}, {count:,} events": partial(once, version, count)
        for count in counts
        for version in VERSIONS
    }
    figures = Figures(contenders, bench.runs, lambda name: bench.run(name, ["true"], HOSTS))
    yield from figures.show(0)
    yield from figures.against_release(SHARE)
    few, many = (f"sandbox, {count:,} events" for count in counts)
    for name in (few, many):
        yield judge(f"MB of {name}", figures.median(name, SHARE), "under", 100)
    yield judge("flat: memory at ten times the events", figures.ratio(many, few, SHARE), "at most", 1.2)


def idle(bench):
    """CPU time of all our processes while the command waits for 10 s."""

    def once(version):
        command = bench.wrapped(version, ["sh", "-c", "echo ready; read line; echo $line"], HOSTS)
        with adopting_orphans(), bench.start(command, peer=version) as client:
            if client.stdout.readline() != "ready\n":
                expect(False, client.stderr.read())
            time.sleep(1)
            ours = our_processes()
            began, used = time.monotonic(), cpu_seconds(ours)
            time.sleep(bench.scaled(10))
            share = (cpu_seconds(ours) - used) / (time.monotonic() - began)
            expect(client.communicate("over\n")[0] == "over\n", "the command did not live to the end")
        return {"% of a core": 100 * share, "processes": len(ours)}

    figures = Figures({version: partial(once, version) for version in VERSIONS}, bench.runs)
    yield from figures.show(2)
    yield from figures.against_release("% of a core")
    yield judge("% of a core when idle", figures.median("sandbox", "% of a core"), "under", 1)


@contextlib.contextmanager
def adopting_orphans():
    """So that a supervisor that leaves its parent is still found among our descendants."""
    prctl.set_child_subreaper(1)
    try:
        yield
    finally:
        prctl.set_child_subreaper(0)


def our_processes():
    """Our living descendants that are outside the sandbox's PID namespace."""
    found, own = [], os.readlink("/proc/self/ns/pid")
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError, psutil.NoSuchProcess):
            if process.status() != psutil.STATUS_ZOMBIE and os.readlink(f"/proc/{process.pid}/ns/pid") == own:
                found.append(process)
    return found


def cpu_seconds(processes):
    """From schedstat, in nanoseconds: clock ticks are too coarse for a hundredth of a core."""
    files = (file for process in processes for file in Path(f"/proc/{process.pid}/task").glob("*/schedstat"))
    return sum(int(file.read_text().split()[0]) for file in files) / 1e9
