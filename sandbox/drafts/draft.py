"""A profile being put together, and its text. Whatever goes in stays a string or a comment."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from sandbox.core.text import printable, shorten

# Headings of notes.
DROPPED = "Not carried over"
STRICTER = "Stricter than the source"

COMMENT_WIDTH = 300
_SECTIONS = ("", "filesystem", "network", "git", "commands")

TomlValue = str | int


class _DraftEntry(NamedTuple):
    comments: Sequence[str]
    active: bool  # one that is not is printed as a comment


class Draft:
    """Keys are dotted, as in `commands.allow`."""

    def __init__(self, *heading: str) -> None:
        self.heading = list(heading)
        self.notes: dict[str, list[str]] = {}  # by title; printed last
        self._lists: dict[str, dict[TomlValue, _DraftEntry]] = {}
        self._values: dict[str, tuple[TomlValue, _DraftEntry]] = {}

    def add(self, key: str, value: TomlValue, *comments: str, active: bool = True) -> None:
        self._lists.setdefault(key, {}).setdefault(value, _DraftEntry(comments, active))

    def set(self, key: str, value: TomlValue, *comments: str) -> None:
        self._values[key] = (value, _DraftEntry(comments, active=True))

    def note(self, title: str, line: str) -> None:
        self.notes.setdefault(title, []).append(line)

    def text(self) -> str:
        blocks = [[_comment(line) for line in self.heading]]
        for section in _SECTIONS:
            if lines := list(self._section(section)):
                blocks.append([f"[{section}]", *lines] if section else lines)
        for title, notes in self.notes.items():
            blocks.append([_comment(f"{title}:"), *(_comment(f"  {note}") for note in dict.fromkeys(notes))])
        return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"

    def as_json(self) -> dict[str, Any]:
        items = [(key, *pair) for key, pair in self._values.items()]
        items += [(key, *pair) for key, listed in self._lists.items() for pair in listed.items()]
        return {
            "entries": [
                {"key": key, "value": value, "active": item.active, "comments": list(item.comments)}
                for key, value, item in items
            ],
            "notes": {title: list(dict.fromkeys(notes)) for title, notes in self.notes.items()},
            "text": self.text(),
        }

    def _section(self, wanted: str) -> Iterator[str]:
        for key, (value, item) in self._values.items():
            section, _, name = key.rpartition(".")
            if section == wanted:
                yield from _lines(f"{name} = {_literal(value)}", item, "")
        for key, items in self._lists.items():
            section, _, name = key.rpartition(".")
            if section == wanted:
                yield f"{name} = ["
                for value, item in items.items():
                    yield from _lines(f"{_literal(value)},", item, "    ")
                yield "]"


def storable(text: str) -> str:
    """TOML holds Unicode only, so a name that is not UTF-8 cannot go in a profile."""
    if any("\ud800" <= char <= "\udfff" for char in text):
        raise ValueError("its name is not UTF-8")
    return text


def _lines(setting: str, item: _DraftEntry, indent: str) -> Iterator[str]:
    yield from (indent + _comment(comment) for comment in item.comments)
    yield f"{indent}{'' if item.active else '# '}{setting}"


def _comment(text: str) -> str:
    return f"# {shorten(printable(text[: COMMENT_WIDTH + 1]), COMMENT_WIDTH)}".rstrip()


def _literal(value: TomlValue) -> str:
    if not isinstance(value, str):
        return str(value)
    escaped = value.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in escaped) + '"'
