"""What an agent pays for a checkpoint."""

from functools import partial

from bench.figures import Figures, expect, judge
from sandbox import api
from tests.support.host import write

PROFILE = "[agent]\nname = 'robo'\nshell_tool = ['sh -c (?P<command>.*)']\n"
EACH = "ms each"


def checkpoint(bench):
    """2,000 commands of a model's that change nothing, with and without a checkpoint at each."""
    count = bench.scaled(2000)
    write(bench.home / ".config/sandbox/robo.toml", PROFILE)
    script = (
        f"began=$(date +%s%N); for i in $(seq {count}); do sh -c :; done; echo $(($(date +%s%N) - began))"
    )

    def once(flags):
        bench.empty_project()
        nanoseconds = int(bench.run("sandbox", ["sh", "-c", script], flags=flags).output)
        made = len(api.find(cwd=bench.project, env=bench.env_of("sandbox")).checkpoints()) - 1
        expect(made == (count if flags else 0), f"made {made:,} checkpoints")
        return {EACH: nanoseconds / 1e6 / count}

    figures = Figures(
        {"process": partial(once, []), "with checkpoint": partial(once, ["-p", "robo"])}, bench.runs
    )
    yield from figures.show()
    ratio = figures.ratio("with checkpoint", "process", EACH)
    yield judge("a checkpoint / a short process", ratio and ratio - 1, "at most", 1)
