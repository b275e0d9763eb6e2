"""What `.gitattributes` files say about how git stores a file."""

import re
from collections.abc import Iterator

from sandbox.core.git import ignore
from sandbox.core.git.errors import GitFormatError
from sandbox.core.git.ignore import IgnoreRules, Reader

SET, UNSET = "=set", "=unset"  # no value that follows a `=` is spelled so
CONVERSIONS = ("filter", "working-tree-encoding", "ident")  # besides those of line endings

_OF_INTEREST = (*CONVERSIONS, "text", "eol")
_LINE = re.compile(rb'\s*(?:"([^"]*)"|([^#\s]\S*))(.*)')
_MOST_RULES = 10_000

_AttributeRule = tuple[IgnoreRules, dict[str, str]]


class GitAttributes:
    """Paths are relative to the project. `info_file` is the content of info/attributes."""

    def __init__(self, read: Reader, global_file: bytes, info_file: bytes) -> None:
        self._read, self._macros = read, {"binary": {"text": UNSET}}
        self._global_rules = self._parse(global_file)
        self._folders: dict[str, list[_AttributeRule]] = {}
        self._rules_in("")  # now, since it may define macros
        self._info_rules = self._parse(info_file)

    def of(self, path: str) -> dict[str, str]:
        starts = [0, *(at + 1 for at, char in enumerate(path) if char == "/")]
        files = [
            (0, self._global_rules),
            *((at, self._rules_in(path[:at])) for at in starts),
            (0, self._info_rules),
        ]
        found: dict[str, str] = {}
        for start, rules in files:
            for pattern, values in rules:
                if pattern.ignores(path[start:], False):
                    found |= values
        return {name: value for name, value in found.items() if value}

    def _rules_in(self, prefix: str) -> list[_AttributeRule]:
        if prefix not in self._folders:
            self._folders[prefix] = self._parse(
                self._read(f"{prefix}.gitattributes", ignore.SIZE_LIMIT) or b""
            )
        return self._folders[prefix]

    def _parse(self, data: bytes) -> list[_AttributeRule]:
        rules = []
        for line in filter(None, map(_LINE.match, data.removeprefix(b"\xef\xbb\xbf").splitlines())):
            pattern, values = line[1] or line[2] or b"", dict(self._values(line[3].decode("latin-1")))
            if pattern.startswith(b"[attr]"):
                self._macros[pattern.removeprefix(b"[attr]").decode("latin-1")] = values
            elif values and (matcher := ignore.parse(pattern)):
                rules.append((matcher, values))
            if len(rules) > _MOST_RULES:
                raise GitFormatError("a .gitattributes has too many rules")
        return rules

    def _values(self, words: str) -> Iterator[tuple[str, str]]:
        for word in words.split():
            yield from self._macros.get(word, {}).items()
            name, has_value, value = word.lstrip("-!").partition("=")
            if name in _OF_INTEREST:
                yield name, {"-": UNSET, "!": ""}.get(word[0], value if has_value else SET)


def with_line_feeds(data: bytes, attributes: dict[str, str], autocrlf: bool, stored: bytes) -> bytes:
    """As `git add` would store it. `stored` is the file's last version in git."""
    text = attributes.get("text") or (SET if "eol" in attributes else "auto" if autocrlf else UNSET)
    plain = data.replace(b"\r\n", b"\n")
    if text == "auto":
        return data if b"\0" in plain or b"\r" in plain or b"\r\n" in stored else plain
    return plain if text == SET else data
