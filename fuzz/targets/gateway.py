"""What the gateway reads from the sandbox's connections, and from the servers that it talks to."""

import base64
import struct
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import unquote

import dns.message
import dns.name
import h11

from fuzz.target import FuzzTarget, pieces
from sandbox.core.gateway.broker.masking import Masker
from sandbox.core.gateway.broker.rewriting import (
    Rejected,
    check_request,
    client_response,
    swap_stand_in,
    target_below,
    upstream_request,
)
from sandbox.core.gateway.dns import packets
from sandbox.core.gateway.http import new_connection
from sandbox.core.gateway.relay.client_hello import MAX_HELLO, ClientHello
from sandbox.core.gateway.relay.inspection import MAX_HEAD, Inspector, Malformed
from sandbox.core.gateway.urls import parse_url
from sandbox.core.policy.hosts import parse_host

KEY, STAND_IN = "made-up-key", "stand-in"
UPSTREAM = parse_url("https://api.test/v1")


def check_dns(data: bytes) -> None:
    """dnspython reads the same question, in the query and in our answer."""
    try:
        query = packets.parse_query(data)
    except ValueError:
        return
    name, length = dns.name.from_wire(data, 12)
    assert (query.type, 1) == struct.unpack_from("!HH", data, 12 + length)
    with suppress(ValueError):  # what is no host's name is refused
        parse_host(query.name)
        assert query.name == name.to_text(omit_final_dot=True)
    reply = dns.message.from_wire(packets.answer(query, packets.NO_ERROR, bytes([198, 18, 0, 1])))
    assert (reply.id, reply.question[0].name, reply.answer[0].name) == (query.identifier, name, name)


def dns_seeds() -> list[bytes]:
    names = ["example.test", "1.0.18.198.in-addr.arpa", r"a\.b.\200", ".", ".".join(["a" * 61] * 4)]
    return [
        dns.message.make_query(name, kind, use_edns=kind == "A", id=7).to_wire()
        for name in names
        for kind in ("A", "AAAA")
    ]


def check_client_hello(data: bytes) -> None:
    """The verdict depends neither on how the stream is cut, nor on how the message is spread over records."""
    verdict = _server_names([data])
    assert _server_names(pieces(data)) == verdict
    size = int.from_bytes(data[3:5])
    if data.startswith(b"\x16\x03") and len(data) == 5 + size > 5:
        records = (b"\x16\x03\x03" + len(part).to_bytes(2) + part for part in pieces(data[5:]))
        assert _server_names(records) == verdict


def _server_names(stream: Iterable[bytes]) -> list[bytes] | type[ValueError] | None:
    hello = ClientHello()
    try:
        return next((names for piece in stream if (names := hello.feed(piece)) is not None), None)
    except ValueError:
        return ValueError


def client_hello_seeds() -> list[bytes]:
    """Built here, because OpenSSL's own hold random bytes and the property tests are seeded."""

    def vector(length_size: int, content: bytes) -> bytes:
        return len(content).to_bytes(length_size) + content

    def hello(*names: bytes) -> bytes:
        server_name = b"\0\0" + vector(2, vector(2, b"".join(b"\0" + vector(2, name) for name in names)))
        extensions = vector(2, b"\0\x2b" + vector(2, b"\2\3\4") + server_name) if names else b""
        body = b"\3\3" + bytes(32) + vector(1, b"") + vector(2, b"\x13\1") + vector(1, b"\0") + extensions
        return b"\x16\3\1" + vector(2, b"\1" + vector(3, body))

    return [hello(), hello(b"example.test"), hello(b"a.test", b"b.test")]


def check_relay(data: bytes) -> None:
    """However the stream is cut, the same names are claimed, and what goes on is a prefix of what came."""
    whole = _inspect(data[start : start + (1 << 15)] for start in range(0, len(data), 1 << 15))
    cut = _inspect(pieces(data))
    for _, passed in (whole, cut):
        assert passed is None or (data.startswith(passed) and len(data) - len(passed) <= 8 * MAX_HEAD)
    if len(data) <= MAX_HEAD:  # a longer head is refused or not, by where the reads end
        assert whole[0] == cut[0] and (whole[1] is None) == (cut[1] is None)
        # The start of a request line goes on early if it comes by itself, but never the line's end.
        assert b"\n" not in (cut[1] or b"")[len(whole[1] or b"") :].lstrip(b"\r\n")


def _inspect(stream: Iterable[bytes]) -> tuple[list[str], bytes | None]:
    claimed: list[str] = []
    inspector = Inspector(claimed.append)
    try:
        return claimed, b"".join(map(inspector.feed, stream))
    except Malformed:
        return claimed, None


