"""What is read before a login, key or browser is used: pushes, addresses, commits, GraphQL, links."""

import json
import os
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from fuzz.target import FuzzTarget, pieces
from sandbox.core.gateway.broker import graphql
from sandbox.core.gateway.broker.exchange import LONGEST_READ_BODY
from sandbox.core.gateway.broker.git.https import git_request
from sandbox.core.gateway.broker.git.ssh import ssh_call
from sandbox.core.gateway.broker.rewriting import has_dot_segment, json_object, without_fields
from sandbox.core.gateway.relay.inspection import MAX_HEAD
from sandbox.core.gateway.urls import parse_url
from sandbox.core.git import pushes
from sandbox.core.git.addresses import parse_remote
from sandbox.core.git.errors import GitFormatError
from sandbox.core.git.pushes import FLUSH, Push, PushReader, ReportReader, packet
from sandbox.core.git.signable import LONGEST_SIGNABLE, signable
from sandbox.core.policy.request_rules import parse_request_rule, permits
from sandbox.core.supervisor.desktop.links import parse_link

SCOPE = graphql.GraphqlScope(
    [parse_request_rule("query repository"), parse_request_rule("mutation addComment")], ["o/r"], {"OURS"}, ()
)
_OLD, _NEW, _NONE = b"a" * 40, b"b" * 40, b"0" * 40


def read_push(stream: Iterable[bytes]) -> Push | None:
    reader = PushReader()
    try:
        return next(filter(None, map(reader.feed, stream)), None)
    except GitFormatError:
        return None


def check_push(data: bytes) -> None:
    """However it is cut, the refs are those that a plain reading of its packets finds. So is our refusal."""
    push = read_push([data])
    assert read_push(pieces(data)) == push
    if not push:
        return
    refs, position = [], 0
    while size := int(data[position : position + 4], 16):
        line, position = data[position + 4 : position + size], position + size
        refs += line.partition(b"\0")[0].split()[2:]
    assert refs == [each.ref.encode(errors="surrogateescape") for each in push.updates]
    if refusal := pushes.refusal(push, ["no"] * len(refs), "why"):
        (report := ReportReader(push)).feed(refusal)
        assert report.results == {each.ref: "no" for each in push.updates}


def push_seeds() -> list[bytes]:
    first = b"%s %s refs/heads/main\0 report-status side-band-64k" % (_OLD, _NEW)
    deletion = packet(b"%s %s refs/tags/v1\n" % (_OLD, _NONE))
    return [
        packet(first) + deletion + FLUSH + b"PACK",
        packet(b"shallow " + _OLD) + packet(first + b" push-options") + FLUSH + packet(b"merge") + FLUSH,
        packet(b"%s %s refs/heads/\xc3\xa9\0report-status" % (b"0" * 64, b"c" * 64)) + FLUSH,
    ]


def check_push_report(data: bytes) -> None:
    """It speaks only of the refs that were sent, however it is cut."""
    for push in filter(None, (read_push([seed]) for seed in push_seeds()[::2])):
        for stream in ([data], pieces(data)):
            report = ReportReader(push)
            for piece in stream:
                report.feed(piece)
            assert report.results.keys() <= {each.ref for each in push.updates}


def push_report_seeds() -> list[bytes]:
    lines = b"".join(map(packet, (b"unpack ok\n", b"ok refs/heads/main\n", b"ng refs/tags/v1 hook\n")))
    return [lines + FLUSH, packet(b"\2hello\n") + packet(b"\1" + lines + FLUSH) + FLUSH]


def check_remote_address(data: bytes) -> None:
    """What is shown is what is dialled, and no part of it is an option or a second word to ssh."""
    destination, _, command = (text := os.fsdecode(data)).partition(" ")
    over_ssh = ssh_call(destination, "", command)
    over_https = git_request(parse_url("https://git.test"), destination, command)
    for address in filter(
        None, (parse_remote(text), *(each and each.address for each in (over_ssh, over_https)))
    ):
        assert parse_remote(str(address)) == address and str(address).isprintable()
        assert not any(part.startswith("-") for part in (address.user, address.host, address.path))
        assert shlex.quote(login := address.user + address.host) == login
        if address.scheme == "ssh":
            assert shlex.split(f"'{address.path}'") == [address.path]
        else:
            assert not has_dot_segment(address.path)


