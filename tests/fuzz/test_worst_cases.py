"""Inputs that once took quadratic time or too much memory, or were misread.

None is timed. Each either counts, or is so large that quadratic work would not end within the test's limit.
"""

import os
import re
import tracemalloc

import h11
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzz.targets.commands import RULES
from sandbox.core.gateway.http import new_connection
from sandbox.core.gateway.relay import inspection
from sandbox.core.gateway.relay.inspection import MAX_HEAD, Inspector, Malformed
from sandbox.core.git import config, index
from sandbox.core.git.errors import GitFormatError
from sandbox.core.guards.command_guard import CommandGuard
from sandbox.core.policy.hosts import split_port
from sandbox.core.policy.invocation import read_command
from sandbox.terminal import screen

HUGE = 8 << 20


class Counting:
    """A regular expression that adds up the bytes that it is given."""

    def __init__(self, pattern):
        self.pattern, self.bytes = pattern, 0

    def match(self, data):
        self.bytes += len(data)
        return self.pattern.match(data)


def test_a_request_line_that_comes_byte_by_byte_is_not_read_again_for_each(monkeypatch):
    monkeypatch.setattr(inspection, "_REQUEST_LINE", counting := Counting(inspection._REQUEST_LINE))
    request = b"\r\n" * 1000 + b"GET /" + b"a" * 5000 + b" HTTP/1.1\r\nHost: a.test\r\n\r\n"
    inspector = Inspector((claimed := []).append)
    assert b"".join(inspector.feed(bytes([byte])) for byte in request) == request
    assert claimed == ["a.test"] and counting.bytes < 3 * len(request)


def test_a_request_line_full_of_versions():
    with pytest.raises(Malformed):
        Inspector(print).feed(b"GET /" + b" HTTP/" * (HUGE // 6))


def test_no_number_of_empty_lines_hides_a_request():
    inspector = Inspector((claimed := []).append)
    for piece in [b"\r\n" * MAX_HEAD, b"\n" * MAX_HEAD, b"GET / HTTP/1.1\r\nHost: other.test\r\n\r\n"]:
        assert inspector.feed(piece) == piece
    assert claimed == ["other.test"]


@pytest.mark.parametrize("start", [b"GET http://other.test/", b"get /", b"GET\t/", b"GET  /"])
def test_no_overlong_request_line_passes_as_another_protocol(start):
    with pytest.raises(Malformed):
        Inspector(print).feed(start + b"a" * MAX_HEAD)


def test_a_host_of_colons():
    text = "[" + ":" * HUGE
    assert split_port(text) == (text, None)


@pytest.mark.parametrize(
    "rest",
    [
        b"A:%s\0\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n1;%s\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n0\r\nA:%s\0\r\n\r\n",
    ],
    ids=["header", "chunk", "trailer"],
)
def test_a_line_of_blanks(rest):
    connection = new_connection(h11.SERVER, MAX_HEAD)
    connection.receive_data(b"PUT / HTTP/1.1\r\nHost: a\r\n" + rest % (b" " * HUGE))
    with pytest.raises(h11.RemoteProtocolError, match="illegal"):
        for _ in range(2):
            connection.next_event()


@given(
    st.lists(st.sampled_from([b"a", b"1", b":", b";", b" ", b"\t", b"\r", b"\n", b"\0", b"\r\n"]), max_size=8)
)
def test_the_faster_patterns_accept_what_those_of_h11_do(parts):
    for start, ours, theirs in [
        (b"a:", h11._readers.header_field_re, h11._abnf.header_field),
        (b"1", h11._readers.chunk_header_re, h11._abnf.chunk_header),
    ]:
        for line in (start + b"".join(parts), start + b"".join(parts) + b"\r\n"):
            found, expected = ours.fullmatch(line), re.fullmatch(theirs.encode(), line)
            assert (found and found.groupdict()) == (expected and expected.groupdict())


def decision(argv, config=b""):
    read = {"/project/.git/config": config}.get
    return CommandGuard(RULES).judge("/bin/git", "", argv, "/project", False, dict, read).verdict.decision


def test_as_many_folder_options_as_an_exec_takes():
    down, up = ["-C", "a" * 200] * 5000, ["-C", ".."] * 5000
    calls = []
    with pytest.MonkeyPatch.context() as patched:
        normpath = os.path.normpath
        patched.setattr(os.path, "normpath", lambda path: calls.append(len(path)) or normpath(path))
        assert decision(["git", *down, *up, "a"], b"[alias]\na = push -f\n") == "deny"
    assert sum(calls) < 5 * sum(map(len, down))


def peak_memory(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def test_an_alias_for_itself_does_not_multiply_the_arguments():
    argv, config = ["git", "a", *["x"] * 20_000], b"[alias]\na = a\n"
    decision(["git", "a"], config)
    assert peak_memory(lambda: decision(argv, config))[1] < 2 * peak_memory(lambda: decision(argv))[1]


def test_an_alias_too_long_to_read_is_judged_when_git_runs_it(host):
    host.repository({"a": "a\n"})
    host.git("config", "alias.long", "tag" + " " * 100_000 + "made")
    result = host.run("git long", "--deny", "git tag")
    assert result.returncode != 0 and host.git("tag") == ""
    host.run("git long", check=True)
    assert host.git("tag") == "made\n"


def test_a_repeated_flag_is_kept_once():
    (reading,) = read_command("git", ["-" + "p" * 1000, "-p", "-C", "a", "-C", "a", "status"])
    assert [value for _, value in reading.leading] == ["", "a", "a"]


def test_long_names_of_programs_are_not_remembered():
    read_command("python", ["a"])
    kept, _ = peak_memory(
        lambda: any(not read_command("python", ["a" * 100_000 + str(n)]) for n in range(50))
    )
    assert kept < 100_000


def test_a_full_screen_is_not_searched_again_for_each_sequence(monkeypatch):
    full, calls = screen.Screen(), []
    full.feed(b"a" * 2 * screen.KEPT_OUTPUT)
    search = screen.re.search
    monkeypatch.setattr(screen.re, "search", lambda *arguments: calls.append(1) or search(*arguments))
    full.feed(b"\x1b=" * 1000)
    assert len(calls) < 10 and len(full.replay()) <= screen.KEPT_OUTPUT


def test_a_small_index_cannot_list_far_more_than_it_holds():
    def entry(suffix):
        return bytes(60) + b"\x0f\xff\0" + suffix + b"\0"

    data = b"DIRC\0\0\0\4" + (5001).to_bytes(4) + entry(b"a" * 50_000) + entry(b"b") * 5000
    listed = 0
    with pytest.raises(GitFormatError, match="too many paths"):
        for path, _ in index.entries(data):
            listed += len(path)
    assert 0 < listed < 20 * len(data)


def test_a_character_that_quotes_or_escapes_cut_in_two_is_read_as_git_reads_it():
    assert config.parse(b'[a "\xc3\\\xa9"]\nb = \xc3"\xa9"\n') == [("a.é.b", "é")]
