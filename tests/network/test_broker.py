"""The credential broker, between a client inside and an upstream of our own."""

import gzip
import json
import textwrap
import threading

import pytest

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.gateway.planning import plan_network
from sandbox.core.policy.model import CredentialSettings, Policy
from tests.network.inside import at, fields, profile, python

KEY = "made-up-key-0123456789abcdef"
MASK = "*" * len(KEY)
CURL = 'curl -sS -H "x-api-key: $API_KEY"'

RAW = r"""
import os
from urllib.parse import urlsplit
KEY, URL = os.environ["API_KEY"], urlsplit(os.environ["API_URL"])

def send(head, rest=""):
    client = socket.create_connection((URL.hostname, URL.port))
    client.sendall(f"{head}\r\nHost: x\r\nx-api-key: {KEY}\r\n\r\n{rest}".encode())
    return client

def status(head, rest=""):
    return send(head, rest).makefile().readline().split()[1]

def until(client, end):
    data = b""
    while not data.endswith(end):
        data += client.recv(1) or sys.exit(f"cut short after {data}")
    return data
"""


def brokered(host, upstream="https://api.test", header="x-api-key", more=""):
    host.env["API_KEY"] = KEY
    table = f'upstream = "{upstream}"\nheader = "{header}"\nbase_url_variable = "API_URL"'
    return profile(host, f"[credentials.API_KEY]\n{table}\n{more}")


def raw(host, code, *flags):
    return python(host, RAW + textwrap.dedent(code), *flags)


def read_head(stream):
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := stream.recv(1)):
        head += byte
    return head.decode()


@pytest.mark.parametrize(("header", "scheme"), [("x-api-key", ""), ("Authorization", "Bearer ")])
def test_the_upstream_gets_the_real_key_in_that_one_header(host, internet, header, scheme):
    site = internet.web("api.test")
    body = host.project / "body"
    body.write_bytes(bytes(range(256)) * 8000)
    script = f"""
        call() {{ curl -sS -H "{header}: {scheme}$API_KEY" "$@"; }}
        call -H "Other: $API_KEY" --data-binary @body "$API_URL/a?q=hidden" $API_URL/b
        call -T - $API_URL/c < body
        ! curl -s https://api.test/direct
    """
    result = host.run(script, *brokered(host, "https://api.test/v1/", header), check=True)
    assert result.stdout == "hello from api.test\n" * 3
    assert [request.path for request in site.requests] == ["/v1/a?q=hidden", "/v1/b", "/v1/c"]
    for request in site.requests:
        assert request.headers[header] == scheme + KEY and str(request.headers).count(KEY) == 1
        assert request.headers["Host"] == "api.test" and request.body == body.read_bytes()
    assert site.connections == 2
    requests = host.events(action="request")
    assert fields(requests, "host", "method", "path", "status", "outcome") == [
        ("api.test", method, f"/v1/{name}", 200, "done")
        for method, name in (("POST", "a"), ("POST", "b"), ("PUT", "c"))
    ]
    assert {event["program"] for event in requests} == {"/usr/bin/curl"}
    assert "hidden" not in json.dumps(host.events(kind="network"))
    assert sum(event["sent"] for event in host.events(action="close")) > 3 * 256 * 8000


def test_the_real_key_is_nowhere_that_the_sandbox_or_the_record_shows(host, internet):
    def tell(request):
        key = request.headers["x-api-key"]
        return 401, {"X-Seen": key}, f"bad key {key}".encode()

    site = internet.web("api.test", tell)
    script = f"{CURL} -i $API_URL; env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; true"
    flags = brokered(host, more='[environment]\npass = ["API_KEY"]')
    result = host.run(script, *flags, check=True)
    assert site.requests[0].headers["x-api-key"] == KEY
    assert f"X-Seen: {MASK}" in result.stdout and f"bad key {MASK}" in result.stdout
    assert "sandbox-stand-in-key" in result.stdout
    shown = [result, host.sandbox("explain", *flags), host.sandbox("log"), host.sandbox("report", "--json")]
    assert not [each.args for each in shown if KEY in each.stdout + each.stderr]
    assert not [path for path in host.root.rglob("*") if path.is_file() and KEY.encode() in path.read_bytes()]
    assert KEY in host.outside("sh", "-c", f"{CURL} https://api.test").stdout


