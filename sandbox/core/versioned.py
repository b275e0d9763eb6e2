"""Our small JSON files, each of which carries the version of its format."""

import json
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from sandbox.core.errors import SandboxError
from sandbox.core.folders import write_atomically

T = TypeVar("T")


def load(path: str, version: int, build: Callable[..., T], advice: str = "") -> T:
    """`build` takes the file's fields as keywords."""
    try:
        with open(path, "rb") as file:
            fields = json.load(file)
        if fields.pop("version") > version:
            raise SandboxError(f"{path} was written by a newer sandbox; upgrade to read it")
        return build(**fields)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise SandboxError(f"{path} is missing or damaged: {error}{advice and f'; {advice}'}") from None


def load_if_any(
    path: str, version: int, advice: str = "delete it, and it will be made again"
) -> dict[str, Any]:
    return load(path, version, dict, advice) if os.path.exists(path) else {}


def save(path: str, version: int, fields: Mapping[str, Any]) -> None:
    write_atomically(path, json.dumps({"version": version, **fields}, default=str).encode())
