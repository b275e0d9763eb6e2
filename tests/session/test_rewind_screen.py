"""The rewind screen's keys and pages, against a made-up session."""

import itertools
import random
import re
from unicodedata import east_asian_width

import pytest

from sandbox.core.errors import SandboxError
from sandbox.terminal import drawing
from sandbox.terminal.keys import KeyReader, control_key_pattern, is_alone
from sandbox.terminal.rewinding.dialogue import RewindDialogue
from sandbox.terminal.rewinding.source import ListedCheckpoint, RewindOrder, RewindOutcome, RewindPreview

pytestmark = pytest.mark.pure

HOSTILE = "a\x1b[2J\x1b]0;t\x07\r\x9b\u202e\udcff 漢字" * 20
KEY = control_key_pattern("ctrl-^")


class MadeUpSession:
    """Every tenth checkpoint is a prompt."""

    def __init__(self, count=30, text="text"):
        self.count, self.text = count, text
        self.summarised, self.rewinds = [], []

    def checkpoints(self):
        kinds = ("start" if n == 0 else "prompt" if n % 10 == 1 else "command" for n in range(self.count))
        return [ListedCheckpoint(n, 0.0, kind, f"{self.text} {n}") for n, kind in enumerate(kinds)]

    def summary(self, start, end):
        self.summarised.append((start, end))
        return self.text

    def diff(self, start, end):
        return (f"+{self.text} {start} {end} line {number}" for number in itertools.count())

    def preview(self, order):
        if order.to is None:
            raise SandboxError("nothing to redo")
        return RewindPreview([self.text] * 40, 2 if order.to or order.force else 0, not order.force)

    def rewind(self, order):
        self.rewinds.append(order)
        return RewindOutcome([self.text], True)


def opened(session, *keys):
    dialogue = RewindDialogue(lambda: session, lambda work: None)
    dialogue.start()
    for key in keys:
        dialogue.rows(24, 80)
        dialogue.press(key)
    return dialogue


def text_of(dialogue):
    return "\n".join(row.text for row in dialogue.rows(24, 80))


def opens(*reads):
    reader = KeyReader()
    return any(is_alone(KEY, reader.feed(data, 1.0)) for data in reads)


def test_the_key_is_known_under_every_keyboard_protocol():
    kitty = [b"\x1b[54;5u", b"\x1b[54;6u", b"\x1b[54:94;134:1u", b"\x1b[94;5u", b"\x1b[51:94;6u"]
    assert all(map(opens, [b"\x1e", b"\x1b[27;6;94~", b"\x1b[27;5;54~", *kitty]))
    assert opens(b"\x1b[57442;5u\x1b[54;5u\x1b[54;5:3u") and opens(b"\x1b", b"\x1e")
    released, with_alt, undo = b"\x1b[54;5:3u", b"\x1b[54;7u", b"\x1b[45;5u"
    assert not any(map(opens, [b"^", b"6", b"\x1b[54u", b"\x1b[54;2u", released, with_alt, undo, b"\x1f"]))


@pytest.mark.parametrize(
    "sent",
    [
        b"\x1b[200~\x1e\x1b[201~",
        b"\x1b[200~a\x1b[54;5ub\x1b[201~",
        b"\x1b]l\x1e\x1b\\",
        b"\x1bP1$r\x1b[54;5u\x1b\\",
        b"\x1b[M \x1e\x1e",
    ],
)
def test_no_paste_or_report_opens_it_however_it_is_cut(sent):
    for first, second in itertools.combinations(range(2, len(sent) + 1), 2):
        reads = sent[:first], sent[first:second], sent[second:]
        assert not opens(*reads), reads
        assert opens(*reads, b"\x1e"), reads
    assert not opens(b"pasted\x1ewith no brackets")


def test_a_sequence_that_never_ends_does_not_take_the_keyboard():
    reader = KeyReader()
    assert reader.feed(b"\x1b]", 1.0) == []
    assert is_alone(KEY, reader.feed(b"\x1e", 2.0))


def test_only_the_rows_in_view_are_summarised_and_a_prompt_spans_its_turn():
    session = MadeUpSession(2000)
    dialogue = opened(session)
    assert "> 1999" in text_of(dialogue) and len(session.summarised) == 22
    assert {(1981, 1991), (1982, 1983), (1991, None), (1999, None)} <= set(session.summarised)
    assert re.search(r"> +0 .*\(start\)", text_of(opened(session, "home")))
    assert "+text 1981 1991 line 0" in text_of(opened(session, "tab", "up", "enter"))
    assert "+text 1981 None line 0" in text_of(opened(session, "tab", "up", "enter", "tab"))
    assert "The rest is left out" in text_of(opened(session, "enter", "end"))


def test_only_an_armed_yes_rewinds_and_force_asks_again():
    session = MadeUpSession()
    dialogue = opened(session, "up", "r", "y", "enter")
    assert session.rewinds == [] and "[y]" not in text_of(dialogue)
    dialogue.armed = True
    dialogue.press("f")
    dialogue.press("y")
    assert session.rewinds == []
    dialogue.armed = True
    dialogue.press("y")
    assert session.rewinds == [RewindOrder(28, force=True)] and "rewound to 28" in text_of(dialogue)

    refused = opened(session, "home", "r")
    refused.armed = True
    refused.press("y")
    assert len(session.rewinds) == 1 and "[f]" in text_of(refused)


@pytest.mark.parametrize("seed", range(4))
def test_any_keys_at_any_size_draw_only_text_that_fits(seed):
    chance = random.Random(seed)
    keys = ["up", "down", "page up", "page down", "home", "end", "left", "right", "tab", "enter", "escape"]
    session = MadeUpSession(chance.choice([1, 2, 50]), HOSTILE)
    session.diff = lambda start, end: [HOSTILE, "\t" + HOSTILE] * 20
    dialogue = opened(session)
    for _ in range(150):
        dialogue.armed = chance.random() < 0.5
        try:
            dialogue.press(chance.choice([*keys, *"rufyn"]))
        except SandboxError as error:
            dialogue.fail(f"{error}: {HOSTILE}")
        dialogue = opened(session) if dialogue.is_over else dialogue
        height, width = chance.choice([1, 2, 3, 5, 24]), chance.choice([1, 2, 9, 40, 120])
        drawn = drawing.frame(dialogue.rows(height, width), width, colour=True).decode()
        _, *rows = re.split(r"\x1b\[\d+H\x1b\[[\d;]+m", drawn.removesuffix("\x1b[0m"))
        assert len(rows) == height and all(map(str.isprintable, rows))
        assert {sum(1 + (east_asian_width(each) == "W") for each in row) for row in rows} == {width}