def test_a_request_needs_the_stand_in_a_path_under_the_upstream_and_plain_framing(host, internet):
    site = internet.web("api.test")
    code = r"""
        for head in ("GET /v1x", "GET /v1/../x", "GET /v1/%2e%2E/x", "GET http://b.test/v1/", "TRACE /v1/"):
            print(status(f"{head} HTTP/1.1"))
        post = "POST /v1/ HTTP/1.1\r\n"
        length = "Content-Length: 5\r\n"
        for headers in (length + "Transfer-Encoding: chunked", length + "Content-Length: 6",
                        "Transfer-Encoding: gzip, chunked", "x-api-key: another", "X: " + "x" * 200_000):
            print(status(post + headers, "0\r\n\r\n"))
        print(status("nonsense"), status("GET /v1/fine HTTP/1.1"))
        for KEY in ("", "a-key-of-my-own", KEY[:-1]):
            print(status("GET /v1/ HTTP/1.1"))
    """
    statuses = raw(host, code, *brokered(host, "https://api.test/v1"))
    assert " ".join(statuses) == "403 403 403 403 405 400 400 400 401 431 400 200 401 401 401"
    assert [request.path for request in site.requests] == ["/v1/fine"]
    assert len(host.events(action="request", outcome="blocked")) == len(statuses) - 1


def test_events_stream_without_delay_and_a_key_cut_in_two_is_masked(host, internet):
    seen = threading.Event()

    def stream(client):
        if "/seen" in read_head(client):
            seen.set()
            return client.sendall(b"HTTP/1.1 204 Fine\r\n\r\n")
        client.sendall(
            b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: 1\n\n" + KEY[:9].encode()
        )
        if seen.wait(60):
            client.sendall(KEY[9:].encode() + b"\n\n")

    internet.tcp("api.test", 443, stream, internet.tls("api.test"))
    code = r"""
        import http.client
        reply = http.client.HTTPResponse(send("GET / HTTP/1.1"))
        reply.begin()
        print(reply.read(9).decode(), status("GET /seen HTTP/1.1"), reply.read(30).decode())
    """
    assert raw(host, code, *brokered(host)) == ["data:", "1", "204", MASK]


def test_a_websocket_passes_through(host, internet):
    heads = []

    def upgrade(client):
        heads.append(read_head(client).lower())
        client.sendall(
            b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n\x81\x02hm"
        )
        client.sendall(b"\x81\x21" + client.recv(9) + KEY.encode() + b".")

    internet.tcp("api.test", 443, upgrade, internet.tls("api.test"))
    code = r"""
        upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Extensions: permessage-deflate"
        client = send(f"GET / HTTP/1.1\r\n{upgrade}")
        print(until(client, b"\r\n\r\n").split()[1].decode(), until(client, b"hm")[2:].decode())
        client.sendall(b"ping")
        print(until(client, b".")[2:].decode())
    """
    assert raw(host, code, *brokered(host)) == ["101", "hm", f"ping{MASK}."]
    assert KEY in heads[0] and "upgrade: websocket" in heads[0] and "deflate" not in heads[0]


def test_a_redirect_is_not_followed_and_a_compressed_reply_is_refused(host, internet):
    def respond(request):
        if request.path == "/away":
            return 307, {"Location": "https://b.test/"}, b""
        return 200, {"Content-Encoding": "gzip"}, gzip.compress(KEY.encode())

    site, elsewhere = internet.web("api.test", respond), internet.web("b.test")
    code = r"print(status('GET /away HTTP/1.1'), status('GET / HTTP/1.1\r\nAccept-Encoding: gzip'))"
    assert raw(host, code, *brokered(host)) == ["307", "502"]
    assert site.requests[1].headers.get_all("Accept-Encoding") == ["identity"]
    assert elsewhere.connections == 0


@pytest.mark.parametrize("fault", ["unknown authority", "another name"])
def test_the_key_goes_only_over_verified_tls(host, internet, fault):
    heads = []
    tls = internet.tls("b.test" if fault == "another name" else "api.test")
    site = internet.tcp("api.test", 443, lambda client: heads.append(read_head(client)), tls)
    if fault == "unknown authority":
        host.env = {name: value for name, value in host.env.items() if name not in internet.env}
    assert "is not trusted" in host.run(f"{CURL} $API_URL", *brokered(host), check=True).stdout
    assert site.connections == 1 and not any(heads)


