"""Reads JSON settings as editors save them, and checks their shape on the way down."""

import json
import re
from typing import Any

from sandbox.core.errors import SandboxError

# An unclosed string or comment runs to the end, so that no input is scanned twice.
_STRING = r'"(?:[^"\\]|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"({_STRING})|,(?=\s*+[\]}}])", re.DOTALL)


def parse_json(text: str) -> dict[str, Any]:
    """Comments and trailing commas become spaces, so that an error's line and column stay right."""
    for pattern in (_COMMENT, _TRAILING_COMMA):
        text = pattern.sub(lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text)
    try:
        return table(json.loads(text), "the file")
    except json.JSONDecodeError as error:
        raise SandboxError(f"not valid JSON: {error}") from None
    except ValueError:  # from int()
        raise SandboxError("holds a number that is too large") from None


def table(value: object, name: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise SandboxError(f"{name} must be an object, not {json.dumps(value):.60}")
    return value or {}


def strings(value: object, name: str) -> list[str]:
    if value is not None and not (isinstance(value, list) and all(isinstance(each, str) for each in value)):
        raise SandboxError(f"{name} must be a list of strings, not {json.dumps(value):.60}")
    return [each.strip() for each in value or []]
