"""Runs atheris on each target in turn: `python -m fuzz [SECONDS] [TARGET ...]`."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from fuzz.targets import TARGETS

FOLDER = Path(__file__).resolve().parents[1] / ".cache/fuzz"
SMALL_INPUT = 4096
MEMORY_MB = 1024


def run(name: str, size: str, seconds: int) -> bool:
    target, corpus, log = TARGETS[name], FOLDER / name, FOLDER / f"{name}-{size}.log"
    corpus.mkdir(parents=True, exist_ok=True)
    if size == "small":
        for number, seed in enumerate(target.seeds()):
            (corpus / f"seed-{number}").write_bytes(seed)
    options = {
        "max_total_time": seconds,
        "timeout": target.timeout,
        "rss_limit_mb": MEMORY_MB,
        "max_len": SMALL_INPUT,
        "artifact_prefix": FOLDER / f"{name}-{size}-",
        "print_final_stats": 1,
    }
    command = [sys.executable, "-m", "fuzz.engine", name, size, *(f"-{k}={v}" for k, v in options.items())]
    with log.open("w") as output:
        failed = subprocess.run([*command, corpus], stdout=output, stderr=output, check=False).returncode
    text = log.read_text(errors="replace")
    stats = dict(re.findall(r"stat::(\w+): +(\d+)", text))
    inputs, memory = int(stats.get("number_of_executed_units", 0)), stats.get("peak_rss_mb", "?")
    print(
        f"{name:<18}{size:<7}{inputs:>10,} inputs {memory:>5} MB  {'FAILED' if failed else 'ok'}", flush=True
    )
    if failed:
        print(f"  see {log}")
        for path in re.findall(r"Test unit written to (\S+)", text)[-1:]:
            print(f"  to repeat it: {sys.executable} -m fuzz.engine {name} {size} {path}")
    return not failed


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("seconds", type=int, nargs="?", default=60, help="for each target")
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.targets if name not in TARGETS]:
        parser.error(f"no target {unknown[0]!r}; there are: {', '.join(TARGETS)}")
    if arguments.seconds < 3:
        parser.error("give at least 3 seconds")
    shares = {"small": arguments.seconds * 2 // 3, "large": arguments.seconds // 3}
    results = [run(name, *share) for name in arguments.targets or TARGETS for share in shares.items()]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
