"""Random operations under real sessions."""

import shutil
from pathlib import Path

import pytest

from tests.review.trees import as_git_sees, differences, exactly, populate, reported, snapshot
from tests.support.host import PYTHON, Host

SOURCE = Path(__file__).with_name("operations.py").read_text()


def operate(host, seed, *flags, count=80, plain=False):
    command = [PYTHON, "-c", SOURCE, seed, count, *["plain"] * plain]
    host.sandbox("run", "--env", "EXCHANGE_FILES_ONLY=" + "1" * ("-q" in flags), *flags, *command, check=True)


@pytest.mark.parametrize("seed", range(6))
def test_the_report_equals_a_comparison_and_undo_restores_the_tree(host, seed):
    populate(host.project, seed)
    before = exactly(host.project)
    operate(host, seed)
    after = exactly(host.project)
    assert len(differences(before, after)) > 5
    assert reported(host.report()["changes"]) == differences(before, after)
    host.sandbox("undo", "--yes", check=True)
    assert exactly(host.project) == before
    host.sandbox("undo", "--redo", "--yes", check=True)
    assert exactly(host.project) == after


@pytest.mark.parametrize("seed", range(6))
def test_stage_then_apply_equals_a_direct_run(host, seed):
    # An overlay parts the hard links that were there before, so only the session makes any.
    direct = Host(host.root / "direct")
    for each in (host, direct):
        populate(each.project, seed, hard_links=False)
    before = exactly(host.project)
    operate(direct, seed, "-q")
    operate(host, seed, "-q", "--stage")
    assert exactly(host.project) == before
    assert reported(host.report()["changes"]) == differences(before, snapshot(direct.project))
    host.sandbox("apply", "--yes", check=True)
    assert exactly(host.project) == exactly(direct.project) != before
    host.sandbox("undo", "--yes", check=True)
    assert exactly(host.project) == before


@pytest.mark.parametrize("flags", [(), ("--stage",)])
def test_git_apply_takes_the_diff(host, flags):
    populate(host.project, 7, plain=True, hard_links=False)
    host.outside("find", ".", "-type", "d", "-empty", "-delete", check=True)
    copy = shutil.copytree(host.project, host.root / "copy", symlinks=True)
    operate(host, 7, *flags, plain=True)
    patch = host.sandbox("diff", errors=None, check=True).stdout
    host.git("apply", "--whitespace=nowarn", cwd=copy, input=patch, errors=None)
    if flags:
        host.sandbox("apply", "--yes", check=True)
    assert as_git_sees(snapshot(copy)) == as_git_sees(snapshot(host.project))
