"""Many file operations at once, and whether the record holds every one."""

import json
import re

from bench.figures import Figures, expect, judge
from bench.peers import PYTHON, SANDBOX

WORKERS = 16
ACTIONS = ("create", "rename", "attributes", "delete")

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

    def once():
        bench.empty_project()
        result = bench.run("sandbox", command)
        expect(result.output == f"{WORKERS}\n", f"only {result.output.strip()} workers finished")
        session = bench.latest()[0].id
        bench.execute([SANDBOX, "verify", session])
        confirmed, unconfirmed, in_gaps = _count(bench, session, operations)
        unaccounted.append(max(operations - confirmed - unconfirmed - in_gaps, 0))
        return {"s": result.seconds, "confirmed": confirmed, "unconfirmed": unconfirmed, "in gaps": in_gaps}

    yield from Figures({"sandbox": once}, bench.runs).show(0)
    worst = max(unaccounted, default=None)
    yield judge(
        f"of {operations:,}, neither recorded with a process nor counted in a gap", worst, "at most", 0
    )


def _count(bench, session, operations):
    seen, in_gaps = bytearray(operations), 0
    with bench.start([SANDBOX, "log", session, "--json"]) as log:
        for event in map(json.loads, log.stdout):
            name = re.search(r"/[ab]-(\d+)$", event.get("path", ""))
            if event["action"] == "gap":
                in_gaps += event["count"] or 0
            elif name and event["action"] in ACTIONS and event["process"]:
                place = int(name[1]) * len(ACTIONS) + ACTIONS.index(event["action"])
                seen[place] = max(seen[place], {"done": 2, "unconfirmed": 1}.get(event["outcome"], 0))
    expect(log.returncode == 0, "the log could not be read")
    return seen.count(2), seen.count(1), in_gaps
