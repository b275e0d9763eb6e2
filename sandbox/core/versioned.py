"""Our small JSON files, each of which carries the version of its format."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from sandbox.core.errors import SandboxError
from sandbox.core.folders import is_present, write_atomically
from sandbox.core.typecheck import has_type

T = TypeVar("T")

_MOST_DIGITS = 400  # more than `check_bounds` lets in


def load(path: str, version: int, build: Callable[..., T], advice: str = "") -> T:
    """`build` takes the file's fields as keywords. If it is a named tuple, their types are checked."""
    try:
        with open(path, "rb") as file:
            fields = json.load(file, parse_int=_bounded_int)
        if not isinstance(fields, dict) or not has_type(found := fields.pop("version", None), int):
            raise ValueError("it has no version")
        if found > version:
            raise SandboxError(f"{path} was written by a newer sandbox; upgrade to read it")
        for field, hint in build.__annotations__.items() if hasattr(build, "_fields") else ():
            if field in fields and not has_type(fields[field], hint):
                raise ValueError(f"{field} has a value that it cannot have")
        return build(**fields)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = "nested too deeply" if isinstance(error, RecursionError) else error
        raise SandboxError(f"{path} is missing or damaged: {cause}{advice and f'; {advice}'}") from None


def _bounded_int(digits: str) -> int:
    if len(digits) > _MOST_DIGITS:
        raise ValueError("it holds a number that is too large")
    return int(digits)


def load_if_any(
    path: str, version: int, build: Callable[..., T], advice: str = "delete it, and it will be made again"
) -> T | None:
    return load(path, version, build, advice) if is_present(path) else None


def save(path: str, version: int, fields: Mapping[str, Any], durable: bool = False) -> None:
    write_atomically(path, json.dumps({"version": version, **fields}, default=str).encode(), durable)
