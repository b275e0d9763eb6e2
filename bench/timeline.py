"""What going back costs in a long session, and what a checkpoint costs in a large project."""

import os
from functools import partial

from bench.figures import Figures, expect, judge
from bench.marking import PROFILE
from tests.support.host import write

FILES_A_STEP = 10
FEW = 20


def history(bench):
    """Listing, diffing and rewinding one step, with 2,000 checkpoints and 20,000 versions, and with 20."""
    write(bench.home / ".config/sandbox/robo.toml", PROFILE)
    counts = {"short": FEW, "long": max(bench.scaled(2000), FEW)}
    sessions = {name: _play(bench, name, count) for name, count in counts.items()}
    try:
        yield from _compare(bench, counts, "running")
    finally:
        for session in sessions.values():
            session.communicate("")
    yield from _compare(bench, counts, "ended")


def _play(bench, name, count):
    """Each command rewrites 10 of 1,000 files. The session then waits."""
    project = bench.home / name
    for number in range(1000):
        write(project / f"{number // FILES_A_STEP}/{number % FILES_A_STEP}", "start\n")
    step = "for n in 0 1 2 3 4 5 6 7 8 9; do echo $i $n > $((i % 100))/$n; done"
    script = f"for i in $(seq {count}); do export i; sh -c '{step}'; done; echo played; read _ || :"
    session = bench.start(bench.wrapped("sandbox", ["sh", "-c", script], flags=["-p", "robo"]), project)
    expect(session.stdout.readline() == "played\n", "the session ended early")
    return session


def _compare(bench, counts, state):
    def once(name):
        last, changed = counts[name], bench.home / name / f"{counts[name] % 100}/0"

        def sandbox(*words):
            return bench.execute([bench.command_of("sandbox"), *words], bench.home / name)

        listing = sandbox("checkpoints")
        expect(listing.output.count("\n") > last + 1, "checkpoints are missing")
        diff = sandbox("diff", "--from", last // 2, "--to", last // 2 + 1)
        expect(diff.output.count(f"\n+{last // 2} ") == FILES_A_STEP, "the diff is of another step")
        rewind = sandbox("undo", "--yes", "--to", last)
        expect(changed.read_text() != f"{last} 0\n", "nothing was rewound")
        sandbox("undo", "--yes", "--redo")
        expect(changed.read_text() == f"{last} 0\n", "nothing was redone")
        results = {"ms to list": listing, "ms to diff": diff, "ms to rewind": rewind}
        return {quantity: 1000 * result.seconds for quantity, result in results.items()}

    figures = Figures({f"{name}, {state}": partial(once, name) for name in counts}, bench.runs)
    yield from figures.show(0)
    for quantity in ("ms to list", "ms to diff", "ms to rewind"):
        ratio = figures.ratio(f"long, {state}", f"short, {state}", quantity)
        yield judge(f"{state}, long / short, {quantity}", ratio, "at most", 2)


def shadow_git(bench):
    """A checkpoint and a one-file change among 100,000 files, beside a commit to a shadow repository."""
    write(bench.home / ".config/sandbox/robo.toml", PROFILE)
    for number in range(bench.scaled(100_000)):
        write(bench.project / f"{number // 2500}/{number // 25}/file-{number}.c", f"int n{number % 100};\n")
    git = f"git --git-dir={bench.home}/shadow --work-tree=. -c core.untrackedCache=true"
    commit = f"{git} add -A && {git} commit -qm step"
    bench.execute(["sh", "-c", f"{git} init -q && {commit}"])
    os.sync()

    def timed(count, step):
        return [
            "sh",
            "-ec",
            f"began=$(date +%s%N); for i in $(seq {count}); do {step}; done; echo $(($(date +%s%N) - began))",
        ]

    change = "sh -c 'echo more >> 0/0/file-0.c'"

    def ours():
        nanoseconds = int(bench.run("sandbox", timed(20, change), flags=["-p", "robo"]).output)
        listed = bench.execute([bench.command_of("sandbox"), "checkpoints"]).output
        expect(listed.count("0/0/file-0.c\n") == 20, "not every change has its checkpoint")
        return {"ms each": nanoseconds / 20e6}

    def shadow():
        return {"ms each": int(bench.execute(timed(3, f"{change}; {commit}")).output) / 3e6}

    figures = Figures({"sandbox": ours, "shadow git": shadow}, bench.runs)
    yield from figures.show(1)
    yield judge("shadow git / sandbox", figures.ratio("shadow git", "sandbox", "ms each"), "at least", 10)
