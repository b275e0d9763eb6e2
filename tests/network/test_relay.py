"""What leaves the sandbox and what does not, with the real gateway."""

import os
import signal
import socket

import psutil
import pytest

from sandbox.core.gateway.pump import reset
from tests.network.inside import at, echo, fields, gateway_processes, profile, python, python_outside
from tests.support.host import eventually
from tests.support.isolation import OWN_ADDRESS

LEVELS = pytest.mark.parametrize("level", ["full", "basic"])


@pytest.mark.parametrize("flags", [(), ("--net", "allowlist"), ("--net", "none", "--allow-host", "a.test")])
def test_with_nothing_allowed_nothing_leaves(host, internet, flags):
    site = internet.tcp("a.test", 443, echo)
    code = f"print(attempt('a.test', 443), attempt('{site.address}', 443))"
    assert "ping" not in python(host, code, *flags)
    assert (site.connections, internet.queries) == (0, [])
    assert python_outside(host, code) == ["ping", "ping"]


@LEVELS
def test_only_the_allowed_name_and_port_are_reached(host, internet, level):
    allowed, other_port, beside = (
        internet.tcp(name, port, echo) for name, port in (("a.test", 7000), ("a.test", 443), ("b.test", 7000))
    )
    code = f"""
        print(attempt('a.test', 7000), attempt('A.Test.', 7000), attempt('b.test', 7000))
        print(attempt('a.test', 7001))
        print(attempt('a.test', 443), attempt('{allowed.address}', 7000), attempt('198.18.9.9', 7000))
    """
    refused = "ECONNREFUSED" if level == "full" else "reset"
    outcomes = python(host, code, *at(level, "--allow-host", "a.test:7000"))
    assert outcomes == ["ping", "ping", "unknown", "ECONNREFUSED", refused, refused, refused]
    assert (allowed.connections, other_port.connections, beside.connections) == (2, 0, 0)
    assert internet.queries and set(internet.queries) == {"a.test"}


@LEVELS
def test_addresses_and_ranges_of_both_families(host, internet, level):
    addresses = ("10.77.0.1", "3000::1", "10.77.0.9", "3000::2")
    sites = [internet.tcp(internet.name(each, each), 7000, echo) for each in addresses]
    targets = (*addresses, "::ffff:10.77.0.1", "::ffff:10.77.0.9")
    code = f"for each in {targets}: print(attempt(each, 7000) == 'ping')"
    flags = at(level, "--allow-host", "10.77.0.0/30:7000", "--allow-host", "[3000::1]:7000")
    assert python(host, code, *flags) == ["True", "True", "False", "False", "True", "False"]
    assert [site.connections for site in sites] == [2, 1, 0, 0]


def test_odd_spellings_of_a_name_never_reach_a_resolver(host, internet):
    internet.tcp("x.a.test", 443, echo)
    code = r"""
        import struct
        for labels in ([b"X", b"A", b"test"], [b"evil.test\0", b"a", b"test"], [b"x.a", b"test"],
                       [b"\xc3\xbc", b"a", b"test"], [b"x\r\n", b"a", b"test"], [b"0x7f", b"1"]):
            name = b"".join(bytes([len(label)]) + label for label in labels)
            client = socket.socket(type=socket.SOCK_DGRAM)
            client.sendto(struct.pack("!6H", 1, 0, 1, 0, 0, 0) + name + b"\0\0\1\0\1", ("127.0.0.1", 53))
            print(client.recv(512)[3] & 15)
    """
    assert python(host, code, "--net", "open") == ["0", "3", "3", "3", "3", "3"]
    assert set(internet.queries) == {"x.a.test"}


@pytest.mark.parametrize("flags", [("--allow-host", "*.a.test"), ("--net", "open")])
def test_a_wildcard_or_open_does_not_lead_to_the_host_itself(host, internet, flags):
    internet.name("own.a.test", OWN_ADDRESS)
    public, own = internet.tcp("x.a.test", 443, echo), internet.tcp("own.a.test", 443, echo)
    code = f"for each in ('x.a.test', 'own.a.test', '{OWN_ADDRESS}'): print(attempt(each, 443))"
    assert python(host, code, *flags) == ["ping", "reset", "reset" if "open" in flags else "ECONNREFUSED"]
    assert (public.connections, own.connections) == (1, 0)
    assert host.events(host="own.a.test", outcome="blocked")[0]["rule"] == "the host's own address"
    assert python(host, "print(attempt('own.a.test', 443))", "--allow-host", "own.a.test") == ["ping"]


def test_open_reaches_any_port_but_deny_wins(host, internet):
    open_site, denied = internet.tcp("a.test", 21234, echo), internet.tcp("b.test", 21234, echo)
    internet.name("alias.test", denied.address)
    flags = profile(host, f'[network]\nmode = "open"\ndeny = ["b.test", "{denied.address}"]')
    names = ("a.test", open_site.address, "b.test", "alias.test", "missing.test")
    outcomes = python(host, f"for each in {names}: print(attempt(each, 21234))", *flags)
    assert outcomes == ["ping", "ping", "unknown", "reset", "unknown"]
    assert denied.connections == 0


