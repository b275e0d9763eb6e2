"""Small versioned JSON files of our own, kept where no sandbox can see them."""

import json
from typing import Any

from sandbox.errors import SandboxError
from sandbox.folders import write_atomically

VERSION = 1


def load(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            record: dict[str, Any] = json.load(file)
        if record.pop("version") > VERSION:
            raise SandboxError(f"{path} was written by a newer sandbox; upgrade to read it")
    except FileNotFoundError:
        return {}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise SandboxError(f"{path} is damaged; delete it, and it will be made again") from None
    return record


def save(path: str, record: dict[str, Any]) -> None:
    write_atomically(path, json.dumps({"version": VERSION, **record}, default=str).encode())