def address_seeds() -> list[bytes]:
    return [
        b"https://me:token@git.test:8443/team/a%20b.git/",
        b"ssh://git@[::1]:22/~me/app.git",
        b"git@forge:team/app.git",
        b"git@forge git-upload-pack '/team/app.git'",
        b"forge git-lfs-authenticate team/app.git upload",
        b"GET /team/app.git/info/refs?service=git-receive-pack",
        b"POST /team/app.git/info/lfs/objects/batch",
    ]


def check_signable(data: bytes) -> None:
    if found := signable(data):
        assert data.startswith(b"tree " if found[0] == "commit" else b"object ") and "\n" not in found[1]


def signable_seeds() -> list[bytes]:
    person = b"A <a@example.com> 1 +0000\n"
    return [
        b"tree %s\nparent %s\nauthor %scommitter %smergetag a\n b\n\nsubject\n"
        % (_OLD, _NEW, person, person),
        b"object %s\ntype commit\ntag v1\ntagger %s\nsubject\n" % (_OLD, person),
    ]


def check_graphql(data: bytes) -> None:
    """The data is tried as a request, and as a request's query. What passes names our repository or id."""
    for body in (data, json.dumps({"query": os.fsdecode(data)}).encode()):
        call = graphql.judge(body, SCOPE)
        if not call.objection:
            assert re.match(r"query repository\{|mutation addComment\{", call.summary)
            assert all(isinstance(each, str) for each in call.ids_in(data))


def graphql_seeds() -> list[bytes]:
    comment = "mutation($i: In!) { a: addComment(input: $i) { issue { id } } }"
    return [
        b'query($n: String = "r") { repository(owner: "o", name: $n) { ...F } } fragment F on R { id }',
        json.dumps({"query": comment, "variables": {"i": {"subjectId": "OURS", "body": "x"}}}).encode(),
    ]


def check_secret_fields(data: bytes) -> None:
    if isinstance((json_object(data) or {}).get("token"), str) and b'"token"' in data:
        assert (json_object(without_fields(data, ["token"])) or {})["token"] == ""
    else:
        without_fields(data, ["token"])


def check_request_path(data: bytes) -> None:
    if permits(
        parse_request_rule("POST /repos/{repository}/issues/*/comments"), "POST", os.fsdecode(data), ["o/r"]
    ):
        assert (
            data.lower().startswith(b"/repos/o/r/") and data.count(b"/") == 6 and b"%2f" not in data.lower()
        )


def check_link(data: bytes) -> None:
    """A browser goes to the host that the question names."""
    with suppress(ValueError):
        link = parse_link(os.fsdecode(data))
        assert link.url.isprintable() and urlsplit(link.url).hostname in (link.host, f"{link.host}.")


TARGETS = {
    "link": FuzzTarget(
        check_link, lambda: [b"https://a.example/?redirect_uri=http%3A//localhost:1455/"], 1 << 15
    ),
    "push": FuzzTarget(check_push, push_seeds, pushes.LONGEST_HEAD, timeout=30),
    "push-report": FuzzTarget(check_push_report, push_report_seeds, 1 << 18),
    "remote-address": FuzzTarget(check_remote_address, address_seeds, MAX_HEAD),
    "signable": FuzzTarget(check_signable, signable_seeds, LONGEST_SIGNABLE),
    "graphql": FuzzTarget(check_graphql, graphql_seeds, LONGEST_READ_BODY, timeout=30),
    "secret-fields": FuzzTarget(check_secret_fields, lambda: [b'{"a": "\\"", "token" : "b\\"c"}'], 1 << 20),
    "request-path": FuzzTarget(check_request_path, lambda: [b"/repos/O/r/issues/%31/comments"], MAX_HEAD),
}
