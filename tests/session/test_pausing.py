"""A pause holds every thread still, and the session goes on as if nothing had happened."""

import os
import signal
import subprocess
import time

import psutil
import pytest

from sandbox.core.errors import SandboxError
from sandbox.core.ipc.control_messages import Describe, EndPause, Pause
from sandbox.core.ipc.pausing import paused
from sandbox.core.ipc.protocol import connect
from tests.support.host import SANDBOX, eventually, write
from tests.support.sessions import events, latest, start, status_of, survivors
from tests.support.terminal import Pty

# Threads, forks and spawns that all append to one file, under a handler that restarts nothing.
BUSY = """
import ctypes, os, signal, subprocess, threading
libc = ctypes.CDLL(None, use_errno=True)
signal.signal(signal.SIGUSR1, lambda *_: None)
def append():
    if (fd := libc.open(b"log", os.O_WRONLY | os.O_APPEND)) < 0:
        os.write(1, b"errno %d\\n" % ctypes.get_errno())
    else:
        os.write(fd, b"x"), os.close(fd)
def until_told(act):
    while not os.path.exists("enough"):
        act()
for _ in range(4):
    if not os.fork():
        until_told(append), os._exit(0)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
for act in (append, lambda: subprocess.run(["sh", "-c", "trap '' USR1; printf x >> log"])):
    threading.Thread(target=until_told, args=[act]).start()
"""
# Its child waits for a FIFO before it executes, and so the parent waits in vfork.
VFORK = (
    "import os; os.mkfifo('fifo'); "
    "os.posix_spawn('/bin/true', ['true'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, 'fifo', 0, 0)])"
)


def named(host, word):
    return [each for each in survivors(host) if word in _arguments(each)[1:]]


def _arguments(process):
    try:
        return process.cmdline()
    except psutil.Error:
        return []


def test_nothing_is_written_during_a_pause_and_no_call_fails(host):
    log = write(host.project / "log", "")
    write(host.project / "busy.py", BUSY)
    write(host.project / "vfork.py", VFORK)
    traced = "strace -o /dev/null sh -c 'until [ -e enough ]; do printf x >> log; done'"
    script = f"python3 busy.py & python3 vfork.py & {traced} & /bin/echo asked & wait"
    session = start(host, script, ask_rules=["echo asked"])
    eventually(session.pending, 5)
    eventually(lambda: len(named(host, "vfork.py")) == 2, 5)
    eventually(lambda: len(named(host, "busy.py")) >= 5, 5)
    for _ in range(8):
        size = log.stat().st_size
        eventually(lambda: log.stat().st_size > size)  # noqa: B023
        with paused(session.folder):
            size = log.stat().st_size
            for process in named(host, "busy.py"):
                if process.num_threads() == 1:
                    process.send_signal(signal.SIGUSR1)
            time.sleep(0.03)
            assert log.stat().st_size == size
    with paused(session.folder):
        session.approve()
        write(host.project / "enough", "")
    os.close(os.open(host.project / "fifo", os.O_WRONLY))
    assert session.stdout.read() == b"asked\n"
    assert session.wait().status == 0


@pytest.mark.parametrize("shell", ["bash --norc", "zsh -f"])
def test_a_shell_keeps_its_jobs_as_they_were(host, shell):
    with Pty(host, SANDBOX, "run", *shell.split()) as terminal:
        terminal.type("sleep 1000\r")
        (sleeper,) = eventually(lambda: [each for each in named(host, "1000") if each.name() == "sleep"])
        terminal.type("\x1a")
        terminal.read_until(lambda: b"Stopped" in terminal.output or b"suspended" in terminal.output)
        terminal.type("sed s/^/got:/\r")
        eventually(lambda: named(host, "s/^/got:/"))
        terminal.type("one\r")
        terminal.expect("got:one")
        terminal.output.clear()
        with paused(latest(host).folder):
            terminal.type("two\r")
            time.sleep(0.3)  # the supervisor looks for a stopped command meanwhile
        terminal.read_until(lambda: b"got:two" in terminal.output)
        assert terminal.output.split() == [b"two", b"got:two"]
        assert sleeper.status() == psutil.STATUS_STOPPED
        terminal.type("\x04kill -9 %1; exit 7\rexit 7\r")
        assert terminal.wait() == 7


def test_a_pause_ends_with_its_connection_and_does_not_hinder_stop(host):
    session = start(host, "sh")
    assert status_of(session, "true") == 0
    with connect(session.folder) as first:
        first.call(Pause())
        with pytest.raises(SandboxError, match=f"pid {os.getpid()} has paused"), paused(session.folder):
            pass
    assert status_of(session, "true") == 0
    with pytest.raises(SandboxError, match="cut short"), paused(session.folder):
        (helper,) = [each for each in survivors(host) if each.name() == "sandbox-pause"]
        helper.kill()
        assert status_of(session, "true") == 0
    with paused(session.folder):
        session.send_signal(signal.SIGKILL)
        session.send_signal(signal.SIGTERM)
    assert session.wait().status == 128 + signal.SIGKILL

    write(host.config / "config.toml", "[session]\nstop_grace = 0.1\n")
    session = start(host, "sh")
    with paused(session.folder):
        session.stop()
        assert session.wait().reason == "stopped"
    assert eventually(lambda: not survivors(host))


def test_a_pause_that_broke_is_told_even_if_its_end_is_heard_first(host):
    session = start(host, "sh")
    assert status_of(session, "true") == 0
    with connect(session.folder) as connection:
        connection.call(Pause())
        (helper,) = [each for each in survivors(host) if each.name() == "sandbox-pause"]
        supervisor = helper.parent()
        supervisor.suspend()
        assert eventually(lambda: supervisor.status() == psutil.STATUS_STOPPED)
        helper.kill()
        assert eventually(lambda: helper.status() == psutil.STATUS_ZOMBIE)
        connection.send(EndPause())
        supervisor.resume()
        with pytest.raises(SandboxError, match="cut short"):
            connection.call(Describe())


def test_a_thread_that_cannot_be_held_is_named_and_the_rest_go_on(host):
    session = start(host, "sleep 1000 & sh")
    (sleeper,) = eventually(lambda: [each for each in named(host, "1000") if each.name() == "sleep"])
    with subprocess.Popen(["strace", "-p", str(sleeper.pid)], stderr=subprocess.PIPE) as tracer:
        assert b"attached" in tracer.stderr.readline()
        complaint = rf"sleep \(pid {sleeper.pid}\) is traced by pid {tracer.pid}"
        with pytest.raises(SandboxError, match=complaint), paused(session.folder):
            pass
        tracer.terminate()
    assert status_of(session, "true") == 0


def test_walls_that_were_lifted_are_back_before_anything_runs(host):
    host.repository()
    write(host.project / ".env", "SECRET=1\n")
    session = start(host, "sh", observe="basic", profile=["unguarded"])
    assert status_of(session, "true") == 0
    with paused(session.folder):
        session.stdin.write(b"grep SECRET .env || echo x >> .git/hooks/x || mv .git moved; echo $?\n")
        session.stdin.flush()
        host.outside(
            "sh", "-c", "cp -a .git g && rm -r .git && mv g .git && cp .env e && mv e .env", check=True
        )
    assert session.stdout.readline() == b"1\n"
    assert status_of(session, "touch a && ln a .git/a && ! ls /run/.pin-*/.git") == 0
    session.stdin.close()
    session.wait()
    assert not [gap for gap in events(session, kind="gap") if "replaced" in str(gap)]
