"""Whether git behaves the same inside, by its own tests, with their scratch folders in a private folder."""

import os
import re
from collections import Counter

from bench import sources
from bench.figures import expect, judge

SCRIPTS_A_SESSION = 40
SECONDS_A_SCRIPT = 400

_RUN = """cd "$1/t"; scratch=$2; shift 2; export TEST_OUTPUT_DIRECTORY=$scratch GIT_TEST_CHAIN_LINT=0
printf '%s\\n' "$@" | xargs -P3 -I@ sh -c 'timeout SECONDS sh @ </dev/null >"$0/@.out" 2>&1' "$scratch"
cd "$scratch"; grep -aE '^(not )?ok ' /dev/null *.out; chmod -R u+rwx .; rm -rf ./*
""".replace("SECONDS", str(SECONDS_A_SCRIPT))


def prepare():
    return sources.git_with_its_tests()


def git_suite(bench):
    """Git's own test suite, inside and outside. GIT_SCRIPTS narrows it, as in `t00*.sh`."""
    built = prepare()
    every = sorted(path.name for path in (built / "t").glob(os.environ.get("GIT_SCRIPTS", "t[0-9]*.sh")))
    scripts = every[:: max(len(every) // bench.scaled(len(every)), 1)]
    (bench.project / "scratch").mkdir()
    counts, differences = Counter(), 0
    for start in range(0, len(scripts), SCRIPTS_A_SESSION):
        some = scripts[start : start + SCRIPTS_A_SESSION]
        outside, inside = (_run(bench, peer, built, some) for peer in ("none", "sandbox"))
        counts.update(outside.values())
        print(f"  up to {some[-1]}: {counts.total():,} tests", flush=True)
        for name in sorted(_differing(outside, inside)):
            differences += 1
            print(f"  {name}\n      outside: {outside.get(name)}; inside: {inside.get(name)}", flush=True)
    expect(counts["passed"], "no test passed outside")
    print(
        f"  {len(scripts):,} scripts; outside:",
        ", ".join(f"{n:,} {what}" for what, n in counts.most_common()),
    )
    yield judge("tests with another outcome inside", differences, "at most", 0)


def _differing(outside, inside):
    return {name for name in outside.keys() | inside.keys() if outside.get(name) != inside.get(name)}


def _run(bench, peer, built, scripts):
    (profile := bench.root / "no-rules.toml").write_text("[commands]\ninherit = false\n")
    flags = ["--read", built, "--private", "scratch", "--profile", profile]
    output = bench.run(
        peer, ["sh", "-c", _RUN, "-", built, bench.project / "scratch", *scripts], flags=flags
    ).output
    if peer == "sandbox":
        bench.execute([bench.command_of(peer), "gc", "--max-size", "0"])
    outcomes = {}
    for script, failed, number, title in re.findall(r"(?m)^(\S+)\.sh\.out:(not )?ok (\d+) (.*)", output):
        outcome = "skipped" if title.startswith("# skip") else "failed" if failed else "passed"
        outcomes[f"{script} {number}"] = outcome
    return outcomes
