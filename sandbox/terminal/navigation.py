"""The keys of our own full screens, the rewind screen and `ls --watch`, by name. No I/O."""

ESCAPE_SECONDS = 0.1  # with nothing after it for this long, it was the Escape key

# A program's keyboard modes are off while such a screen shows, so keys come in their plain forms.
_SPELLINGS = {
    "up": (b"k", b"\x10", b"\x1b[A", b"\x1bOA"),
    "down": (b"j", b"\x0e", b"\x1b[B", b"\x1bOB"),
    "right": (b"l", b"\x1b[C", b"\x1bOC"),
    "left": (b"h", b"\x1b[D", b"\x1bOD"),
    "page up": (b"b", b"\x1b[5~"),
    "page down": (b" ", b"\x1b[6~"),
    "home": (b"g", b"\x1b[H", b"\x1bOH", b"\x1b[1~", b"\x1b[7~"),
    "end": (b"G", b"\x1b[F", b"\x1bOF", b"\x1b[4~", b"\x1b[8~"),
    "enter": (b"\r", b"\n"),
    "tab": (b"\t",),
    "escape": (b"\x1b",),
    "interrupt": (b"\x03",),
    "suspend": (b"\x1a",),
    "redraw": (b"\x0c",),
}
_NAMES = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings}


def key_name(stroke: bytes) -> str:
    """Any other key is its own name, such as `r`."""
    return _NAMES.get(stroke) or stroke.decode("latin-1")


def moved(place: int, key: str, page: int, last: int) -> int:
    """Where `key` takes a cursor that runs from 0 to `last`."""
    steps = {"up": -1, "down": 1, "page up": -page, "page down": page, "home": -last, "end": last}
    return max(min(place + steps.get(key, 0), last), 0)
