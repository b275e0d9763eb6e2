"""Many connections, long streams, floods and idle peers."""

import asyncio
import hashlib
import resource
import socket
import threading

import pytest

from sandbox.core.gateway import pump
from sandbox.core.gateway.context import GatewayContext
from sandbox.core.gateway.dial import Dialer
from sandbox.core.gateway.record import NetworkRecord
from sandbox.core.gateway.relay import connection
from sandbox.core.gateway.relay.connection import RelayedConnection
from sandbox.core.gateway.relay.inspection import Inspector
from sandbox.core.policy.model import NetworkSettings, RemoteAccess
from tests.network.inside import echo, gateway_processes, program, python
from tests.support.host import SANDBOX

BLOCK = hashlib.shake_128(b"block").digest(1_000_000)


def peak_kilobytes(process):
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))


def test_500_half_closed_connections_and_2_gb_arrive_whole_with_flat_memory(host, internet):
    everyone = threading.Barrier(500)

    def reply_after_the_end(client):
        request = client.makefile("rb").read()
        everyone.wait(200)
        client.sendall(request * 3)

    def download(client):
        for number in range(2000):
            client.sendall(number.to_bytes(4))
            client.sendall(BLOCK)

    internet.tcp("a.test", 7000, reply_after_the_end)
    internet.tcp("a.test", 7001, download)
    code = """
        import hashlib
        block = hashlib.shake_128(b"block").digest(1_000_000)
        input("ready\\n")
        clients = [socket.create_connection(("a.test", 7000)) for _ in range(500)]
        for number, client in enumerate(clients):
            client.sendall(b"\\0" + block[number : number + 100_000])
            client.shutdown(socket.SHUT_WR)
        replies = (client.makefile("rb").read() for client in clients)
        whole = [reply == (b"\\0" + block[n : n + 100_000]) * 3 for n, reply in enumerate(replies)]
        stream = socket.create_connection(("a.test", 7001)).makefile("rb")
        blocks = [stream.read(4) == n.to_bytes(4) and stream.read(len(block)) == block for n in range(2000)]
        input(f"{sum(whole)} {sum(blocks)} {len(stream.read())}\\n")
    """
    with host.start("run", "--allow-host", "a.test:7000-7001", *program(host, code)) as session:
        assert session.stdout.readline() == "ready\n"
        gateway = gateway_processes(session)[0]
        before = peak_kilobytes(gateway)
        print(file=session.stdin, flush=True)
        assert session.stdout.readline() == "500 2000 0\n"
        grown = peak_kilobytes(gateway) - before
        session.communicate("\n")
    assert grown < 20_000  # of 2,200,000 that went through
    closed = host.events(action="close")
    assert sum(event["received"] for event in closed) == 500 * 300_003 + 2000 * 1_000_004
    assert all(event["process"] for event in closed)


def test_a_flood_of_connections_is_refused_past_the_limit_and_the_rest_go_on(host, internet):
    internet.tcp("a.test", 7000, echo)
    code = """
        held = []
        for _ in range(32):
            held.append(socket.create_connection(("a.test", 7000)))
        print(attempt("a.test", 7000))
        held[0].sendall(b"alive")
        print(held[0].recv(9).decode())
        held[1].shutdown(socket.SHUT_WR)
        held[1].recv(1)
        print(any(attempt("a.test", 7000) == "ping" for _ in range(1000)))
    """
    few_descriptors = ("prlimit", "--nofile=608", SANDBOX, "run", "--allow-host", "a.test:7000")
    result = host.outside(*few_descriptors, *program(host, code), check=True)
    assert result.stdout.split() == ["reset", "alive", "True"]
    assert host.events(kind="network", outcome="blocked")[0]["rule"] == "limit: 32 connections"


def test_more_ports_than_the_relay_keeps_open(host, internet):
    internet.tcp("a.test", 7000, echo)
    code = "for ports in ([7000], range(8000, 8300), [7000]): print(*{attempt('a.test', p) for p in ports})"
    assert python(host, code, "--allow-host", "a.test:*") == ["ping", "reset", "ping"]


def tcp_pair():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return socket.create_connection(listener.getsockname()), pump.tune(listener.accept()[0])


def carry(prepare):
    """Runs one connection to its end in this process. Returns its events."""
    (client, near), (server, far) = tcp_pair(), tcp_pair()
    events = []

    async def dial():
        return far

    async def main():
        async with asyncio.TaskGroup() as tasks:
            record = NetworkRecord(events.extend)
            context = GatewayContext(NetworkSettings(), RemoteAccess(), None, record, Dialer(None), tasks)
            relayed = RelayedConnection(context, near, None, "a.test", 443)
            relayed.inspector = Inspector(lambda name: None)
            await relayed.run(dial)
            context.record.flush()

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with client, server:
        prepare(client)
        asyncio.run(main())
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        with pytest.raises((ConnectionResetError, BrokenPipeError)):
            client.recv(1)
    return events


@pytest.mark.parametrize("opening", [b"\x16\x03\x01\x02", b"GET / HTTP/1.1\r\nHo"])
def test_a_client_that_stalls_in_its_opening_is_dropped(monkeypatch, opening):
    monkeypatch.setattr(connection, "OPENING_SECONDS", 0.01)
    events = carry(lambda client: client.sendall(opening))
    assert events[-1].outcome == "blocked" and "to name the server" in str(events[-1].rule)


def test_a_half_closed_connection_that_stays_idle_is_dropped(monkeypatch):
    monkeypatch.setattr(pump, "HALF_CLOSED_IDLE_SECONDS", 0.01)
    events = carry(lambda client: client.shutdown(socket.SHUT_WR))
    assert [event.action for event in events] == ["connect", "close"]
