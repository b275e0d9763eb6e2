"""Everyday work, timed from inside. The time from launch to exit stands beside it."""

import io
import json
import os
import random
import shutil
import sysconfig
import tarfile
from functools import partial
from pathlib import Path

from bench.figures import Figures, divide, expect, judge
from bench.peers import PEERS, PYTHON, VERSIONS
from sandbox.core.linux.beneath import remove_tree
from tests.support.installed import RELEASE

INSIDE, IN_ALL, TO_EXIT = "s inside", "s in all", "s to exit"
WITH_LIGHT = (*PEERS, *(f"{version} light" for version in VERSIONS))
LAUNCH = "a launch of `true`"
SUITE = ("argparse", "fractions", "textwrap", "configparser")

# Targets for the ratio of two contenders' times inside.
NEAR_THE_FLOOR = (
    ("sandbox", "floor", "at most", 1.5),
    *(("sandbox", peer, "at most", 1) for peer in ("strace", "sandlock", RELEASE)),
)
LIGHT = ("sandbox light", "none", "at most", 1.15)


def processes(bench):
    """1,000 short processes."""
    count = bench.scaled(1000)
    script = f"n=0; for i in $(seq {count}); do {shutil.which('true')} && n=$((n + 1)); done"
    figures = _compare(bench, PEERS, script, "echo $n", count, events=2 * count)
    yield from _verdicts(bench, figures, *NEAR_THE_FLOOR)


def commit(bench):
    """Unpack 2,500 files, `git add` and commit."""
    count = _make_archive(bench)
    script = "tar xf files.tar; git init -q; git add tree; git commit -qm all"
    check = "git ls-tree -r HEAD | wc -l"
    figures = _compare(bench, (*WITH_LIGHT, LAUNCH), script, check, count, events=2 * count)
    yield from _verdicts(bench, figures, *NEAR_THE_FLOOR, LIGHT)
    exit_time = divide(figures.median("sandbox", TO_EXIT), figures.median(LAUNCH, IN_ALL))
    yield judge("from the command's end to our exit / a launch", exit_time, "at most", 1)


def build(bench):
    """A C build of 40 files with `make -j2`."""
    count, given = bench.scaled(40), _given(bench)
    for unit in range(count):
        loops = "".join(
            f"for (int i = 0; i < n; i++) sum += strlen(text + i % {step + 1}) * i;\n" for step in range(12)
        )
        (given / f"unit{unit}.c").write_text(
            "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n"
            f"int unit{unit}(const char *text, int n) {{ int sum = 1;\n{loops}return sum; }}\n"
        )
    declared = "".join(f"int unit{unit}(const char *, int);\n" for unit in range(count))
    total = " + ".join(f'unit{unit}("", 0)' for unit in range(count))
    (given / "main.c").write_text(
        f'#include <stdio.h>\n{declared}int main(void) {{ printf("%d\\n", {total}); }}\n'
    )
    (given / "Makefile").write_text("CFLAGS = -O1\nmain: $(patsubst %.c,%.o,$(wildcard *.c))\n")
    figures = _compare(bench, PEERS, "make -s -j2", "./main", count, events=4 * count)
    yield from _verdicts(bench, figures, ("sandbox", "none", "at most", 1.1))


def npm(bench):
    """`npm install` of 30 local packages of 30 files each."""
    names, given = [f"package-{number}" for number in range(bench.scaled(30))], _given(bench)
    for name in names:
        files = {f"package/lib/{number}.js": text for number, text in enumerate(_texts(28, name))}
        files["package/package.json"] = json.dumps({"name": name, "version": "1.0.0"}).encode()
        files["package/index.js"] = b"module.exports = 1\n"
        _write_archive(given / f"{name}.tgz", "w:gz", files)
    manifest = {"private": True, "dependencies": {name: f"file:{name}.tgz" for name in names}}
    (given / "package.json").write_text(json.dumps(manifest))
    script = "npm install --offline --silent --no-audit --no-fund --no-update-notifier --cache .npm"
    check = "find node_modules -name '*.js' | wc -l"
    peers = (*PEERS, "sandbox private")
    figures = _compare(bench, peers, script, check, 29 * len(names), events=30 * len(names))
    targets = ("sandbox", "none", "at most", 1.2), ("sandbox private", "none", "at most", 1.1)
    yield from _verdicts(bench, figures, *targets)


