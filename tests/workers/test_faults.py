"""A worker that stalls, or says what it must not, ends the session and holds nothing up."""

import signal
from unittest.mock import Mock

import psutil
import pytest

from sandbox.core.ipc.messages import Halted, Listening, PortsServed
from sandbox.core.supervisor.supervisor import Supervisor
from tests.support.host import eventually
from tests.support.sessions import latest, survivors
from tests.support.workers import ROLES, altered, worker

pytestmark = pytest.mark.new_interpreter

SAYS = """
import socket
from sandbox.core.guards import observer
def serve(self, own_execs):
    self._supervisor.socket.sendall({line})
    socket.socket.recv(self._supervisor.socket, 1)
observer.Observer.serve = serve
"""


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("b'\\x80\\x05K\\x01.\\n'", "JSON object"),
        ("""b'{"type": "RecordClosed", "summary": "", "env_files": []}\\n'""", "unexpected message"),
        ("""b'{"type": "Withdrawn", "number": "one"}\\n'""", "bad message"),
        ("b' ' * 2_000_000", "longer than"),
    ],
    ids=["a pickle", "another worker's", "a wrong type", "too long"],
)
def test_a_message_outside_the_schema_ends_the_session(host, line, complaint):
    rogue = altered(host, SAYS.format(line=line))
    result = host.outside(*rogue, host.program, "run", "touch", "ran")
    assert result.returncode == 125 and "observer broke our protocol" in result.stderr, result.stderr
    assert complaint in result.stderr and not (host.project / "ran").exists()


@pytest.mark.parametrize(
    ("message", "sender"),
    [(Halted(), "observer"), (PortsServed(()), "gateway"), (Listening(3000, None), "observer")],
)
def test_a_message_from_the_wrong_worker_is_ignored(message, sender):
    for role in ROLES:
        supervisor = Mock()
        Supervisor._hear(supervisor, Mock(role=role, receive=lambda: [message]))
        assert bool(supervisor.mock_calls) == (role == sender)


def test_a_stalled_recorder_does_not_hold_up_the_supervisor(host):
    client = host.start("run", "sh", "-c", "echo ready; exec sleep 600")
    client.stdout.readline()
    session, recorder = latest(host), worker(client, "recorder")
    command = eventually(
        lambda: [p for p in psutil.Process(client.pid).children(True) if p.name() == "sleep"]
    )[0]
    recorder.suspend()
    try:
        for number in range(100):  # far more than a socket holds
            session.grant(commands=[f"tool{number} {'x' * 4000}"])
            session.revoke(commands=[f"tool{number} {'x' * 4000}"])
        session.send_signal(signal.SIGTERM)
        eventually(lambda: not command.is_running())
    finally:
        recorder.resume()
    client.communicate()
    assert len(host.events(action="revoke")) == 100


def test_confined_workers_end_a_tree_that_was_never_released(host):
    """The supervisor dies when all are confined, and before the recorder can say so."""
    code = """
        import os, select, signal
        from sandbox.session import recording
        def confine(*arguments, really=recording.confine, **options):
            supervisor = os.getppid()
            siblings = open(f"/proc/{supervisor}/task/{supervisor}/children").read().split()
            status = lambda pid: open(f"/proc/{pid}/status").read()
            (observer,) = (pid for pid in siblings if "sandbox-observe" in status(pid))
            while "NoNewPrivs:\\t1" not in status(observer):
                select.poll().poll(5)
            os.kill(supervisor, signal.SIGKILL)
            while os.getppid() == supervisor:
                select.poll().poll(5)
            really(*arguments, **options)
        recording.confine = confine
    """
    result = host.outside(*altered(host, code), host.program, "run", "touch", "ran", timeout=30)
    assert result.returncode == 125 and "supervisor died" in result.stderr
    eventually(lambda: not survivors(host))
    assert not (host.project / "ran").exists()
