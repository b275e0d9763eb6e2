"""`sandbox exec`: one more command, under the session's own walls, guards and record."""

import os
import signal

import psutil
import pytest

from tests.network.inside import fields
from tests.support.host import SANDBOX, eventually, write
from tests.support.old_bubblewrap import use_old_bubblewrap
from tests.support.sessions import events, output_of, status_of, survivors
from tests.support.terminal import Tmux

FACTS = """
    grep -E '^(Uid|Gid|Groups|Cap|NoNewPrivs|Seccomp|SigBlk|SigIgn)' /proc/self/status
    readlink /proc/self/ns/*; ls /proc/self/fd; pwd; umask; tr '\\0' '\\n' < /proc/$$/environ | sort
"""


def inside(host, script, **options):
    return host.sandbox("exec", "--", "sh", "-c", script, **options)


@pytest.mark.parametrize("level", ["full", "basic"])
def test_it_is_confined_as_the_sessions_own_command_is(host, shell, level):
    session = shell(env=["MINE=a b", "odd_name=1"], observe=level, profile=["unguarded"])
    own = output_of(session, f"sh {write(host.project / 'facts', FACTS)}")
    assert "Seccomp:\t2" in own and "CapBnd:\t0000000000000000" in own
    assert inside(host, "sh facts 2>&1; :", env={"CALLERS": "canary", "LANG": "other"}).stdout == own


def test_it_meets_the_same_walls_guards_and_record(host, shell):
    host.repository()
    secret, session = write(host.home / "secret", "canary"), shell(deny=["git push"])
    script = f"cat {secret}; unshare -U true; git push; echo a > .envrc; echo more >> README; cat; exit 7"
    result = inside(host, script, input="typed")
    assert (result.returncode, result.stdout) == (7, "typed") and "blocked `git push`" in result.stderr
    assert "unshare failed" in result.stderr
    session.stop()
    assert not (host.project / ".envrc").exists()
    (started,) = events(session, argv=["sh", "-c", script])
    assert events(session, action="write", path=str(host.project / "README"))[0]["process"] == started["seq"]
    assert fields(events(session, action="exit", process=started["seq"]), "status") == [(7,)]
    assert not any("python" in str(each["argv"]) for each in events(session, action="exec"))
    host.sandbox("undo", "--yes", check=True)
    assert (host.project / "README").read_text() == "hello\n"


WATCHER = """
import contextlib, os, sys
def facts_of(pid):
    status = open(f"/proc/{pid}/status").read().splitlines()
    if "PPid:\\t0" in status and pid != "1":
        yield from (line for line in status if line.startswith(("CapEff", "NoNew", "Seccomp:")))
        yield from (name for name in ("environ", "cmdline") if "canary" in open(f"/proc/{pid}/{name}").read())
        links = (os.readlink(f"/proc/{pid}/fd/{fd}") for fd in os.listdir(f"/proc/{pid}/fd"))
        usual = ("pipe:", "/dev/", "/usr", "/etc/", "/proc/", sys.base_prefix)
        yield from (link for link in links if not link.startswith(usual))
seen = set()
open("watching", "w").close()
while not os.path.exists("enough"):
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            seen.update(facts_of(pid))
print(sorted(seen))
"""


def test_no_process_shows_inside_before_it_is_confined(host, shell):
    host.env["API_TOKEN"] = "canary-of-the-supervisor"
    session = shell()
    status_of(session, f"python3 {write(host.project / 'watch.py', WATCHER)} > seen & true")
    eventually((host.project / "watching").exists)
    for _ in range(3):
        host.sandbox("exec", "--", "sleep", "0.3", check=True)
    assert output_of(session, "touch enough; wait; cat seen") == (
        "['CapEff:\\t0000000000000000', 'NoNewPrivs:\\t1', 'Seccomp:\\t2']\n"
    )


def test_the_part_that_stays_outside_loads_nothing_that_the_session_names(host, shell):
    source = "#include <stdio.h>\n#include <unistd.h>\n__attribute__((constructor)) void f() "
    source += '{ char to[9]; dprintf(1, readlink("/proc/self", to, 9) < 0 ? "outside\\n" : "inside\\n"); }'
    host.outside("cc", "-shared", "-fPIC", "-o", "planted.so", "-xc", "-", input=source, check=True)
    session = shell(env=[f"LD_PRELOAD={host.project}/planted.so"])
    session.stdout.readline()
    assert host.sandbox("exec", "--", "true").stdout == "inside\n"


