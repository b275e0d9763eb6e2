"""Each hog is bounded, and shown to finish when nothing limits it."""

import os

import pytest

from sandbox.core.supervisor import cgroup
from tests.support.host import SANDBOX, write
from tests.support.sessions import latest, survivors
from tests.support.terminal import Pty

FORK_LOOP = "for n in $(seq 60); do sleep 600 & done; echo whole; read line"
MEMORY_HOG = "perl -e '$| = 1; $kept = q(x) x 60e6; print qq(whole\\n); <STDIN>'"
SHARED_PAGES = "perl -e '$kept = q(x) x 20e6; for (1..9) { fork or sleep 600 } sleep 1'"


@pytest.mark.parametrize(
    ("script", "flags", "status", "reason"),
    [
        (FORK_LOOP, ["--max-processes", "20"], 137, "processes"),
        (MEMORY_HOG, ["--memory", "40MB"], 137, "memory"),
        ("read line", ["--timeout", "500ms"], 124, "timeout"),
    ],
    ids=["processes", "memory", "timeout"],
)
def test_a_hog_ends_at_its_limit(host, script, flags, status, reason):
    with Pty(host, SANDBOX, "run", *flags, "sh", "-c", script) as terminal:
        assert terminal.wait() == status
    assert b"limit of" in terminal.output
    assert latest(host).report()["session"]["reason"] == reason
    assert survivors(host) == []


def test_hogs_within_their_limits_finish(host):
    script = f"{MEMORY_HOG}; {FORK_LOOP}; sleep 0.5"
    result = host.run(script, "--max-processes", "70", "--memory", "400MB", "--timeout", "1h", input="\n")
    assert (result.returncode, result.stdout) == (0, "whole\nwhole\n")


def test_shared_pages_count_once(host):
    assert host.run(SHARED_PAGES, "--memory", "150MB").returncode == 0


def test_the_time_limit_kills_a_command_that_ignores_term(host):
    write(host.config / "config.toml", '[session]\nstop_grace = "200ms"\n')
    result = host.run("trap '' TERM; sleep 600", "-q", "--timeout", "1s")
    assert result.returncode == 124
    assert "time limit of 1.0s" in result.stderr


@pytest.mark.parametrize(
    ("offered", "uid", "marked", "used"),
    [
        ("cpu memory pids", 1000, False, True),
        ("cpu pids", 1000, False, False),
        ("memory pids", 0, False, False),
        ("memory pids", 0, True, True),
    ],
)
def test_a_cgroup_is_used_only_where_it_is_delegated(tmp_path, monkeypatch, offered, uid, marked, used):
    """The decision alone. On a machine that delegates one, the tests above run under a real cgroup."""
    own = write(tmp_path / "own", "4:memory:/elsewhere\n0::/apps.slice/terminal.scope\n")
    parent = write(tmp_path / "apps.slice/cgroup.subtree_control", offered).parent
    write(parent / "cgroup.procs", "")
    monkeypatch.setattr(cgroup, "ROOT", str(tmp_path))
    monkeypatch.setattr(cgroup, "OWN", str(own))
    monkeypatch.setattr(os, "geteuid", lambda: uid)
    monkeypatch.setattr(os, "listxattr", lambda path: ["user.delegate"] if marked else [])
    assert cgroup.find_parent() == (str(parent) if used else None)
