"""Finds and reads profiles."""

import os
from typing import Any, NamedTuple

from sandbox.errors import SandboxError
from sandbox.folders import Folders, shipped
from sandbox.linux.beneath import read_file
from sandbox.policy.cache import remembered

SIZE_LIMIT = 1 << 20
USER_FILE = "config.toml"


class Layer(NamedTuple):
    name: str
    path: str | None
    table: dict[str, Any]


def check_profile(text: str, name: str) -> dict[str, Any]:
    from sandbox.policy.schema import validate

    return validate(text, name)


def read_profile(path: str) -> bytes | None:
    try:
        return read_file(path, SIZE_LIMIT)
    except (FileNotFoundError, NotADirectoryError):
        if os.path.islink(path):
            raise SandboxError(f"{path} is a link to a file that does not exist") from None
        return None
    except OSError as error:
        raise SandboxError(f"{path}: {error.strerror}") from None


def parse_layer(folders: Folders, name: str, path: str, data: bytes) -> Layer:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SandboxError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    return Layer(name, path, remembered(folders, b"profile " + data, lambda: check_profile(text, path)))


def available(folders: Folders) -> dict[str, str]:
    """Each name's file. The user's profile replaces a shipped one of the same name."""
    return _in_folder(shipped("profiles")) | _in_folder(folders.config)


def _in_folder(folder: str) -> dict[str, str]:
    names = sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    return {
        name[: -len(".toml")].lower(): f"{folder}/{name}"
        for name in names
        if name.lower().endswith(".toml") and name != USER_FILE
    }


def is_file_name(wanted: str) -> bool:
    return "/" in wanted or wanted.lower().endswith(".toml")


def load(folders: Folders, wanted: str, base: str, extended_by: str | None = None) -> Layer:
    """By name, or by a path from `base`. The user's NAME.toml can extend the shipped NAME."""
    if is_file_name(wanted):
        name = path = os.path.join(base, folders.home + wanted[1:] if wanted.startswith("~/") else wanted)
    else:
        name, known = wanted.lower(), available(folders)
        if known.get(name) == extended_by:
            known = _in_folder(shipped("profiles"))
        if name not in known:
            import difflib

            nearest = difflib.get_close_matches(name, known, 1)
            advice = f'did you mean "{nearest[0]}"?' if nearest else "`sandbox profiles` lists them"
            raise SandboxError(f"{extended_by + ': ' if extended_by else ''}no profile {wanted!r} ({advice})")
        path = known[name]
    data = read_profile(path)
    if data is None:
        raise SandboxError(f"{extended_by + ': ' if extended_by else ''}no profile file {path}")
    return parse_layer(folders, name, path, data)