def churn(bench):
    """Unpack and delete 2,500 files, three times: the worst case."""
    count = _make_archive(bench)
    script = "n=0; for i in 1 2 3; do tar xf files.tar; n=$((n + $(rm -rv tree | grep -c file-))); done"
    figures = _compare(bench, WITH_LIGHT, script, "echo $n", 3 * count, events=6 * count)
    yield from _verdicts(bench, figures, *NEAR_THE_FLOOR, LIGHT)


def suite(bench):
    """Four of CPython's own test modules, which mostly read and compute."""
    tests = bench.tools.cpython_tests
    modules = " ".join(f"test.test_{name}" for name in SUITE[: bench.scaled(len(SUITE))])
    script = f"PYTHONPATH={tests} {PYTHON} -m unittest {modules} 2>log || {{ tail log >&2; exit 1; }}"
    check = "grep -o '^Ran [1-9][0-9]* tests' log"
    expected = bench.execute(["sh", "-c", f"{script}; {check}"]).output.strip()
    figures = _compare(bench, PEERS, script, check, expected, events=3, flags=["--read", tests])
    yield from _verdicts(bench, figures, ("sandbox", "none", "at most", 1.05))


def _compare(bench, peers, script, check, expected, events, flags=()):
    """Each run has a fresh project. After the clock stops, `check` must print `expected`."""
    timed = f"set -e; began=$(date +%s%N); {script}; echo $(($(date +%s%N) - began)); {check}; date +%s%N"

    def once(peer):
        if peer == LAUNCH:
            bench.empty_project()
            return {IN_ALL: bench.run("sandbox", ["true"]).seconds}
        bench.empty_project()
        for folder in bench.home.glob(".local/state/*/sandbox/projects/*/private"):
            remove_tree(str(folder))  # or npm would find its work done
        bench.empty_tmp()  # as ours always is; npm keeps its compiled code there
        shutil.copytree(_given(bench), bench.project, dirs_exist_ok=True)
        os.sync()
        result = bench.run(peer, ["sh", "-c", timed], flags=flags)
        nanoseconds, *printed, ended = result.output.splitlines()
        expect(
            "\n".join(printed).strip() == str(expected), f"printed {result.output[-200:]!r}, not {expected}"
        )
        if peer in VERSIONS:
            recorded = bench.latest(peer)[1].events or 0
            expect(recorded >= events, f"recorded {recorded:,} events, fewer than {events:,}")
        return {
            INSIDE: int(nanoseconds) / 1e9,
            IN_ALL: result.seconds,
            TO_EXIT: result.ended - int(ended) / 1e9,
        }

    contenders = {peer: partial(once, peer) for peer in peers if peer == LAUNCH or bench.taking_part([peer])}
    return Figures(contenders, bench.runs, lambda peer: peer == LAUNCH or bench.run(peer, ["true"]))


def _verdicts(bench, figures, *targets):
    yield from figures.show(baseline="none")
    yield from figures.against_release(INSIDE, IN_ALL)
    for ours, other, relation, target in targets:
        if bench.taking_part([other]):
            yield judge(f"{ours} / {other}", figures.ratio(ours, other, INSIDE), relation, target)


def _given(bench):
    """What each run's project starts with."""
    (bench.root / "given").mkdir(exist_ok=True)
    return bench.root / "given"


def _make_archive(bench):
    count = bench.scaled(2500)
    files = {
        f"tree/{number // 30}/file-{number}.py": text for number, text in enumerate(_texts(count, "tree"))
    }
    _write_archive(_given(bench) / "files.tar", "w", files)
    return count


def _texts(count, seed):
    """Pieces of real source code, 6 kB on average, no two alike."""
    source, chance = Path(sysconfig.get_path("stdlib"), "argparse.py").read_bytes(), random.Random(seed)
    for number in range(count):
        start = chance.randrange(len(source) // 2)
        yield f"{seed} {number}\n".encode() + source[start : start + int(chance.expovariate(1 / 6000))]


def _write_archive(path, mode, files):
    with tarfile.open(path, mode) as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mtime = len(text), 1_700_000_000
            archive.addfile(entry, io.BytesIO(text))
