"""Our parsers against independent writers (dnspython, OpenSSL), and against noise."""

import contextlib
import itertools
import ssl

import dns.message
import dns.name
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox.core.gateway import names
from sandbox.core.gateway.broker.masking import Masker
from sandbox.core.gateway.dns import packets as our_dns
from sandbox.core.gateway.relay.inspection import MAX_HEAD, Inspector, Malformed
from sandbox.core.policy.hosts import canonical_name

pytestmark = pytest.mark.pure

NAMES = st.from_regex(r"[a-z]{1,20}(\.[a-z]{1,20}){1,4}", fullmatch=True)
CUTS = st.lists(st.integers(0, 600), max_size=8)


def pieces(data, cuts):
    edges = [0, *sorted(cuts), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(edges) if data[start:end]]


def damaged(data, changes):
    data = bytearray(data)
    for place, value in changes:
        data[place % len(data)] = value
    return bytes(data)


CHANGES = st.lists(st.tuples(st.integers(0, 600), st.integers(0, 255)), min_size=1, max_size=4)


@given(NAMES, st.booleans())
def test_dnspython_reads_our_answer_to_its_query(name, extended):
    query = dns.message.make_query(name, "A", use_edns=extended)
    parsed = our_dns.parse_query(query.to_wire())
    reply = dns.message.from_wire(our_dns.answer(parsed, our_dns.NO_ERROR, bytes([198, 18, 0, 9])))
    assert parsed.name == name and query.is_response(reply)
    assert reply.answer[0][0].address == "198.18.0.9"


@given(
    st.lists(
        st.binary(min_size=1, max_size=8) | st.sampled_from([b"a.b", b"A", b"b."]), min_size=1, max_size=4
    )
)
def test_an_accepted_name_has_exactly_the_labels_that_were_sent(labels):
    packet = dns.message.make_query(dns.name.Name([*labels, b""]), "A").to_wire()
    with contextlib.suppress(ValueError):
        name = canonical_name(our_dns.parse_query(packet).name)
        assert name.encode().split(b".") == [label.lower() for label in labels]


@given(CHANGES, st.integers(0, 40))
def test_a_damaged_query_is_refused_or_answered_in_form(changes, length):
    packet = damaged(dns.message.make_query("a.example.com", "A", id=1).to_wire(), changes)[:length]
    try:
        query = our_dns.parse_query(packet)
    except ValueError:
        return
    assert dns.message.from_wire(our_dns.answer(query, our_dns.NO_SUCH_NAME)).id == query.identifier


def test_the_table_of_names_is_bounded_and_forgets_the_oldest(monkeypatch):
    monkeypatch.setattr(names, "MAX_NAMES", 2)
    table = names.Names()
    first, second = table.address_of("a"), table.address_of("b")
    assert table.host_at(first) == "a"
    third = table.address_of("c")
    assert [table.host_at(each) for each in (first, second, third)] == ["a", second, "c"]


def client_hello(name):
    outgoing = ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    return outgoing.read()


def inspect(chunks):
    claims = []
    inspector = Inspector(claims.append)
    return [inspector.feed(chunk) for chunk in chunks], claims


@given(NAMES | st.none(), CUTS, CUTS)
def test_the_server_name_is_found_however_the_hello_is_cut(name, record_cuts, cuts):
    message = client_hello(name)[5:]
    stream = b"".join(b"\x16\x03\x01" + len(part).to_bytes(2) + part for part in pieces(message, record_cuts))
    released, claims = inspect(pieces(stream, cuts))
    assert claims == ([name] if name else [])
    assert released[-1] == stream


@given(CHANGES)
def test_a_damaged_hello_is_refused_held_or_passed_unchanged(changes):
    hello = damaged(client_hello("a.test"), changes)
    with contextlib.suppress(Malformed):
        assert inspect([hello])[0] in ([b""], [hello])