def test_the_address_that_was_judged_is_dialled_and_a_dead_family_is_passed_over(host, internet):
    site = internet.tcp("a.test", 443, echo)
    internet.name("a.test", "3000:1::1", "3000::5", site.address)  # no route; nothing listens; the server
    assert python(host, "print(attempt('a.test', 443))", "--allow-host", "a.test") == ["ping"]
    assert host.events(action="connect", host="a.test")[0]["address"] == site.address
    assert internet.queries == ["a.test", "a.test"]  # one lookup: A and AAAA


@LEVELS
def test_udp_fails_at_once(host, internet, level):
    address = internet.name("a.test")
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind((address, 443))
        code = f"""
            for target in (("a.test", 443), ("{address}", 443), ("3000::1", 443)):
                family = socket.AF_INET6 if ":" in target[0] else socket.AF_INET
                try:
                    print(socket.socket(family, socket.SOCK_DGRAM).sendto(sys.argv[-1].encode(), target) > 0)
                except OSError as error:
                    print(errno.errorcode[error.errno])
        """
        assert python(host, code, *at(level, "--net", "open")) == ["ENETUNREACH"] * 3
        with pytest.raises(BlockingIOError):
            server.recv(100, socket.MSG_DONTWAIT)
        assert python_outside(host, code) == ["True"] * 3
        assert server.recv(1000)


@LEVELS
def test_a_server_inside_neither_collides_with_the_relay_nor_steals_from_it(host, internet, level):
    ports = (80, 443, 7000)
    for port in ports:
        internet.tcp("a.test", port, echo)
    code = f"""
        for port in {ports}:
            before = attempt("a.test", port)
            with socket.create_server(("::", port), family=socket.AF_INET6, dualstack_ipv6=True) as server:
                print(before, attempt("a.test", port))
                own = socket.create_connection(("localhost", port))
                assert server.accept()[1][1] == own.getsockname()[1]
    """
    flags = at(level, "--allow-host", "a.test", "--allow-host", "a.test:7000")
    assert python(host, code, *flags) == ["ping"] * 6


def test_another_server_name_or_host_header_is_refused(host, internet):
    site = internet.web("a.test")
    script = """
        curl -sk --connect-to b.test:443:a.test:443 https://b.test/tls
        curl -s -H 'Host: b.test' http://a.test/header
        curl -s http://a.test/first --next -s -H 'Host: b.test' http://a.test/second
        true
    """
    host.run(script, "--allow-host", "a.test", check=True)
    assert [request.path for request in site.requests] == ["/first"]
    blocked = set(fields(host.events(kind="network", outcome="blocked"), "host", "port", "rule", "allow"))
    assert blocked == {("b.test", port, "server name differs from a.test", None) for port in (80, 443)}
    host.outside("sh", "-c", script, check=True)
    assert [request.path for request in site.requests[1:]] == ["/tls", "/header", "/first", "/second"]


@pytest.mark.parametrize("port", [25, 443])
def test_a_server_may_speak_first(host, internet, port):
    internet.tcp("a.test", port, lambda connection: connection.sendall(b"220"))
    assert python(host, f"print(attempt('a.test', {port}, b''))", "--allow-host", f"a.test:{port}") == ["220"]


def test_what_is_written_just_before_the_end_arrives(host, internet):
    received = []
    internet.tcp("a.test", 7000, lambda connection: received.append(len(connection.makefile("rb").read())))
    code = "socket.create_connection(('a.test', 7000)).sendall(bytes(3_000_000))"
    python(host, code, "--allow-host", "a.test:7000")
    assert eventually(lambda: received) == [3_000_000]


def test_the_record_names_the_process_the_rule_and_the_bytes(host, internet):
    site = internet.tcp("a.test", 7000, lambda connection: connection.sendall(connection.recv(9) * 3))
    script = "echo hi | socat -t 30 - TCP:a.test:7000\n"
    script += "curl -s b.test; curl -s a.test:81; curl -s a.test:7001; true"
    host.run(script, "--allow-host", "a.test:7000-7001", check=True)
    events = [event for event in host.events(kind="network") if event.get("host")]
    for event in events:
        event["program"] = os.path.basename(event["program"]).rstrip("1")
        assert event["process"] is not None
    assert fields(events, "action", "outcome", "program", "host", "port", "rule") == [
        ("resolve", "done", "socat", "a.test", None, "a.test:7000-7001"),
        ("connect", "done", "socat", "a.test", 7000, "a.test:7000-7001"),
        ("close", "done", "socat", "a.test", 7000, "a.test:7000-7001"),
        ("resolve", "blocked", "curl", "b.test", None, "not on the allowlist"),
        ("resolve", "done", "curl", "a.test", None, "a.test:7000-7001"),
        ("connect", "blocked", "curl", "a.test", 81, "not on the allowlist"),
        ("resolve", "done", "curl", "a.test", None, "a.test:7000-7001"),
        ("connect", "failed", "curl", "a.test", 7001, "a.test:7000-7001"),
    ]
    assert fields(events[2:3], "sent", "received", "address") == [(3, 9, site.address)]
    assert [event["allow"] for event in events if "allow" in event] == [
        "--allow-host b.test",
        "--allow-host a.test:81",
    ]
    assert events[-1]["error"] == "Connection refused"


