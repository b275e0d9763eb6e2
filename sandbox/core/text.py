"""Values made fit to show. Text from the sandbox passes through `printable` on its way to a terminal."""

import shlex
import time
from collections.abc import Iterable

_IN_DOUBLE_QUOTES = {ord(char): "\\" + char for char in '"$`\\'}


def printable(text: str) -> str:
    """Escapes control, direction and undecodable characters, so that the text stays one inert line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escape(char) for char in text)


def _escape(char: str) -> str:
    if "\udc80" <= char <= "\udcff":
        return f"\\x{ord(char) - 0xDC00:02x}"
    return char.encode("unicode_escape").decode()


def shorten(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def cells(text: str) -> int:
    """Of a terminal, for printable text."""
    if text.isascii():
        return len(text)
    from unicodedata import east_asian_width

    return sum(1 + (east_asian_width(character) in "WF") for character in text)


def padded(text: str, width: int) -> str:
    return text + " " * (width - cells(text))


def shorten_middle(text: str, width: int) -> str:
    """For a path: its start says where, and its end says what."""
    return text if len(text) <= width else f"{text[: width // 3]}…{text[width // 3 + 1 - width :]}"


def command_line(argv: Iterable[str], width: int = 200) -> str:
    return shorten(printable(" ".join(map(shell_quoted, argv))[: width + 1]), width)


def shell_quoted(word: str) -> str:
    single = shlex.quote(word)
    return min(single, f'"{word.translate(_IN_DOUBLE_QUOTES)}"', key=len) if "'" in word else single


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def files_and_folders(are_folders: list[bool]) -> str:
    counts = ((are_folders.count(False), "file"), (are_folders.count(True), "folder"))
    return " and ".join(plural(count, noun) for count, noun in counts if count)


def size(count: float) -> str:
    for unit in ("B", "kB", "MB"):
        if count < 1000:
            return f"{count:.0f} {unit}" if unit == "B" or count >= 10 else f"{count:.1f} {unit}"
        count /= 1000
    return f"{count:.1f} GB"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s"


def iso_time(seconds: float) -> str:
    """As in an event's `time`."""
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{int(seconds % 1 * 1e6):06}Z"