def request_seeds() -> list[bytes]:
    key = b"Authorization: Bearer " + STAND_IN.encode() + b"\r\n"
    return [
        b"GET /v1/a?b HTTP/1.1\r\nHost: a.test\r\n" + key + b"Range: bytes=0-1\r\n\r\n",
        b"GET /v1 HTTP/1.1\r\nHost: a\r\nAuthorization: Basic bWU6c3RhbmQtaW4=\r\n\r\n",
        b"POST /v1/%2e%2e/x HTTP/1.1\r\nHost: [::1]:80\r\n" + key + b"Content-Length: 2\r\n\r\nhi",
        b"PUT /v1 HTTP/1.1\r\nHost: a\r\n"
        + key
        + b"Transfer-Encoding: chunked\r\n\r\n1;x\r\na\r\n0\r\nA: b\r\n\r\n",
        b"GET /v1/ws HTTP/1.1\r\nHost: a\r\n" + key + b"Upgrade: websocket\r\nConnection: upgrade\r\n\r\n",
        b"\r\nGET http://b.test/ HTTP/1.0\r\nA: b\r\n c\r\n\r\nCONNECT c:443 HTTP/1.1\r\nHost: c\r\n\r\n",
    ]


def relay_seeds() -> list[bytes]:
    others = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"SSH-2.0-x y\r\n", b"EHLO a.test\r\n"]
    return [*request_seeds(), *client_hello_seeds(), *others]


def check_broker_request(data: bytes) -> None:
    """The key goes only to its upstream, in its header, and only in place of the stand-in."""
    client = new_connection(h11.SERVER, MAX_HEAD)
    client.receive_data(data)
    try:
        request = client.next_event()
    except h11.RemoteProtocolError:
        return
    if not isinstance(request, h11.Request):
        return
    given = dict(request.headers).get(b"authorization", b"")
    if not (login := swap_stand_in(given, STAND_IN, KEY)):
        return
    try:
        check_request(request)
        target = target_below(request, UPSTREAM, ())
        rewritten = upstream_request(request, UPSTREAM, target, [(b"authorization", login)], True, None)
    except Rejected:
        return
    assert STAND_IN.encode() in _words_of(given)
    # What counts is what the upstream reads.
    upstream = h11.Connection(h11.SERVER)
    upstream.receive_data(h11.Connection(h11.CLIENT).send(rewritten))
    received = upstream.next_event()
    assert isinstance(received, h11.Request) and not upstream.trailing_data[0]
    headers = dict(received.headers)
    assert (headers[b"host"], headers[b"accept-encoding"]) == (b"api.test", b"identity")
    assert KEY.encode() in _words_of(headers[b"authorization"]) and b"range" not in headers
    top, *names = unquote(received.target.decode().partition("?")[0].partition("#")[0]).split("/")[1:]
    assert top == "v1" and ".." not in names


def _words_of(login: bytes) -> list[bytes]:
    word = login.split()[-1]
    return base64.b64decode(word).split(b":") if login.lower().startswith(b"basic") else [word]


def check_broker_reply(data: bytes) -> None:
    """No head that reaches the sandbox holds the key."""
    upstream = new_connection(h11.CLIENT, MAX_HEAD)
    upgrade = [("Host", "a"), ("Upgrade", "websocket")]
    upstream.send(h11.Request(method="GET", target="/", headers=upgrade))
    upstream.receive_data(data)
    with suppress(h11.RemoteProtocolError, Rejected):
        while isinstance(response := upstream.next_event(), h11.Response | h11.InformationalResponse):
            sent = client_response(response, Masker.of([KEY]))
            texts = [sent.reason, *(text for header in sent.headers.raw_items() for text in header)]
            assert not any(KEY.encode() in text for text in texts)


def reply_seeds() -> list[bytes]:
    key = KEY.encode()
    return [
        b"HTTP/1.1 401 bad %s\r\nX-%s: Bearer %s\r\nContent-Length: 0\r\n\r\n" % (key, key, key),
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
        b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n",
        b"HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\n",
    ]


def check_masking(data: bytes) -> None:
    """The first line is the key. However the rest is cut, it comes out as if it were masked at once."""
    key, _, stream = data.partition(b"\n")
    key = key[:200].replace(b"*", b"-")  # asterisks in a key could be put together again by its own mask
    for harmless in (0, len(key) // 2):
        masker = Masker([key], harmless)
        output = b"".join([*map(masker.feed, pieces(stream)), masker.flush()])
        assert len(output) == len(stream) and (not key or key not in output)
        assert harmless or output == stream.replace(key, b"*" * len(key))


def masking_seeds() -> list[bytes]:
    return [b"made-up-key\na made-up-key, made-up-made-up-key made-up", b"abab\nabababab aab", b"\ntext"]


TARGETS = {
    "dns": FuzzTarget(check_dns, dns_seeds, 65535),
    "client-hello": FuzzTarget(check_client_hello, client_hello_seeds, 2 * MAX_HELLO),
    "relay": FuzzTarget(check_relay, relay_seeds, MAX_HEAD),
    "broker-request": FuzzTarget(check_broker_request, request_seeds, MAX_HEAD),
    "broker-reply": FuzzTarget(check_broker_reply, reply_seeds, MAX_HEAD),
    "masking": FuzzTarget(check_masking, masking_seeds, 1 << 18),
}