def test_a_plain_upstream_on_loopback_works_at_level_basic(host, internet):
    internet.name("localhost", "127.0.0.1")
    site = internet.web("localhost", ports=[11434])
    flags = brokered(host, "http://localhost:11434")
    host.run(f"{CURL} $API_URL/x && ! curl -s localhost:11434", *at("basic", *flags), check=True)
    assert [request.headers["x-api-key"] for request in site.requests] == [KEY]


def test_net_none_or_a_deny_rule_turns_the_broker_off(host, internet):
    site = internet.web("api.test")
    assert host.run('echo "[$API_KEY$API_URL]"', *brokered(host), "--net", "none").stdout == "[]\n"
    denied = brokered(host, more='[network]\ndeny = ["api.test"]')
    assert "deny: api.test" in host.run(f"{CURL} $API_URL", *denied).stdout
    assert (site.connections, internet.queries) == (0, [])


def plan(host, upstream="https://api.test", header="x-api-key", key=KEY):
    environ = host.env | {"API_KEY": key}
    policy = Policy(
        credentials=(
            CredentialSettings("API_KEY", upstream, header),
            CredentialSettings("UNSET", upstream, header),
        )
    )
    return plan_network(policy, environ, Folders.of(environ))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"upstream": "http://api.test"}, "unencrypted"),
        ({"upstream": "api.test"}, "not a URL"),
        ({"upstream": "https://me:x@api.test"}, "only a host"),
        ({"upstream": "https://api.test/?a"}, "only a host"),
        ({"header": "Host"}, "can carry a key"),
        ({"key": f"{KEY}\r\nX: y"}, "line break"),
    ],
)
def test_a_credential_that_cannot_be_brokered_safely_is_refused(host, setting, message):
    with pytest.raises(SandboxError, match=message) as error:
        plan(host, **setting)
    assert KEY not in str(error.value)


def test_the_stand_in_is_the_same_in_every_session_and_owes_nothing_to_the_key(host):
    first, second = plan(host), plan(host, key="another-made-up-key\r\n")
    assert (first.environment, first.base_urls) == (second.environment, second.base_urls)
    assert list(first.base_urls) == ["API_KEY"] and second.secrets == ("another-made-up-key",)
    assert KEY not in repr(first)


def test_a_published_port_cannot_be_the_upstream(host):
    result = host.run("true", *brokered(host, "http://localhost:3000"), "--publish", 3000, refused=True)
    assert result.returncode == 125 and "hand the key" in result.stderr


def test_a_slow_reader_gets_a_large_reply_whole_and_a_cut_one_is_seen_to_be_cut(host, internet):
    def reply(client):
        cut = "/cut" in read_head(client)
        client.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 9000000\r\n\r\n")
        client.sendall(bytes(9_000_000 - cut))

    internet.tcp("api.test", 443, reply, internet.tls("api.test"))
    script = f"{CURL} --limit-rate 30M $API_URL | wc -c; {CURL} -o /dev/null $API_URL/cut; echo $?"
    assert host.run(script, *brokered(host)).stdout.split() == ["9000000", "18"]  # 18: a partial file


def test_a_declared_credential_may_be_set_by_a_flag(host, internet):
    site = internet.web("api.test")
    flags = brokered(host)
    del host.env["API_KEY"]
    result = host.run(f"echo $API_KEY; {CURL} $API_URL/", *flags, "--env", f"API_KEY={KEY}", check=True)
    assert KEY not in result.stdout and site.requests[0].headers["x-api-key"] == KEY


def test_a_reply_cannot_be_asked_for_in_parts_that_the_mask_would_miss(host, internet):
    site = internet.web("api.test")
    host.run(f"{CURL} --range 0-9 --compressed $API_URL", *brokered(host), check=True)
    host.outside("sh", "-c", f"{CURL} --range 0-9 https://api.test", check=True)
    assert [request.headers["Range"] for request in site.requests] == [None, "bytes=0-9"]
    assert site.requests[0].headers["Accept-Encoding"] == "identity"
