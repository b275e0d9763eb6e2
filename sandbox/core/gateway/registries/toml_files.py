"""The TOML settings of uv and cargo, in which any value may be missing or of the wrong type."""

import os
import tomllib
from typing import Any

from sandbox.core.errors import SandboxError
from sandbox.core.gateway.registries.host_settings import HostSettings

TomlTable = dict[str, Any]


def read_own(host: HostSettings, *paths: str) -> TomlTable:
    """The first that exists."""
    for path in filter(os.path.isfile, paths):
        try:
            return tomllib.loads(host.read(path))
        except tomllib.TOMLDecodeError:
            raise SandboxError(f"network.registries: {path} is not valid TOML") from None
    return {}


def read_projects(host: HostSettings, path: str) -> TomlTable:
    """Empty for a file that is damaged, or could hold a key so long that tomllib would take minutes."""
    text = host.read_in_project(path)
    try:
        return tomllib.loads(text) if all(line.count(".") < 1000 for line in text.split("\n")) else {}
    except (ValueError, RecursionError):
        return {}


def table_at(document: Any, *keys: str) -> TomlTable:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def texts(value: Any) -> list[str]:
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]


def first_text(value: Any) -> str | None:
    return next(iter(texts(value)), None)
