"""What it costs to change a running session, and to keep many of them open."""

import contextlib
import time
from functools import partial

from bench.figures import Figures, expect, judge
from bench.footprint import adopting_orphans, cpu_seconds, our_processes

WAITING = ["sh", "-c", "echo ready; read line; echo $line"]
SESSIONS = 8


@contextlib.contextmanager
def _running(bench, hosts=()):
    with bench.start(bench.wrapped("sandbox", WAITING, hosts)) as client:
        expect(client.stdout.readline() == "ready\n", "the session did not start")
        yield
        expect(client.communicate("over\n")[0] == "over\n", "the command did not live to the end")


def steering(bench):
    """`grant` of a repository beside the project, and `exec`, each from start to exit."""
    sandbox, sibling = bench.command_of("sandbox"), bench.home / "lib"
    sibling.mkdir()
    for folder in (bench.project, sibling):
        bench.execute(
            ["sh", "-c", "git init -q && touch .env a && git add a && git commit -qm start"], folder
        )

    def timed(*arguments):
        return {"ms": 1000 * bench.execute([sandbox, *arguments]).seconds}

    def grant(flag):
        figures = timed("grant", flag, sibling)
        expect(
            bench.execute([sandbox, "exec", "--", "ls", sibling]).output == "a\n", "the folder is not there"
        )
        timed("revoke", flag, sibling)
        return figures

    contenders = {
        "launch": partial(timed, "run", "true"),
        "grant --read": partial(grant, "--read"),
        "grant --write": partial(grant, "--write"),
        "exec": partial(timed, "exec", "--", "true"),
    }
    with _running(bench):
        figures = Figures(contenders, bench.runs, lambda name: contenders[name]())
    yield from figures.show(0, "launch")
    for name in list(contenders)[1:]:
        yield judge(f"{name} / launch", figures.ratio(name, "launch", "ms"), "under", 1)


def idle_together(bench):
    """CPU time of all our processes while eight sessions with a network wait for 10 s."""
    with adopting_orphans(), contextlib.ExitStack() as sessions:
        for _ in range(SESSIONS):
            sessions.enter_context(_running(bench, ["allowed.example"]))
        time.sleep(2)
        ours = our_processes()
        began, used = time.monotonic(), cpu_seconds(ours)
        time.sleep(bench.scaled(10))
        share = (cpu_seconds(ours) - used) / (time.monotonic() - began)
    yield judge(f"% of a core for {SESSIONS} idle sessions", 100 * share, "under", 2)
