"""The parts that do no I/O: terminal state, the prompt's text and keys, and the option parser."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox.cli.run_options import parse
from sandbox.core.ipc.requests import Request
from sandbox.core.policy.options import Options
from sandbox.terminal import prompt
from sandbox.terminal.keys import control_key_pattern
from sandbox.terminal.screen import KEPT_OUTPUT, PLAIN_TEXT, Screen

pytestmark = [pytest.mark.pure, pytest.mark.quick]

QUERIES = [
    b"\x1b[c",
    b"\x1b[6n",
    b"\x1b[?u",
    b"\x1b]11;?\x07",
    b"\x1b]52;c;?\x1b\\",
    b"\x1bP+q544e\x1b\\",
    b"\x05",
]
MODES = [b"\x1b[?1049h", b"\x1b[?1049l", b"\x1b[?1000;2004h", b"\x1b[?25l", b"\x1b[>1u", b"\x1b[<u", b"\x1b="]
PIECES = st.lists(st.sampled_from([*QUERIES, *MODES, b"text\r\n", "é€".encode(), b"\x1b[31m", b"\x1b[2;9r"]))


def fed(*chunks):
    screen = Screen()
    for chunk in chunks:
        screen.feed(chunk)
    return screen


@given(PIECES, st.integers(1, 9))
def test_how_the_output_is_split_makes_no_difference(pieces, size):
    data = b"".join(pieces)
    whole, split = fed(data), fed(*(data[at : at + size] for at in range(0, len(data), size)))
    assert (split.replay(), split.unfinished) == (whole.replay(), b"")


@given(PIECES)
def test_leaving_undoes_every_mode_and_a_replay_sets_them_again(pieces):
    screen = fed(*pieces)
    assert fed(*pieces, screen.leave()).resume() == b""
    assert fed(screen.replay()).leave().removesuffix(PLAIN_TEXT) == screen.leave().removesuffix(PLAIN_TEXT)


@given(PIECES)
def test_a_replay_asks_the_terminal_nothing(pieces):
    replay = fed(*pieces).replay()
    assert not any(query in replay for query in QUERIES)


def test_only_recent_output_is_kept_and_plain_text_needs_no_undoing():
    screen = fed(*(b"line %d\r\n" % n for n in range(40000)))
    assert len(screen.replay()) <= KEPT_OUTPUT
    assert screen.replay().startswith(b"line ") and screen.replay().endswith(b"line 39999\r\n")
    assert screen.leave() == b""


@given(st.text(), st.integers(1, 500))
def test_text_from_the_sandbox_stays_text_in_the_prompt(text, times):
    request = Request(1, "command", "start " + (text + "\x1b[2J\n") * times, text, text, text, text, 2, 1)
    shown = prompt.question(request, 24, 80)
    assert b"start " in shown and b"\x1b[2J" not in shown
    assert sum(len(line) // 80 + 1 for line in shown.decode().split("\n")) <= 24


@pytest.mark.parametrize(
    "keys", [*QUERIES, b"yes", b"\x1by", b"\x1b]11;rgb:a/a/a\x07", b"\r", b"\x1b[200~y\x1b[201~"]
)
def test_only_a_key_on_its_own_is_an_answer(keys):
    assert prompt.answer_for(keys) is None
    assert [prompt.answer_for(key)[0] for key in (b"y", b"S", b"a\r", b"\x03")] == [
        "once",
        "session",
        "always",
        "no",
    ]


def test_the_detach_key_is_known_under_every_keyboard_protocol():
    key = control_key_pattern("ctrl-]")
    assert all(map(key.fullmatch, [b"\x1d", b"\x1b[93;5u", b"\x1b[93;133:1u", b"\x1b[27;5;93~"]))
    assert not any(map(key.search, [b"]", b"\x1b[93u", b"\x1b[93;5:3u"]))


def test_options_end_at_the_first_word_that_is_not_one():
    words = ["-qd", "-pstrict", "-p", "b", "--env=A=1", "--publish", "80", "claude", "-p", "hi", "--help"]
    options = Options(profile=("strict", "b"), env=("A=1",), publish=(80,), detach=True, quiet=True)
    assert parse(words) == (options, ["claude", "-p", "hi", "--help"])
    assert parse(["--", "-q"]) == (Options(), ["-q"])
    assert parse(["-q", "--help"]) is None
