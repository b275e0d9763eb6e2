"""Whether programs behave the same inside, by CPython's own tests."""

from collections import Counter, defaultdict
from xml.etree import ElementTree

from bench.figures import expect, judge
from bench.peers import PYTHON

MODULES = ("os", "shutil", "tempfile", "subprocess", "signal", "socket", "asyncio")
MODULES += ("multiprocessing_fork", "multiprocessing_forkserver", "multiprocessing_spawn")

# A network namespace does not close these socket families, so their tests run neither inside nor outside.
LEFT_OUT = ("*VSOCK*", "*Bluetooth*", "*Qipcrtr*", "*TIPC*", "*RDS*")


def cpython(bench):
    """CPython's tests of os, subprocess, signal, socket, asyncio and more, inside and outside."""
    modules = [f"test_{name}" for name in MODULES[: bench.scaled(len(MODULES))]]
    outcomes = {"none": defaultdict(set), "sandbox": defaultdict(set)}
    for peer in list(outcomes) * bench.runs:
        results = _run(bench, peer, modules)
        counts = Counter(outcome for outcome, _ in results.values())
        expect(counts["passed"], f"no test passed under {peer}")
        print(f"  {peer:<10}", ", ".join(f"{count:,} {outcome}" for outcome, count in counts.most_common()))
        for name, result in results.items():
            outcomes[peer][name].add(result)
    # With several runs, a test differs only if no outcome inside was also seen outside.
    different = 0
    for name in sorted(outcomes["none"].keys() | outcomes["sandbox"].keys()):
        outside, inside = (dict(outcomes[peer][name]) or {"not run": ""} for peer in outcomes)
        if not outside.keys() & inside.keys():
            different += 1
            print(f"  {name}\n      outside: {_words(outside)}\n      inside:  {_words(inside)}")
    yield judge("tests with another outcome inside", different, "at most", 0)


def _run(bench, peer, modules):
    bench.empty_project()
    tests, report = bench.tools.cpython_tests, bench.project / "results.xml"
    # The tests start interpreters that ignore PYTHONPATH, so a virtual environment names the package instead.
    bench.execute([PYTHON, "-m", "venv", "--without-pip", "venv"])
    packages = next(bench.project.glob("venv/lib/python*/site-packages"))
    (packages / "tests.pth").write_text(f"import sys; sys.path.insert(0, {str(tests)!r})\n")
    options = [
        "-j6",
        "--use=none",
        "--timeout=900",
        f"--junit-xml={report}",
        f"--tempdir={bench.project}/work",
    ]
    options += [f"--ignore={pattern}" for pattern in LEFT_OUT]
    command = ["sh", "-c", '"$@" 2>&1 | tail -n 20', "-", bench.project / "venv/bin/python", "-m", "test"]
    output = bench.run(peer, [*command, *options, *modules], flags=["--read", tests]).output
    expect(report.exists(), f"no results under {peer}: {output}")
    cases = ElementTree.parse(report).iter("testcase")
    return {case.get("name") or f"a set-up: {_outcome(case)[1]}": _outcome(case) for case in cases}


def _outcome(case):
    for tag, outcome in (("error", "failed"), ("failure", "failed"), ("skipped", "skipped")):
        if (element := case.find(tag)) is not None:
            return outcome, (element.get("message") or element.text or "").strip().partition("\n")[0][:150]
    return "passed", ""


def _words(results):
    return "; ".join(f"{outcome} {why}".strip() for outcome, why in results.items())
