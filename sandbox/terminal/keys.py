"""Tells what a person typed from what else a terminal sends: pastes, and answers to queries. No I/O.

A program can fill the clipboard, and can make the terminal repeat text of its choosing, such as a title.
Both arrive among the keys, in reads that may be cut anywhere.
"""

import re
from typing import Literal, NamedTuple

# After this long, an unfinished sequence was a key: Alt-] starts as a terminal's answer does.
PATIENCE_SECONDS = 0.5
ESCAPE = b"\x1b"

_PASTE_START, _PASTE_END = b"\x1b[200~", b"\x1b[201~"
_LONGEST_KEPT = 4096
_STROKE = re.compile(
    rb"(?P<sequence>\x1b(?:\[M...|\[(?!M)[0-?]*[ -/]*[@-~]|O[@-~]))"
    rb"|(?P<string>\x1b[]P_^X].*?(?:\x07|\x1b\\))"
    rb"|(?P<unfinished>\x1b(?:\[M.{0,2}|\[[0-?]*[ -/]*|O|[]P_^X].*)?\Z)"
    rb"|(?P<key>\x1b[ -~]|.)",
    re.DOTALL,
)
# The keys that give these two characters with Shift, on the layout that terminals take as their base.
_UNSHIFTED = {"^": "6", "_": "-"}


class Stroke(NamedTuple):
    kind: Literal["key", "sequence", "text"]  # `text` is a paste or a string from the terminal
    data: bytes


class KeyReader:
    def __init__(self) -> None:
        self.unfinished = b""
        self._is_pasting = False
        self._last_read = 0.0

    def feed(self, data: bytes, now: float) -> list[Stroke]:
        if now - self._last_read > PATIENCE_SECONDS:
            self.forget()
        data, self.unfinished, self._last_read = self.unfinished + data, b"", now
        strokes, at = [], 0
        while at < len(data):
            if self._is_pasting:
                strokes.append(Stroke("text", b""))
                if (end := data.find(_PASTE_END, at)) < 0:
                    self.unfinished = data[max(at, len(data) - len(_PASTE_END)) :]
                    break
                self._is_pasting, at = False, end + len(_PASTE_END)
                continue
            found = _STROKE.match(data, at)
            assert found
            whole, at = found[0], found.end()
            if found["unfinished"]:
                self.unfinished = whole if len(whole) <= _LONGEST_KEPT else whole[:2] + whole[-1:]
            elif whole == _PASTE_START:
                self._is_pasting = True
            else:
                strokes.append(
                    Stroke("key" if found["key"] else "text" if found["string"] else "sequence", whole)
                )
        return strokes

    def forget(self) -> None:
        self.unfinished, self._is_pasting = b"", False


def is_alone(key: re.Pattern[bytes], strokes: list[Stroke]) -> bool:
    """Whether `key` came with no text around it. Reports of the mouse or of Ctrl may share its read."""
    others = [stroke for stroke in strokes if stroke.kind == "text" or not key.fullmatch(stroke.data)]
    return len(others) < len(strokes) and all(kind == "sequence" or data == ESCAPE for kind, data in others)


def control_key_pattern(key: str) -> re.Pattern[bytes]:
    """A key such as `ctrl-]` as a plain terminal sends it, and under the kitty and xterm protocols."""
    character = key[-1].lower()
    codes, modifiers = b"%d" % ord(character), [5]
    if character in _UNSHIFTED:
        # A plain terminal sends the same byte with and without Shift. Kitty may name both characters.
        codes, modifiers = rb"%b|%d|\d+:%b" % (codes, ord(_UNSHIFTED[character]), codes), [5, 6]
    # Caps Lock adds 64, and Num Lock 128.
    held = b"|".join(b"%d" % (each + locks) for each in modifiers for locks in (0, 64, 128, 192))
    extended = rb"\x1b\[(?:(?:%b)(?::\d*){0,2};(?:%b)(?::1)?u|27;(?:%b);(?:%b)~)" % (codes, held, held, codes)
    return re.compile(rb"\x%02x|%b" % (ord(character) & 0x1F, extended))
