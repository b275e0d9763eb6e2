"""Requests, grants and revocations for hosts, against servers in the tests' own network namespace."""

import pytest

from sandbox.core.errors import SandboxError
from tests.support.host import SANDBOX, eventually, write
from tests.support.servers import Internet
from tests.support.sessions import events, start, status_of
from tests.support.terminal import Pty

NAME = "docs.example.com"
FETCH = f"curl -sSf http://{NAME}/"


@pytest.fixture
def internet(tmp_path):
    with Internet(tmp_path) as servers:
        yield servers


def test_an_unlisted_host_is_asked_about_and_always_serves_the_next_session(host, internet):
    site = internet.web(NAME)
    write(host.config / "config.toml", '[network]\nunlisted = "ask"\n')
    with Pty(host, SANDBOX, "run", "sh", "-c", f"{FETCH}; {FETCH} && {FETCH}") as terminal:
        terminal.expect("connect to this host?")
        terminal.expect(f"{NAME}:80")
        terminal.expect("curl (pid")
        terminal.answer("n")
        terminal.expect("connect to this host?")
        assert (site.connections, internet.queries) == (0, [])
        terminal.answer("a")
        assert terminal.wait() == 0
    host.run(FETCH, check=True)
    assert len(site.requests) == 3


@pytest.mark.parametrize("allowed", [[], ["*.example.com"]], ids=["granted", "under a wildcard"])
def test_revoking_a_host_closes_its_connections(host, internet, allowed):
    site = internet.tcp(NAME, 80, lambda connection: connection.makefile("rb").read())
    with start(host, "sh", net="allowlist", allow_host=allowed) as session:
        if not allowed:
            assert status_of(session, FETCH) != 0
            host.sandbox("grant", "--allow-host", NAME, check=True)
        status_of(session, f"{FETCH} & true")
        eventually(lambda: site.connections)

        host.sandbox("revoke", "--allow-host", NAME, check=True)
        assert status_of(session, "wait $!") != 0
        assert status_of(session, FETCH) != 0
        assert site.connections == 1


def test_host_rules_reload(host, internet):
    internet.web(NAME)
    with start(host, "sh", net="allowlist") as session:
        assert status_of(session, FETCH) != 0
        write(host.config / "config.toml", f'[network]\nallow = ["{NAME}"]\n')
        eventually(lambda: events(session, action="reload"))
        assert status_of(session, FETCH) == 0


def test_only_a_host_that_was_let_through_can_be_revoked(host, internet):
    site = internet.tcp(NAME, 80, lambda connection: connection.makefile("rb").read())
    write(host.config / "config.toml", '[network]\nmode = "allowlist"\nunlisted = "ask"\n')
    with start(host, FETCH) as session:
        eventually(session.pending)
        with pytest.raises(SandboxError, match="nothing to revoke"):
            session.revoke(hosts=[NAME])
        session.answer(None, "once", by="plugin robo")
        eventually(lambda: site.connections)
        session.revoke(hosts=[NAME])
        assert session.wait(30).status != 0
    assert (
        "by plugin robo" in host.sandbox("log").stdout and "by plugin robo" in host.sandbox("report").stdout
    )


@pytest.mark.parametrize(
    ("script", "grant"), [(FETCH, {"hosts": [f"{NAME}:80"]}), ("touch a", {"commands": ["touch a"]})]
)
def test_a_request_that_another_rule_comes_to_allow_is_not_recorded_as_refused(host, internet, script, grant):
    internet.web(NAME)
    write(host.config / "config.toml", '[network]\nmode = "allowlist"\nunlisted = "ask"\n')
    with start(host, f"{script}; read end", ask_rules=["touch"]) as session:
        eventually(session.pending)
        session.grant(**grant)
        (answer,) = eventually(lambda: events(session, action="answer"))
    assert answer["outcome"] == "done" and "the policy now allows it" in answer["message"]