REQUESTS = {
    b"GET / HTTP/1.1\r\nHost: a.test:8080\r\n\r\n": ["a.test"],
    b"\r\nget /x HTTP/1.1\nhOsT:b.test\n\n": ["b.test"],
    b"POST / HTTP/1.1\r\nHost: c.test\r\nContent-Length: 27\r\n\r\nGET / HTTP/1.1\r\nHost: x\r\n\r\n": [
        "c.test"
    ],
    b"PUT / HTTP/1.1\r\nHost: [::2]\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n": ["::2"],
    b"GET http://e.test/ HTTP/1.1\r\nHost: d.test\r\n\r\n": ["d.test", "e.test"],
    b"CONNECT g.test:443 HTTP/1.1\r\nHost: f.test\r\n\r\n": ["f.test", "g.test"],
    b"GET / HTTP/1.1\r\nHost: a.test:x@b.test\r\n\r\n": ["a.test:x@b.test"],
}


@given(st.lists(st.sampled_from(list(REQUESTS)), min_size=1, max_size=5), CUTS)
def test_every_request_on_a_connection_is_checked_and_passed_unchanged(requests, cuts):
    stream = b"".join(requests)
    released, claims = inspect(pieces(stream, cuts))
    assert b"".join(released) == stream
    assert claims == [claim for request in requests for claim in REQUESTS[request]]


@given(CUTS)
def test_no_whole_line_of_a_refused_request_gets_through(cuts):
    def refuse(name):
        raise KeyError(name)

    inspector, released = Inspector(refuse), b""
    with pytest.raises(KeyError):
        for piece in pieces(b"GET /secret HTTP/1.1\r\nHost: b.test\r\n\r\n", cuts):
            released += inspector.feed(piece)
    assert b"\n" not in released


@given(st.sampled_from(list(REQUESTS)), CHANGES, CUTS)
def test_damaged_http_is_refused_or_passed_in_order(request, changes, cuts):
    stream = damaged(request, changes)
    with contextlib.suppress(Malformed):
        assert stream.startswith(b"".join(inspect(pieces(stream, cuts))[0]))


@pytest.mark.parametrize(
    "opening",
    [
        b"ping",
        b"SSH-2.0-x y\r\n",
        b"EHLO a.test\r\n",
        b"GET key\r\n",
        b"\0\0\0\x08",
        b"PRI * HTTP/2.0\r\n\r\n",
    ],
)
def test_other_protocols_are_never_held_up(opening):
    assert inspect([opening]) == ([opening], [])


@pytest.mark.parametrize(
    "opening",
    [
        b"GET / HTTP/1.1\r\nHost: a.test\r\nHost: b.test\r\n\r\n",
        b"GET  / HTTP/1.1\r\nHost: b.test\r\n\r\n",
        b"PUT / HTTP/1.1\r\nHost: a.test\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        b"GET / HTTP/1.1\r\nX: " + b"x" * MAX_HEAD,
        b"GET /" + b"x" * MAX_HEAD,
        b"\x16\x03\x01\x00\x04\x01\xff\xff\xff",
        b"\x16\x03\x01\x00\x00",
        b"\x16\x03\x01\x00\x05\x01\x00\x00\x01\x00",
    ],
    ids=lambda opening: repr(opening[:30]),
)
def test_malformed_or_oversized_openings_are_refused(opening):
    with pytest.raises(Malformed):
        inspect([opening])


KEY = b"sk-sk-0123"


@given(
    st.lists(st.sampled_from([KEY, b"sk-", b"s", b"0123", b"\n"])),
    st.lists(st.integers(0, 60)),
    st.integers(0, 2),
)
def test_the_key_is_masked_however_the_stream_is_cut(parts, cuts, harmless):
    stream, masker = b"".join(parts), Masker([KEY], harmless)
    output = b"".join(map(masker.feed, pieces(stream, cuts))) + masker.flush()
    expected = stream.replace(KEY, b"*" * len(KEY))
    assert len(output) == len(stream)
    assert KEY not in output
    assert harmless or output == expected


def test_an_event_is_never_delayed_by_the_mask():
    assert Masker([KEY]).feed(b"data: sk-\n\n") == b"data: sk-\n\n"
    assert Masker([KEY], harmless=2).feed(b"yes") == b"yes"
