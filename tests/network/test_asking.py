"""Unlisted hosts that ask, and rules that change while a session runs."""

import json
import textwrap
from functools import partial

import pytest

from tests.network.inside import at, echo, profile, program
from tests.support.host import eventually

ASK = '[network]\nmode = "allowlist"\nunlisted = "ask"\n'

WAIT = """
import os, time

def reached(step):
    open(step, "w").close()
    while os.path.exists(step):
        time.sleep(0.02)
"""


@pytest.fixture
def detach(host):
    """Starts the code detached. `say` writes to the file `said`, and `reached` waits for the test."""

    def start(code, *flags):
        say = 'sys.stdout = open("said", "w", buffering=1)\n'
        host.sandbox("run", "-d", *flags, *program(host, WAIT + say + textwrap.dedent(code)), check=True)

    yield start
    host.sandbox("stop")


def said(host, count):
    path = host.project / "said"
    return eventually(lambda: path.exists() and len(words := path.read_text().split()) >= count and words)


def pending(host):
    return json.loads(host.sandbox("pending", "--json", check=True).stdout)


def at_step(host, step, act):
    eventually((host.project / step).exists)
    act()
    (host.project / step).unlink()


@pytest.mark.parametrize("level", ["full", "basic"])
def test_the_lookup_is_answered_at_once_and_nothing_leaves_before_a_yes(host, internet, detach, level):
    site = internet.tcp("a.test", 443, echo)
    code = """
        print(socket.gethostbyname("a.test"))
        clients = [socket.create_connection(("a.test", 443)) for _ in range(3)]
        for client in clients:
            client.sendall(b"ping")
        print("sent")
        print(*(client.recv(9).decode() for client in clients))
        print(attempt("a.test", 443))
    """
    detach(code, *at(level, *profile(host, ASK)))
    assert said(host, 2)[0].startswith("198.18.")
    assert [question["subject"] for question in eventually(lambda: pending(host))] == ["a.test:443"]
    assert (internet.queries, site.connections) == ([], 0)
    host.sandbox("approve", "--once", check=True)
    assert said(host, 5)[2:] == ["ping"] * 3
    eventually(lambda: pending(host))
    host.sandbox("reject", check=True)
    assert said(host, 6)[5] == "reset" and site.connections == 3


def test_with_nobody_to_ask_it_is_refused_and_never_resolved(host, internet):
    internet.web("a.test")
    assert host.run("curl -s https://a.test", *profile(host, ASK)).returncode not in (0, 125)
    assert internet.queries == []
    (refusal,) = host.events(kind="network", outcome="blocked")
    assert refusal["allow"] == "--allow-host a.test" and refusal["program"] == "/usr/bin/curl"


def test_a_question_is_withdrawn_when_its_client_leaves(host, internet, detach):
    detach(
        "with socket.create_connection(('a.test', 443)): reached('asked')\nreached('end')",
        *profile(host, ASK),
    )
    at_step(host, "asked", lambda: eventually(lambda: pending(host)))
    eventually(lambda: not pending(host))
    assert (
        host.events(host="a.test", outcome="blocked")[0]["rule"]
        == "asked: the client gave up before the answer"
    )


@pytest.mark.parametrize("level", ["full", "basic"])
def test_a_grant_opens_a_host_and_revoking_it_closes_only_its_connections(host, internet, detach, level):
    for name in ("a.test", "b.test"):
        internet.tcp(name, 7000, echo)
    code = """
        print(attempt("a.test", 7000))
        reached("grant")
        revoked, kept = (socket.create_connection((name, 7000)) for name in ("a.test", "b.test"))
        for client in (revoked, kept):
            client.sendall(b"\\0")
            client.recv(1)
        reached("revoke")
        try:
            revoked.recv(1)
        except ConnectionResetError:
            kept.sendall(b"kept")
            print("reset", kept.recv(9).decode(), attempt("a.test", 7000))
    """
    detach(code, *at(level, "--allow-host", "b.test:7000"))
    for step in ("grant", "revoke"):
        at_step(host, step, partial(host.sandbox, step, "--allow-host", "a.test:7000", check=True))
    assert said(host, 4) == ["unknown", "reset", "kept", "unknown"]


def test_a_flood_of_questions_is_refused_past_the_limit(host, internet, detach):
    code = """
        clients = [socket.create_connection((f"n{number}.test", 443)) for number in range(32)]
        print(attempt("last.test", 443))
        reached("end")
    """
    detach(code, *profile(host, ASK))
    assert said(host, 1) == ["reset"]
    eventually(lambda: len(pending(host)) == 32)
    assert internet.queries == []
