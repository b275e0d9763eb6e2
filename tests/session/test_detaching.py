"""Sessions that outlive a terminal, and the control socket through which they are reached."""

import json
import os
import signal
import stat

import pytest

from sandbox.core.ipc import protocol
from sandbox.core.ipc.control_messages import Attach, Input
from sandbox.core.supervisor.control import Control
from sandbox.core.supervisor.loop import Loop
from sandbox.record.sessions import SessionFolder
from tests.support.host import SANDBOX, eventually, write
from tests.support.sessions import latest, start, survivors
from tests.support.terminal import Pty, Tmux

ECHO = "echo first; while read line; do echo got $line; done"


def detached(host, script, *flags):
    return host.run(script, "-d", *flags, check=True).stdout.strip()


def test_a_killed_terminal_is_followed_by_attach_with_the_program_still_running(host):
    write(host.project / "notes", "one\ntwo\n")
    with Tmux(host) as first:
        first.shell().enter(SANDBOX, "run", "vim", "-u", "NONE", "-n", "notes")
        first.wait_for("two")
        first.type("ounsaved\x1b")
        first.wait_for("unsaved")
    with Tmux(host, rows=30, columns=70) as second:
        second.shell().enter(SANDBOX, "attach")
        second.wait_for("one\nunsaved\ntwo")
        assert second.flag("alternate_on") == "1"
        second.type(":wq\r")
        second.wait_for("vim exited 0")
    assert (host.project / "notes").read_text() == "one\nunsaved\ntwo\n"


def test_run_detached_then_attach_detach_and_stop(host):
    session = detached(host, ECHO, "--name", "job")
    assert latest(host).id == session
    with Pty(host, SANDBOX, "attach", "job") as terminal:
        terminal.expect("first")
        terminal.type("this\r")
        terminal.expect("got this")
        terminal.type("\x1d")
        assert terminal.wait() == 0
        assert f"sandbox attach {session}".encode() in terminal.output
        assert terminal.settings() == terminal.first_settings
    assert latest(host).state() == "running"
    host.sandbox("stop", "job", check=True)
    assert (latest(host).info().reason, latest(host).info().status) == ("stopped", 143)
    eventually(lambda: not survivors(host))
    refused = host.sandbox("attach", "job", refused=True)
    assert (refused.returncode, "is not running" in refused.stderr) == (125, True)


def test_a_detached_launch_that_fails_says_so_and_prints_no_id(host):
    result = host.sandbox("run", "-d", "no-such-command", refused=True)
    assert (result.returncode, result.stdout) == (127, "")


def test_several_terminals_share_a_session_and_a_read_only_one_cannot_type(host):
    detached(host, ECHO)
    with Pty(host, SANDBOX, "attach") as writer, Pty(host, SANDBOX, "attach", "--read-only") as watcher:
        watcher.expect("first")
        writer.expect("first")
        watcher.type("intruder\r")
        writer.type("shared\r")
        watcher.expect("got shared")
        writer.type("\x04")
        assert (writer.wait(), watcher.wait()) == (0, 0)
        assert b"intruder" not in writer.output


@pytest.mark.parametrize("with_another", [True, False])
def test_a_stalled_client_stalls_nobody(host, with_another):
    detached(host, "echo first; read go; seq 1000000; touch done; echo finished; read end")
    with Pty(host, SANDBOX, "attach") as stalled:
        stalled.expect("first")
        stalled.process.send_signal(signal.SIGSTOP)
        if with_another:
            with Pty(host, SANDBOX, "attach") as other:
                other.expect("first")
                other.type("\r")
                other.read_until(lambda: other.output.endswith(b"finished\r\n"))
                assert other.output.count(b"\n") == 1000003
        else:
            with protocol.connect(latest(host).folder) as typist:
                typist.send(Attach(read_only=False))
                typist.send(Input(b"\r"))
        eventually((host.project / "done").exists, 120)
        stalled.process.send_signal(signal.SIGCONT)
        stalled.read_until(lambda: b"finished" in stalled.output[-100:])
        assert b"some output was skipped" in stalled.output


def test_a_setting_ends_the_session_with_its_last_client(host):
    write(host.config / "config.toml", '[session]\nend_with_last_client = true\ndetach_key = "ctrl-q"\n')
    with Pty(host, SANDBOX, "run", "sh", "-c", ECHO) as first:
        first.expect("first")
        with Pty(host, SANDBOX, "attach") as second:
            second.expect("first")
            first.type("\x11")
            assert first.wait() == 0
            second.type("still\r")
            second.expect("got still")
    ending = latest(host).wait(60)
    assert (ending.reason, ending.status) == ("hangup", 129)


def test_stop_sends_term_and_then_kill(host):
    write(host.config / "config.toml", '[session]\nstop_grace = "2s"\n')
    session = start(host, "trap 'echo term' TERM; echo ready; while :; do read line; done")
    assert session.stdout.readline() == b"ready\n"
    assert session.stop().status == 137
    assert session.stdout.read() == b"term\n"


def test_attach_names_the_reason_when_it_cannot(host):
    with start(host, "cat"):
        assert "has no terminal" in host.sandbox("attach", refused=True).stderr
    detached(host, "cat")
    assert "needs a terminal" in host.sandbox("attach", refused=True).stderr


def test_the_control_socket_is_private_and_invisible_inside(host):
    with start(host, "read path; test -e $path; echo $?; cat") as session:
        path = f"{session.folder.path}/control"
        assert stat.S_IMODE(os.stat(path).st_mode) == 0o600
        session.stdin.write(f"{path}\n".encode())
        session.stdin.flush()
        assert session.stdout.readline() == b"1\n"


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (b"not json\n", "JSON object"),
        (b"[" * 100_000 + b"\n", "JSON object"),
        (b'{"version": 2, "type": "stop"}\n', "another version"),
        (b'{"version": 1, "type": "dance"}\n', "unexpected"),
        (b'{"version": 1, "type": "signal", "number": "x"}\n', "bad message"),
        (b'{"version": 1, "type": "release"}\n', "started already"),
        (b"x" * (protocol.LONGEST_MESSAGE + 1), "longer than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_control_message_is_refused_and_the_session_lives(host, line, complaint):
    with start(host, "cat") as session, protocol.connect(session.folder) as connection:
        connection.socket.sendall(line)
        assert complaint in json.loads(connection.socket.makefile("rb").readline())["message"]
        session.stdin.close()
        assert session.wait().status == 0


@pytest.mark.parametrize(("own_uid", "admitted"), [(os.geteuid(), 1), (os.geteuid() + 1, 0)])
def test_only_the_sessions_own_user_is_admitted(tmp_path, monkeypatch, own_uid, admitted):
    """Behind the socket's mode, which does not bind root. The supervisor's side plays the other user."""
    folder, loop = SessionFolder(str(tmp_path)), Loop()
    control = Control(loop, folder, print, print)
    control.open()
    monkeypatch.setattr(os, "geteuid", lambda: own_uid)
    with protocol.connect(folder):
        loop.turn()
        assert len(control.peers) == admitted
    control.close()
