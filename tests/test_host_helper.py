"""The helper that every launch in these tests goes through must not let a failed one pass."""

import json
import os
import stat
import subprocess

import psutil
import pytest

from tests.support.host import SANDBOX, write

NEVER_RUN = {
    "refused by a profile": ["-p", "absent", "true"],
    "not found": ["absent"],
    "blocked by a rule": ["--deny", "true", "true"],
    "its exec fails": ["./broken"],
}


@pytest.mark.parametrize("words", NEVER_RUN.values(), ids=NEVER_RUN)
def test_a_command_that_never_ran_fails_the_test_unless_it_expects_that(host, words):
    write(host.project / "broken", "#!/nonexistent\n", 0o755)
    host.run("true")  # an earlier session is no proof
    with pytest.raises(AssertionError, match="never ran"):
        host.sandbox("run", *words)
    with pytest.raises(AssertionError, match="never ran"):
        host.start("run", *words).communicate()
    host.sandbox("run", *words, refused=True)


@pytest.mark.parametrize("status", [0, 1])
def test_a_launcher_that_only_exits_is_no_launch(host, status):
    with pytest.raises(AssertionError, match="never ran"):
        host.run("true", under=["sh", "-c", f"exit {status}"])


@pytest.mark.parametrize("flags", [[], ["--observe", "basic", "-p", "unguarded"]], ids=["full", "basic"])
def test_a_commands_own_status_is_no_refusal(host, flags):
    assert host.run("exit 127", *flags).returncode == 127
    for claim in ("refused", "aborted"):
        with pytest.raises(AssertionError, match=f"not {claim}"):
            host.run("exit 127", *flags, **{claim: True})


def test_a_session_that_dies_midway_fails_the_test(host):
    client = host.start("run", "sh", "-c", "echo ready; read line")
    client.stdout.readline()
    psutil.Process(client.pid).children()[0].kill()
    with pytest.raises(AssertionError, match=r"never ran|the session failed"):
        client.wait(60)


@pytest.mark.parametrize("words", [["report"], ["reprot"]])
def test_another_command_that_is_refused_or_misspelt_fails_the_test(host, words):
    with pytest.raises(AssertionError, match="pass refused=True"):
        host.sandbox(*words)
    host.sandbox(*words, refused=True)


def test_events_and_the_report_are_what_the_commands_print(host):
    host.preloaded = None
    host.run("echo x > made; mv made 'caf\udce9'; echo x > ../not; rm -f absent")
    printed = host.sandbox("log", "--json", check=True).stdout
    assert host.events() == [json.loads(line) for line in printed.splitlines()]
    assert host.report() == json.loads(host.sandbox("report", "--json", check=True).stdout)
    assert host.events(outcome="blocked") and host.report()["changes"]


@pytest.mark.cold
@pytest.mark.parametrize("flags", [[], ["--allow-host", "a.test"], ["--stage"], ["-p", "claude"]], ids=str)
def test_a_cold_launch_makes_the_cache_that_other_tests_are_given(host, warm_cache, flags):
    assert not host.state.exists()
    assert host.run("unshare -U true || echo refused", *flags).stdout == "refused\n"
    assert stat.S_IMODE(host.state.stat().st_mode) == 0o700
    made, given = ({path.name for path in cache.iterdir()} for cache in (host.state / "cache", warm_cache))
    assert made and made <= given


@pytest.mark.parametrize("words", [["diff"], ["undo"], ["log", "--jsno"], ["ls", "--help"]], ids=" ".join)
def test_a_preloaded_command_answers_as_a_new_interpreter_does(host, words):
    host.run("printf 'caf\\303\\251 \\351\\r\\n' > made")
    forked = host.start(*words, unchecked=True, stdin=subprocess.DEVNULL, errors="surrogateescape")
    fresh = host.outside(SANDBOX, *words)
    assert (*forked.communicate(), forked.returncode) == (fresh.stdout, fresh.stderr, fresh.returncode)
    assert forked.is_fork and fresh.stdout + fresh.stderr


def test_a_preloaded_launch_gives_its_command_what_a_new_interpreter_does(host):
    script = "cat; env | sort; pwd; umask; ulimit -a; ls /proc/$$/fd"
    script += "; grep -E '^(Sig[BI]|Cap|Seccomp)' /proc/self/status"
    words, seen = ("run", "-q", "--env", "MINE", "sh", "-c", f"{script}; exit 3"), {}
    before = os.umask(0o027)
    try:
        for unusual in ({}, {"PYTHONHASHSEED": "random"}):
            client = host.start(*words, env={"MINE": "caf\udce9"} | unusual, errors="surrogateescape")
            seen[client.is_fork] = (*client.communicate("typed\n"), client.returncode)
    finally:
        os.umask(before)
    assert seen[True] == seen[False] and "MINE=caf\udce9" in seen[True][0]


def test_a_preloaded_command_that_hangs_fails_the_test(host):
    with pytest.raises(subprocess.TimeoutExpired):
        host.run("sleep 600", timeout=0.1)