def test_a_lookup_on_an_unconnected_socket_has_its_process_too(host, internet):
    code = r"""
        client = socket.socket(type=socket.SOCK_DGRAM)
        client.bind(("", 0))  # as musl's resolver does
        client.sendto(b"\0\1\0\0\0\1" + bytes(6) + b"\1b\4test\0\0\1\0\1", ("127.0.0.1", 53))
        client.recv(512)
    """
    python(host, code, "--allow-host", "a.test")
    assert "python" in host.events(action="resolve", host="b.test")[0]["program"]


def test_malformed_input_ends_that_connection_only(host, internet):
    internet.tcp("a.test", 443, echo)
    code = r"""
        kept = socket.create_connection(("a.test", 443))
        kept.sendall(b"\0")
        kept.recv(1)
        for packet in (b"", b"x", b"\xff" * 600, b"\0\1\0\0\0\1" + bytes(6) + b"\xc0\x0c\0\1\0\1"):
            socket.socket(type=socket.SOCK_DGRAM).sendto(packet, ("127.0.0.1", 53))
        print(attempt("a.test", 443, b"\x16\3\1\0\4\2\0\0\0"))
        print(attempt("a.test", 443, b"GET / HTTP/1.1\r\n:\r\n\r\n"))
        kept.sendall(b"alive")
        print(kept.recv(9).decode(), attempt("a.test", 443))
    """
    assert python(host, code, "--allow-host", "a.test") == ["reset", "reset", "alive", "ping"]
    rules = {event["rule"] for event in host.events(kind="network", outcome="blocked")}
    assert rules == {"malformed DNS query", "malformed TLS ClientHello", "malformed HTTP request"}


@pytest.mark.parametrize("victim", [0, 1], ids=["gateway", "helper"])
def test_a_dead_gateway_ends_the_session(host, internet, victim):
    with host.start(
        "run", "--allow-host", "a.test", "sh", "-c", "echo up; exec sleep 600", aborted=True
    ) as session:
        assert session.stdout.readline() == "up\n"
        processes = gateway_processes(session)
        processes[victim].send_signal(signal.SIGKILL)
        errors = session.communicate(timeout=60)[1]
    assert session.returncode == 125 and "gateway" in errors
    eventually(
        lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in processes)
    )


def test_with_no_network_the_record_still_names_what_was_looked_up(host, internet):
    assert host.run("curl -s https://A.test; curl -s https://b.test").returncode == 6  # no such host
    assert fields(host.events(action="resolve"), "outcome", "program", "host", "allow") == [
        ("blocked", "/usr/bin/curl", name, f"--allow-host {name}") for name in ("a.test", "b.test")
    ]
    assert internet.queries == []


def test_a_stream_that_breaks_is_not_passed_on_as_complete(host, internet):
    def break_off(client):
        client.sendall(client.recv(9))
        client.recv(1)
        reset(client)

    internet.tcp("a.test", 7000, break_off)
    code = """
        client = socket.create_connection(("a.test", 7000))
        try:
            for _ in range(2):
                client.sendall(b"x")
                print(len(client.recv(9)))
        except ConnectionResetError:
            print("reset")
    """
    assert python(host, code, "--allow-host", "a.test:7000") == ["1", "reset"]


def test_a_flood_of_lookups_is_recorded_and_others_go_on(host, internet):
    internet.tcp("a.test", 443, echo)
    code = r"""
        client = socket.socket(type=socket.SOCK_DGRAM)
        for number in range(20_000):
            client.sendto(b"\0\1\0\0\0\1" + bytes(6) + b"\6n%05d\0\0\1\0\1" % number, ("127.0.0.1", 53))
            if number % 100 == 99:
                [client.recv(512) for _ in range(100)]
        print(attempt("a.test", 443))
    """
    assert python(host, code, "--allow-host", "a.test") == ["ping"]
    assert len(host.events(action="resolve", outcome="blocked")) == 20_000
    assert set(internet.queries) == {"a.test"}


def test_a_connection_to_a_bare_address_cannot_name_a_denied_server(host, internet):
    site = internet.web("a.test")
    script = f"for name in a.test denied.test; do curl -s -H Host:$name http://{site.address}/; done; true"
    host.run(script, *profile(host, f'[network]\nallow = ["{site.address}"]\ndeny = ["denied.test"]'))
    assert [request.headers["Host"] for request in site.requests] == ["a.test"]
    host.run(script, "--allow-host", site.address)
    assert site.requests[-1].headers["Host"] == "denied.test"
