"""Ports that are opened and closed while a session runs."""

import re
import socket

import pytest

from sandbox import api
from tests.network.inside import fields
from tests.support.host import SANDBOX, eventually, write
from tests.support.sessions import events, output_of, status_of
from tests.support.terminal import Tmux

SERVER = """
import socket, sys
listener = socket.create_server(("127.0.0.1", 3000))
open(sys.argv[1], "w").close()
clients = []
while True:
    clients.append(listener.accept()[0])
    clients[-1].sendall(sys.argv[1].encode())
"""


def serve(host, session, name):
    status_of(session, f"python3 {write(host.project / f'{name}.py', SERVER)} {name} & true")
    eventually((host.project / name).exists)


def greeting(port):
    with socket.create_connection(("127.0.0.1", port), 60) as connection:
        return connection.recv(100).decode()


@pytest.mark.parametrize("options", [{}, {"net": "allowlist"}], ids=["no network", "allowlist"])
def test_a_port_is_published_and_closed_with_its_connections(host, shell, options):
    session = shell(**options)
    serve(host, session, "one")
    assert "http://localhost:3000 leads to port 3000" in host.sandbox("grant", "--publish", "3000").stdout
    with socket.create_connection(("127.0.0.1", 3000), 60) as connection:
        assert connection.recv(100) == b"one"
        host.sandbox("revoke", "--publish", "3000", check=True)
        with pytest.raises(ConnectionRefusedError):
            greeting(3000)
        with pytest.raises(ConnectionResetError):
            connection.recv(100)
    session.stop()
    assert fields(events(session, kind="policy"), "action", "about", "subject") == [
        (action, "publish", "3000:3000") for action in ("grant", "revoke")
    ]


def test_two_sessions_each_serve_port_3000(host, shell):
    first, second = shell(publish=["4001:3000"]), shell(publish=["0:3000"])
    serve(host, first, "one")
    serve(host, second, "two")
    ((free, _),) = second.published()
    assert (greeting(4001), greeting(free)) == ("one", "two") and f"localhost:{free}" in second.notes[-1]
    with pytest.raises(api.SandboxError, match=r"--publish 4001: cannot listen.*--publish 0:3000"):
        second.grant(publish=[4002, "4001:3000"])
    assert second.published() == [(free, 3000)]
    socket.create_server(("127.0.0.1", 4002)).close()
    second.revoke(publish=[free])
    assert not second.published()


def test_a_free_port_is_printed_even_by_a_quiet_launch(host):
    assert re.search(
        r"localhost:\d+ leads to port 3000", host.run("true", "-q", "--publish", "0:3000").stderr
    )


@pytest.mark.parametrize("options", [{}, {"host_port": [5000]}], ids=["later", "at the launch"])
def test_a_host_port_opens_that_port_alone_until_it_is_revoked(host, shell, options):
    session, fetch = shell(**options), "curl -s -m 60 telnet://localhost:{} </dev/null; echo $?"
    with socket.create_server(("127.0.0.1", 5000)) as wanted, socket.create_server(("127.0.0.1", 5001)):
        session.grant(host_ports=[5000])
        assert status_of(session, "bash -c 'echo hello > /dev/tcp/127.0.0.1/5000'") == 0
        with wanted.accept()[0] as connection:
            assert connection.recv(100) == b"hello\n"
        assert output_of(session, fetch.format(5001)) == "7\n"
        session.revoke(host_ports=[5000])
        assert output_of(session, fetch.format(5000)) == "7\n"
    session.stop()
    assert events(session, action="connect", rule="host port 5000")[0]["program"].endswith("bash")


def test_a_port_that_cannot_be_granted_gets_one_line(host, shell):
    write(host.root / "p.toml", '[credentials.KEY]\nupstream = "http://localhost:7000"\nheader = "a"\n')
    host.env["KEY"] = "made-up-key"
    session = shell(profile=[host.root / "p.toml"], host_port=[5000])
    serve(host, session, "one")
    refusals = {
        ("--publish", "70000"): "not a port",
        ("--publish", "a:b"): "neither a port's number nor HOST:INSIDE",
        ("--host-port", "1:2"): "not a port",
        ("--host-port", "3000"): "cannot listen",
        ("--publish", "5000"): "can lead only one way",
        ("--publish", "7000:3000"): "would hand the key to the sandbox",
    }
    for flags, text in refusals.items():
        (line,) = host.sandbox("grant", *flags, refused=True).stderr.splitlines()
        assert text in line
    assert "nothing to revoke" in host.sandbox("revoke", "--publish", "3000", refused=True).stderr


def test_a_gateway_that_cannot_start_refuses_each_grant_and_the_session_goes_on(host, shell):
    host.env["HTTPS_PROXY"] = "socks5://127.0.0.1:1080"
    session = shell()
    for _ in range(2):
        with pytest.raises(api.SandboxError, match="not http://"):
            session.grant(publish=[3000])
    assert status_of(session, "true") == 0


def test_a_server_that_starts_is_offered_for_publishing(host):
    with Tmux(host) as tmux, socket.create_server(("127.0.0.1", 3000)):
        tmux.start(SANDBOX, "run", "python3", write(host.project / "server.py", SERVER), "one")
        offer = re.search(r"listens on 3000; to reach it: sandbox (.*)", tmux.wait_for("--publish 0:3000"))
        said = host.sandbox(*offer[1].split(), check=True).stdout
        assert greeting(int(re.search(r"localhost:(\d+)", said)[1])) == "one"
        host.sandbox("stop", check=True)
