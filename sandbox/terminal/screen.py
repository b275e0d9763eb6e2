"""What a program has done to its terminal: the modes that it set, and its recent output.

This is no terminal emulator. A screen is redrawn by replaying the output that drew it. No I/O.
"""

import re

KEPT_OUTPUT = 256 << 10
LONGEST_SEQUENCE = 4096

CANCEL = b"\x18\x1b\\"  # ends whatever sequence the terminal is in the middle of
PLAIN_TEXT = b"\x1b[0m\x1b(B\x0f"
ENTER_ALTERNATE = b"\x1b[?1049h\x1b[H\x1b[2J"
LEAVE_ALTERNATE = b"\x1b[?1049l"

_ALTERNATE_MODES = {47, 1047, 1049}
_ON_BY_DEFAULT = {7, 25}  # wrapping, the cursor
# Cursor keys, reverse video, origin, mouse, focus, bracketed paste, synchronized output, reports.
_OFF_BY_DEFAULT = {1, 5, 6, 9, 1000, 1002, 1003, 1004, 1005, 1006, 1015, 1016, 2004, 2026, 2031, 2048}

_STATE = re.compile(
    rb"\x1b(?:\[\?(?P<modes>[\d;]{1,64})(?P<switch>[hl])"
    rb"|\[(?P<stack>[<=>])(?P<flags>\d{0,5})(?:;\d)?u"
    rb"|\[>4(?:;(?P<other_keys>\d))?m"
    rb"|\[[\d;]{0,11}r|\[\d? q|[=>c])"
)
_UNFINISHED = re.compile(
    rb"(?:\x1b(?:\[[0-?]*[ -/]*|[]P_^X][^\x07\x1b]*\x1b?|[ -/]*)"
    rb"|[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})\Z"
)
_BOUNDARY = re.compile(rb"\n|(?=\x1b)")  # kept output should start at a line or a sequence
# A replay keeps only what draws. A query would be answered again, and a clipboard write repeated.
_DRAWING_OR_NOT = re.compile(
    rb"(\x1b(?:\[[\d;:]*[@A-MPSTXZ`abd-gmrsu]|\[\?7[hl]|[78DEM]|[()][0B]))"
    rb"|\x1b(?:\[[0-?]*[ -/]*[@-~]|[]P_^X][^\x07\x1b]*(?:\x07|\x1b\\)?|[ -/]*[0-~])?|[\x05\x07]"
)


class Screen:
    def __init__(self) -> None:
        self.unfinished = b""  # the start of a sequence or character whose end is yet to come
        self._reset()

    def _reset(self) -> None:
        self.alternate = False
        self._styled = False
        self._settings: dict[object, tuple[bytes, bytes]] = {}  # how to set each, and how to undo it
        # Each of these has one entry for the main screen and one for the alternate.
        self._output = (bytearray(), bytearray())
        self._keyboard: tuple[list[int], list[int]] = ([], [])

    def feed(self, data: bytes) -> None:
        data = self.unfinished + data
        tail = _UNFINISHED.search(data, max(len(data) - LONGEST_SEQUENCE, 0))
        self.unfinished = tail[0] if tail else b""
        data = data[: len(data) - len(self.unfinished)]
        start = 0
        for match in _STATE.finditer(data):
            self._keep(data[start : match.start()])
            start = match.start()
            self._apply(match)
        self._keep(data[start:])
        self._styled |= b"\x1b" in data

    def leave(self) -> bytes:
        """Returns a terminal that has shown this output to its ordinary state."""
        parts = [CANCEL] if self.unfinished else []
        parts += [undo for _, undo in self._settings.values()]
        if self.alternate:
            parts += [_pop(self._keyboard[1]), LEAVE_ALTERNATE]
        return b"".join([*parts, _pop(self._keyboard[0]), PLAIN_TEXT if self._styled else b""])

    def resume(self) -> bytes:
        """Undoes `leave`."""
        parts = [_push(self._keyboard[0])]
        if self.alternate:
            parts += [ENTER_ALTERNATE, _drawing(self._output[1]), _push(self._keyboard[1])]
        return b"".join([*parts, *(setting for setting, _ in self._settings.values()), self.unfinished])

    def replay(self) -> bytes:
        """Brings up to date a terminal that has seen none of the output."""
        return _drawing(self._output[0]) + self.resume()

    def _keep(self, data: bytes) -> None:
        kept = self._output[self.alternate]
        kept += data
        if len(kept) > KEPT_OUTPUT:
            del kept[:-KEPT_OUTPUT]
            if boundary := _BOUNDARY.search(kept, 0, LONGEST_SEQUENCE):
                del kept[: boundary.end()]

    def _apply(self, match: re.Match[bytes]) -> None:
        sequence = match[0]
        if match["modes"]:
            for mode in filter(None, match["modes"].split(b";")):
                self._switch(int(mode), match["switch"] == b"h")
        elif match["stack"]:
            self._change_keyboard(match["stack"], int(match["flags"] or 0))
        elif sequence.endswith(b"m"):
            self._set("other keys", match["other_keys"] not in (None, b"0"), sequence, b"\x1b[>4m")
        elif sequence.endswith(b"r"):
            # Setting the scrolling region moves the cursor.
            self._set("region", len(sequence) > 3, b"\x1b7%b\x1b8" % sequence, b"\x1b7\x1b[r\x1b8")
        elif sequence.endswith(b"q"):
            self._set("cursor", sequence[2:3] not in b"0 ", sequence, b"\x1b[0 q")
        elif sequence == b"\x1bc":
            self._reset()
        else:
            self._set("keypad", sequence == b"\x1b=", sequence, b"\x1b>")

    def _switch(self, mode: int, on: bool) -> None:
        enable, disable = b"\x1b[?%dh" % mode, b"\x1b[?%dl" % mode
        if mode in _ALTERNATE_MODES and on != self.alternate:
            self.alternate = on
            self._output[1].clear()
            self._keyboard[1].clear()
        elif mode in _ON_BY_DEFAULT:
            self._set(mode, not on, disable, enable)
        elif mode in _OFF_BY_DEFAULT:
            self._set(mode, on, enable, disable)

    def _set(self, name: object, changed: bool, setting: bytes, undo: bytes) -> None:
        self._settings.pop(name, None)
        if changed:
            self._settings[name] = (setting, undo)

    def _change_keyboard(self, operation: bytes, number: int) -> None:
        """The kitty keyboard protocol keeps a stack of flags for each screen."""
        stack = self._keyboard[self.alternate]
        if operation == b"<":
            del stack[-(number or 1) :]
        elif operation == b"=":
            stack[-1:] = [number]
        else:
            stack[:] = [*stack[-15:], number]


def _drawing(output: bytearray) -> bytes:
    return _DRAWING_OR_NOT.sub(rb"\1", bytes(output))


def _push(stack: list[int]) -> bytes:
    return b"".join(b"\x1b[>%du" % flags for flags in stack)


def _pop(stack: list[int]) -> bytes:
    return b"\x1b[<%du" % len(stack) if stack else b""
