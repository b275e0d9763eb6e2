"""Runs the named rows and prints a verdict for each target."""

import argparse
import os
import platform
import signal
import sys
import tempfile
import time
from pathlib import Path

import psutil

from bench import (
    cpython,
    day,
    endurance,
    exporting,
    footprint,
    gateway,
    git_suite,
    install,
    interrupts,
    marking,
    reading,
    remotes,
    searching,
    sessions,
    startup,
    steering,
    storage,
    timeline,
    work,
)
from bench.figures import RunError, Verdict
from bench.peers import Bench
from sandbox.core.linux.beneath import remove_tree
from tests.support.installed import RELEASE
from tests.support.isolation import isolate

IN_MEMORY = "/run/lock"  # covered by a tmpfs, in the benchmark's own mount namespace

# Name: the function, and its default number of runs.
TABLE = {
    "startup": (startup.startup, 31),
    "big-project": (startup.big_project, 7),
    "processes": (work.processes, 11),
    "commit": (work.commit, 11),
    "build": (work.build, 7),
    "npm": (work.npm, 9),
    "churn": (work.churn, 11),
    "suite": (work.suite, 7),
    "checkpoint": (marking.checkpoint, 7),
    "history": (timeline.history, 7),
    "shadow-git": (timeline.shadow_git, 5),
    "gateway": (gateway.gateway, 5),
    "remote": (remotes.remote, 5),
    "unused-remote": (remotes.unused_remote, 21),
    "memory": (footprint.memory, 1),
    "idle": (footprint.idle, 1),
    "steering": (steering.steering, 15),
    "idle-together": (steering.idle_together, 1),
    "reading": (reading.reading, 1),
    "search": (searching.search, 7),
    "dead-collector": (exporting.dead_collector, 11),
    "long-record": (reading.long_record, 9),
    "stored-once": (storage.stored_once, 1),
}
EXTRAS = {
    "eintr": (interrupts.eintr, 3),
    "endurance": (endurance.endurance, 1),
    "sessions": (sessions.sessions, 1),
    "log": (storage.log, 1),
    "cpython": (cpython.cpython, 1),
    "git-suite": (git_suite.git_suite, 1),
    "day": (day.day, 1),
}
ROWS = TABLE | EXTRAS


def main():
    options = parse_arguments()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    names = list(ROWS) if "all" in options.names else options.names or list(TABLE)
    tools = install.tools(
        not options.release_only, with_cpython_tests=bool({"suite", "cpython"} & set(names))
    )
    for name, module in (("git-suite", git_suite), ("day", day), ("remote", remotes)):
        if name in names:
            module.prepare()
    isolate(unprivileged=True, tmpfs_at=None if options.scratch else IN_MEMORY)
    options.scratch = options.scratch or IN_MEMORY
    print(describe_machine(options.scratch))
    verdicts = []
    for name in names:
        measure, default_runs = ROWS[name]
        runs, began = options.runs or default_runs, time.monotonic()
        print(f"\n## {name}: {measure.__doc__.splitlines()[0]} Runs: {runs}.", flush=True)
        scratch = tempfile.mkdtemp(prefix="sb-", dir=options.scratch)
        try:
            found = list(measure(Bench(Path(scratch), tools, runs, options.scale)))
        except RunError as error:
            found = [Verdict(str(error), None)]
        finally:
            remove_tree(scratch)
        print(*(f"  {verdict}" for verdict in found), f"  ({time.monotonic() - began:.0f} s)", sep="\n")
        verdicts += [(name, verdict) for verdict in found]
    print("\n## Verdicts" + ("" if options.scale == 1 else f", at {options.scale:g} of the stated sizes"))
    print(*(f"  {name:<13} {verdict}" for name, verdict in verdicts), sep="\n")
    return 0 if all(verdict.met for _, verdict in verdicts) else 1


def parse_arguments():
    rows = "\n".join(f"  {name:<13} {row.__doc__.splitlines()[0]}" for name, (row, _) in ROWS.items())
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description=f"With no name, every row but {', '.join(EXTRAS)}; `all` adds those.\n"
        "Exits 1 if a target is missed or a run fails its check.",
        epilog=f"rows:\n{rows}\n\nExample: python -m bench startup churn --runs 9",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--runs", type=int, metavar="N", help="of each peer; each row has its own default")
    parser.add_argument("--scale", type=float, default=1, help="shrinks the work, to try the harness: 0.1")
    parser.add_argument("--scratch", metavar="DIR", help="where the projects are made; default: a tmpfs")
    parser.add_argument(
        "--release-only", action="store_true", help=f"compare with our release {RELEASE}, and no other peer"
    )
    options = parser.parse_intermixed_args()
    if unknown := set(options.names) - {*ROWS, "all"}:
        parser.error(f"no row {min(unknown)!r}; there are {', '.join(ROWS)}")
    if options.scale <= 0 or (options.runs is not None and options.runs < 1):
        parser.error("--runs and --scale must be above zero")
    return options


def describe_machine(scratch):
    mounts = [m for m in psutil.disk_partitions(all=True) if Path(scratch).is_relative_to(m.mountpoint)]
    filesystem = max(reversed(mounts), key=lambda mount: len(mount.mountpoint)).fstype
    return (
        f"Linux {platform.release()} {platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"load {os.getloadavg()[0]:.1f}, Python {platform.python_version()}, {filesystem}, "
        f"uid {os.getuid()}; srt {install.SRT_VERSION}, sandlock {install.SANDLOCK_VERSION}, "
        f"our release {RELEASE}.\n"
        "Each figure is a median, with the lowest and the highest run in brackets."
    )


if __name__ == "__main__":
    sys.exit(main())
