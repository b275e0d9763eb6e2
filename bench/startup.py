"""What a session costs before its command starts and after it ends."""

import os
from functools import partial

from bench.figures import Figures, divide, expect, judge
from bench.peers import PEERS, VERSIONS

HOSTS = ("allowed.example",)


def startup(bench):
    """`true`, from start to exit."""

    def once(name):
        peer, _, allowlist = name.partition(", ")
        return {"ms": 1000 * bench.run(peer, ["true"], HOSTS if allowlist else ()).seconds}

    def warm_up(name):
        # `true` prints nothing, so each peer first shows that it really runs a command.
        peer, _, allowlist = name.partition(", ")
        output = bench.run(peer, ["echo", "ran"], HOSTS if allowlist else ()).output
        expect(output == "ran\n", f"printed {output!r}")

    names = bench.taking_part([*PEERS, *(f"{peer}, allowlist" for peer in ("srt", *VERSIONS))])
    figures = Figures({name: partial(once, name) for name in names}, bench.runs, warm_up)
    yield from figures.show(0, "srt")
    yield from figures.against_release("ms")
    if bench.has_other_peers:
        yield judge("sandbox / srt", figures.ratio("sandbox", "srt", "ms"), "at most", 0.3)
        ratio = figures.ratio("sandbox, allowlist", "srt, allowlist", "ms")
        yield judge("sandbox / srt, with an allowlist", ratio, "at most", 0.5)


def big_project(bench):
    """Start-up and the closing pass, in a repository of 300,000 committed files."""
    big, stamp = bench.home / "big", bench.root / "stamp"
    for number in range(bench.scaled(300_000)):
        folder = f"{big}/{number // 2500}/{number // 25}"
        if number % 25 == 0:
            os.makedirs(folder)
        os.mknod(f"{folder}/file-{number}.c", 0o644)
    for project in (big, bench.project):
        bench.execute(
            ["sh", "-c", "git init -q && git add -A && git commit -q --allow-empty -m start"], project
        )
    stamp.touch()
    os.sync()

    def session(version, project):
        result = bench.run(version, ["date", "+%s.%N"], cwd=project)
        running = float(result.output)
        return {
            "ms to start": 1000 * (running - result.launched),
            "ms to close": 1000 * (result.ended - running),
        }

    def find():
        result = bench.execute(["find", ".", "-newer", stamp, "-print"], big)
        expect(not result.output, "find saw a change where there was none")
        return {"ms": 1000 * result.seconds}

    contenders = {
        f"{version}, {size}": partial(session, version, project)
        for size, project in (("empty", bench.project), ("big", big))
        for version in VERSIONS
    } | {"find -newer": find}
    figures = Figures(contenders, bench.runs, lambda name: contenders[name]())
    yield from figures.show(0)
    yield from figures.against_release("ms to start", "ms to close")
    ours = ("sandbox, big", "sandbox, empty")
    yield judge("start-up, big / empty", figures.ratio(*ours, "ms to start"), "at most", 1.2)
    closing = [figures.median(name, "ms to close") for name in ours]
    closing_pass = None if None in closing else closing[0] - closing[1]
    yield judge(
        "closing pass / find -newer",
        divide(closing_pass, figures.median("find -newer", "ms")),
        "at most",
        1.5,
    )
