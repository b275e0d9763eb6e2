"""Agents' settings files, in JSON (with comments), TOML or YAML, as nested dictionaries."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from sandbox.core.typecheck import check_bounds

SettingsDocument = dict[str, Any]
KeyPath = tuple[str, ...]

_FORMATS = {"json": "JSON", "jsonc": "JSON", "toml": "TOML", "yaml": "YAML", "yml": "YAML"}
_STRING = r'("(?:[^"\\]|\\.)*+"?)'
_COMMENT = rf"(?s){_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)"
_TRAILING_COMMA = rf"(?s){_STRING}|,(?=\s*+[\]}}])"

DEEPEST = 32
# For what the sandbox wrote. The TOML and YAML parsers are slow, and quadratic on one long line.
_LARGEST_HOSTILE = {"JSON": 4 << 20, "TOML": 256 << 10, "YAML": 64 << 10}
_LONGEST_HOSTILE_LINE = 8192


class SettingPath(NamedTuple):
    """Where a value lives: a variable (`NAME`), or a key in a settings file (`FILE#a.b`)."""

    file: str | None
    keys: KeyPath

    @classmethod
    def of(cls, text: str, name: str = "*") -> "SettingPath":
        """`name` takes the place of each `*`."""
        file, _, keys = text.partition("#")
        if not keys:
            return cls(None, (text,))
        return cls(file.replace("*", name), tuple(name if key == "*" else key for key in keys.split(".")))


def format_of(path: str) -> str | None:
    return _FORMATS.get(path.rpartition(".")[2].lower())


def parse(path: str, data: bytes, hostile: bool = False) -> SettingsDocument:
    """Raises ValueError, whose message quotes nothing: the file may hold keys."""
    kind = format_of(path) or "JSON"
    if hostile and len(data) > _LARGEST_HOSTILE[kind]:
        raise ValueError("too large")
    if hostile and kind != "JSON" and max(map(len, data.split(b"\n"))) > _LONGEST_HOSTILE_LINE:
        raise ValueError("a line is too long")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError("not UTF-8 text") from None
    try:
        document = _toml(text) if kind == "TOML" else _yaml(text, hostile) if kind == "YAML" else _json(text)
    except (ValueError, TypeError, RecursionError) as error:
        where = re.search(r"line \d+", str(error))
        raise ValueError(f"not valid {kind}{f' ({where[0]})' if where else ''}") from None
    if not isinstance(document, dict):
        raise ValueError(f"not a {kind} table of settings")
    check_bounds(document, DEEPEST)
    return document


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        # Line breaks stay, so that an error names the right line.
        text = re.sub(_COMMENT, lambda match: match[1] or "\n" * match[0].count("\n"), text)
        return json.loads(re.sub(_TRAILING_COMMA, r"\1", text).rstrip() or "{}")


def _toml(text: str) -> Any:
    import tomllib

    return tomllib.loads(text)


def _yaml(text: str, hostile: bool) -> Any:
    import yaml

    try:
        if hostile and any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.SafeLoader)):
            raise ValueError("aliases can expand without bound")
        # Through JSON, so that keys are strings and nothing is shared.
        return json.loads(json.dumps(yaml.safe_load(text) or {}, default=str))
    except (yaml.YAMLError, LookupError, AttributeError) as error:  # the last two: a wrong explicit tag
        raise ValueError(str(error)) from None


def dump(path: str, document: SettingsDocument) -> bytes:
    if format_of(path) == "TOML":
        import tomlkit

        return tomlkit.dumps(document).encode()
    if format_of(path) == "YAML":
        import yaml

        return yaml.safe_dump(document, sort_keys=False).encode()
    return json.dumps(document, indent=2).encode() + b"\n"


def get(document: Any, keys: KeyPath) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def put(document: SettingsDocument, keys: KeyPath, value: Any) -> None:
    for key in keys[:-1]:
        if not isinstance(document.get(key), dict):
            document[key] = {}
        document = document[key]
    if value != {} or not isinstance(document.get(keys[-1]), dict):
        document[keys[-1]] = value


def remove(document: SettingsDocument, keys: KeyPath) -> None:
    """Also removes the tables that this leaves empty."""
    if len(keys) == 1:
        document.pop(keys[0], None)
    elif isinstance(child := document.get(keys[0]), dict) and child:
        remove(child, keys[1:])
        if not child:
            del document[keys[0]]


def leaves(document: SettingsDocument, above: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """A list and an empty table each count as one value."""
    for key, value in document.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, (*above, key))
        else:
            yield (*above, key), value


def strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from strings(child)


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]
