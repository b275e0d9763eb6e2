"""--host-port and --publish."""

import socket

import pytest

from tests.network.inside import at, echo, fields, program, python, python_outside
from tests.support.isolation import OWN_ADDRESS


@pytest.mark.parametrize("level", ["full", "basic"])
@pytest.mark.parametrize("listens_on", ["127.0.0.1", "::1"])
def test_a_host_port_works_on_both_families_and_its_neighbour_does_not(host, internet, listens_on, level):
    internet.name("local", listens_on)
    _, neighbour = internet.tcp("local", 5432, echo), internet.tcp("local", 5433, echo)
    code = f"print(attempt('127.0.0.1', 5432), attempt('::1', 5432), attempt('{listens_on}', 5433))"
    assert python(host, code, *at(level, "--net", "none", "--host-port", 5432)) == [
        "ping",
        "ping",
        "ECONNREFUSED",
    ]
    assert neighbour.connections == 0
    closed = host.events(action="close")
    assert fields(closed, "host", "port", "sent") == [("localhost", 5432, 4)] * 2
    assert all(event["process"] for event in closed) == (level == "full")
    assert python_outside(host, code)[2] == "ping"


def test_open_does_not_reach_the_hosts_loopback(host, internet):
    site = internet.tcp(internet.name("127.0.0.1", "127.0.0.1"), 5432, echo)
    assert python(host, "print(attempt('localhost', 5432))", "--net", "open") == ["ECONNREFUSED"]
    assert site.connections == 0


@pytest.mark.parametrize("listens_on", ["127.0.0.1", "0.0.0.0", "::1"])
def test_a_published_port_works_on_both_families_and_its_neighbour_does_not(host, listens_on):
    code = f"""
        family = socket.AF_INET6 if ":" in "{listens_on}" else socket.AF_INET
        server, beside = (socket.create_server(("{listens_on}", n), family=family) for n in (3000, 3001))
        print("ready")
        for _ in range(2):
            with server.accept()[0] as client:
                client.sendall(client.recv(9).upper() * 2)
        input()
    """
    with host.start("run", "--publish", 3000, *program(host, code)) as session:
        assert session.stdout.readline() == "ready\n"
        for address in ("127.0.0.1", "::1"):
            with socket.create_connection((address, 3000)) as client:
                client.sendall(b"hi")
                assert client.makefile().read() == "HIHI"
        for closed in (("127.0.0.1", 3001), (OWN_ADDRESS, 3000)):
            with pytest.raises(ConnectionRefusedError):
                socket.create_connection(closed)
        session.communicate("\n")
    assert fields(host.events(action="close"), "inbound", "sent", "received") == [(True, 4, 2)] * 2


def test_a_port_that_cannot_be_published_refuses_the_launch(host):
    with socket.create_server(("127.0.0.1", 3000)):
        busy = host.run("touch ran", "--publish", 3000, refused=True)
    both = host.run("touch ran", "--publish", 3000, "--host-port", 3000, refused=True)
    assert busy.returncode == both.returncode == 125 and not (host.project / "ran").exists()
    assert "--publish 3000" in busy.stderr and "in use" in busy.stderr
    assert "both a host port and published" in both.stderr
