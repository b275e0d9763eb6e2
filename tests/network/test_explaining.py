"""What `report`, `log` and `explain` say about connections that did not, or may not, get through."""

import socket

from tests.network.inside import python


def test_a_failed_connection_shows_its_reason(host):
    host.run("curl -s 127.0.0.1:5001", "--host-port", "5001")
    (entry,) = host.report()["hosts"]
    assert (entry["connections"], entry["failed"]) == (0, 1)
    assert "[failed: Connection refused]" in host.sandbox("log").stdout
    assert "failed: Connection refused" in host.sandbox("report").stdout
    assert "failed: Connection refused" in host.sandbox("report", "--brief").stdout
    host.sandbox("report", "--html", host.root / "page.html", check=True)
    assert "failed: Connection refused" in (host.root / "page.html").read_text()


def test_a_broker_that_distrusts_its_upstream_says_so(host, internet):
    internet.web("api.anthropic.com")
    host.env = {name: value for name, value in host.env.items() if name not in internet.env}
    fetch = 'curl -s -H "x-api-key: $ANTHROPIC_API_KEY" $ANTHROPIC_BASE_URL/'
    host.run(fetch, "-p", "claude", env={"ANTHROPIC_API_KEY": "made-up-key"})
    (entry,) = host.report()["hosts"]
    assert (entry["requests"], entry["failed"]) == (0, 1) and "certificate" in entry["errors"][0]


def test_a_loopback_port_that_nothing_served_hints_at_host_port(host):
    with socket.create_server(("127.0.0.1", 5000)):
        host.run("curl -s localhost:5000")
    assert "--host-port 5000" in host.sandbox("report").stdout
    python(
        host, "own = socket.create_server(('127.0.0.1', 5000)); socket.create_connection(own.getsockname())"
    )
    assert host.report()["unserved"] == []


def test_explain_qualifies_its_verdict_on_a_host(host):
    def explain(*words):
        return host.sandbox("explain", *words, env={"ANTHROPIC_API_KEY": "made-up-key"})

    assert "resolves to is judged too" in explain("--allow-host", "a.test", "--host", "a.test").stdout
    (line,) = explain("-p", "claude", "sh", "--host", "api.anthropic.com").stdout.splitlines()
    assert line.endswith("the broker for ANTHROPIC_API_KEY reaches it")
    assert "no agent profile was picked for 'cluade'" in explain("cluade").stderr
