"""Many file operations at once, and whether the record holds every one."""

import contextlib
import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil

from bench.figures import Figures, expect, judge
from bench.peers import LONGEST_RUN, PYTHON

WORKERS = 16
ACTIONS = ("create", "rename", "attributes", "delete")

_FEW_WATCHES = ("unshare", "-Ur", "sh", "-c", 'echo 8 > /proc/sys/user/max_inotify_watches && exec "$@"', "-")

# Each round does the four ACTIONS once, to a name of its own.
_LOAD = """
import os, sys
workers, rounds = map(int, sys.argv[1:])
for worker in range(workers):
    if os.fork() == 0:
        os.makedirs(str(worker), exist_ok=True)
        for number in range(worker * rounds, (worker + 1) * rounds):
            first, second = f"{worker}/a-{number}", f"{worker}/b-{number}"
            os.close(os.open(first, os.O_WRONLY | os.O_CREAT))
            os.rename(first, second)
            os.chmod(second, 0o600)
            os.unlink(second)
        os._exit(0)
print(sum(os.wait()[1] == 0 for _ in range(workers)))
"""


def load(operations):
    """The command, which prints WORKERS if all went well, and its exact number of operations."""
    rounds = -(-operations // (WORKERS * len(ACTIONS)))
    return [PYTHON, "-c", _LOAD, WORKERS, rounds], rounds * WORKERS * len(ACTIONS)


def endurance(bench):
    """1,000,000 file operations from 16 processes: each is recorded, or a gap counts it."""
    command, operations = load(bench.scaled(1_000_000))
    unaccounted = []

    def once(around=(), hindrance=contextlib.nullcontext):
        bench.empty_project()
        began = time.monotonic()
        with bench.start([*around, *bench.wrapped("sandbox", command)]) as run, hindrance(run):
            output, errors = run.communicate(timeout=LONGEST_RUN)
        seconds = time.monotonic() - began
        expect(output == f"{WORKERS}\n", f"only {output.strip()} workers finished: {errors[-400:]}")
        session = bench.latest()[0].id
        bench.execute([bench.command_of("sandbox"), "verify", session])
        confirmed, unconfirmed, gaps = _count(bench, session, operations)
        unaccounted.append(max(operations - confirmed - unconfirmed - sum(gaps), 0))
        # Without a gap, the hindrance was none, and the run shows nothing.
        expect(gaps or hindrance is contextlib.nullcontext, "the queue never overflowed")
        counts = {"confirmed": confirmed, "unconfirmed": unconfirmed, "in gaps": sum(gaps), "gaps": len(gaps)}
        return {"s": seconds, **counts}

    conditions = {
        "as it is": once,
        "8 watches": partial(once, around=_FEW_WATCHES),
        "overflowing queue": partial(once, hindrance=partial(_overflowing, bench.project)),
    }
    yield from Figures(conditions, bench.runs).show(0)
    worst = max(unaccounted, default=None)
    yield judge(
        f"of {operations:,}, neither recorded with a process nor counted in a gap", worst, "at most", 0
    )


@contextlib.contextmanager
def _overflowing(project, run):
    """Twice a second, holds the observer while writes from the host fill its inotify queue."""
    most = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    over = threading.Event()

    def flood():
        while not over.wait(0.5):
            with contextlib.suppress(psutil.Error, StopIteration, FileNotFoundError):
                ours = psutil.Process(run.pid).children(recursive=True)
                observer = next(process for process in ours if process.name().startswith("sandbox-obs"))
                with open(project / "0/x", "wb", 0) as first, open(project / "0/y", "wb", 0) as second:
                    observer.suspend()
                    for _ in range(most // 2 + 1):  # the kernel would merge the writes to one file
                        first.write(b"x"), second.write(b"x")
                    observer.resume()

    with ThreadPoolExecutor() as pool:
        flooding = pool.submit(flood)
        try:
            yield
        finally:
            over.set()
        flooding.result()


def _count(bench, session, operations):
    seen, gaps = bytearray(operations), []
    with bench.start([bench.command_of("sandbox"), "log", session, "--json"]) as log:
        for event in map(json.loads, log.stdout):
            name = re.search(r"/[ab]-(\d+)$", event.get("path", ""))
            if event["action"] == "gap":
                gaps.append(event["count"] or 0)
            elif name and event["action"] in ACTIONS and event["process"]:
                place = int(name[1]) * len(ACTIONS) + ACTIONS.index(event["action"])
                seen[place] = max(seen[place], {"done": 2, "unconfirmed": 1}.get(event["outcome"], 0))
    expect(log.returncode == 0, "the log could not be read")
    return seen.count(2), seen.count(1), gaps