def test_statuses_and_bad_input(host, shell):
    session = shell(name="night")
    assert host.sandbox("exec", "night", "--", "sh", "-c", "kill -TERM $$").returncode == 128 + signal.SIGTERM
    missing = host.sandbox("exec", "--", "no-such-program")
    assert missing.returncode == 127 and "command not found in the sandbox" in missing.stderr
    assert host.sandbox("exec", "--", write(host.project / "plain", "")).returncode == 126
    assert host.sandbox("exec", input="echo $SANDBOX").stdout == "1\n"
    assert "put -- before the command" in host.sandbox("exec", "git", "status", refused=True).stderr
    assert "no session 'day'" in host.sandbox("exec", "day", "--", "true", refused=True).stderr
    session.stop()
    assert "is not running" in host.sandbox("exec", "--", "true", refused=True).stderr


def running(host, **options):
    guest = host.start("exec", "--", "sh", "-c", "echo started; exec sleep 600", **options)
    assert guest.stdout.readline() == "started\n"
    return guest


def sleepers(host):
    return [each for each in survivors(host) if each.name() == "sleep"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_it_ends_with_its_caller_and_the_session_goes_on(host, shell, number):
    session = shell()
    with running(host) as guest:
        eventually(lambda: sleepers(host))
        guest.send_signal(number)
        assert guest.wait() == (130 if number == signal.SIGINT else -number)
    eventually(lambda: not sleepers(host))
    assert status_of(session, "true") == 0


def test_it_ends_with_the_session(host, shell):
    session = shell()
    with running(host, aborted=True) as guest:
        session.stop()
        assert "the session ended before the command did" in guest.communicate()[1]
    eventually(lambda: not survivors(host))


def test_a_session_still_ends_after_the_part_outside_was_killed(host, shell):
    session = shell()
    with running(host) as guest:
        os.kill(psutil.Process(eventually(lambda: sleepers(host))[0].pid).ppid(), signal.SIGKILL)
        assert guest.wait() == 137
    assert session.stop().reason == "stopped"


def test_it_counts_against_the_limits_and_stands_still_for_a_rewind(host, shell):
    session = shell(max_processes=8)
    with running(host, aborted=True):
        inside(host, "echo a > made", check=True)
        session.rewind(0)
        assert not (host.project / "made").exists()
        inside(host, "for n in 1 2 3 4 5 6 7 8; do sleep 600 & done; wait", aborted=True)
        assert session.wait().reason == "processes"


def test_a_shell_gets_a_terminal_of_its_own_and_its_requests_are_asked_there(host, shell):
    session = shell(ask=False, ask_rules=["touch"], env=["SHELL=/bin/bash", "PS1=inside> "])
    with Tmux(host).shell() as tmux:
        tmux.enter(SANDBOX, "exec")
        tmux.type("tty; stty size; echo started $((6 * 7)); sleep 600\r")
        assert "/dev/pts/" not in (screen := tmux.wait_for("started 42")) and "24 100" in screen
        eventually(lambda: sleepers(host))
        tmux.press("C-c")
        eventually(lambda: not sleepers(host))
        tmux.type("touch made; exit 3\r")
        tmux.answer("y")
        eventually(lambda: tmux.screen().rstrip().endswith("\n$"))
        tmux.type("echo status $?\r")
        tmux.wait_for("status 3")
    assert (host.project / "made").exists() and status_of(session, "true") == 0


@pytest.mark.fetched_tools
def test_a_stage_grants_and_exec_work_with_an_old_bubblewrap(host, shell, sibling):
    use_old_bubblewrap(host)
    write(host.project / ".env", "SECRET=canary\n")
    write(host.project / "secrets/key", "canary")
    session = shell(stage=True, name="old", hide=["secrets"], private=["out"])
    script = "echo staged >> README && git commit -qam staged && echo a > out/b && cat .env; ls secrets"
    assert output_of(session, script) == ""
    session.grant(read=[sibling])
    assert inside(host, "cat ../lib/code.py README").stdout == "first\nhello\nstaged\n"
    session.stop()
    assert (host.project / "README").read_text() == "hello\n"
    assert (
        host.run("cat README; ls out", "--in-stage", "old", "--private", "out").stdout == "hello\nstaged\nb\n"
    )
    host.sandbox("apply", "--yes", check=True)
    assert host.git("log", "-1", "--format=%s") == "staged\n" and not (host.project / "out/b").exists()


def test_with_several_running_and_none_named_it_says_which(host, shell):
    sessions = [shell(name=name) for name in ("older", "newer")]
    assert [status_of(session, "true") for session in sessions] == [0, 0]
    assert "for newer, the latest; also running: older" in host.sandbox("exec", "--", "true").stderr
    assert host.sandbox("exec", "older", "--", "true").stderr == ""
