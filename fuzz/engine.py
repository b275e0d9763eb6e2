"""One run of atheris: `python -m fuzz.engine TARGET small|large [libFuzzer's options] CORPUS|FILE`.

Small inputs are steered by coverage. Large ones are those that the small run found, mutated and inflated to
the parser's limit. They run without instrumentation, so that their time and memory are the product's own.
"""

import random
import sys
from contextlib import nullcontext
from pathlib import Path

import atheris

from fuzz.target import inflated


def main(name: str, size: str, *options: str) -> None:
    with atheris.instrument_imports(include=["sandbox", "h11"]) if size == "small" else nullcontext():
        from fuzz.targets import TARGETS
    target, corpus = TARGETS[name], Path(options[-1])

    @atheris.instrument_func  # libFuzzer gives up if it sees no coverage at all
    def check_large(data: bytes) -> None:
        if data:
            target.check(inflated(data, target.limit))

    if size == "small" or not corpus.is_dir():
        atheris.Setup([name, *options], target.check if size == "small" else check_large)
    else:
        # Given the folder, libFuzzer would run all of it before it first looks at the clock.
        found = [path.read_bytes() for path in corpus.iterdir()]

        def mutate(_: bytes, longest: int, seed: int) -> bytes:
            return bytes(atheris.Mutate(random.Random(seed).choice(found)[:longest], longest))

        atheris.Setup([name, *options[:-1], "-len_control=0"], check_large, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
