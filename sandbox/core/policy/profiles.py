"""Finds and reads profiles."""

import functools
import os
from typing import Any, NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders, is_present, refuse_broken_link, shipped
from sandbox.core.linux.beneath import read_file
from sandbox.core.policy.cache import remembered

SIZE_LIMIT = 1 << 20
USER_FILE = "config.toml"


class Layer(NamedTuple):
    name: str
    path: str | None
    table: dict[str, Any]


def check_profile(text: str, name: str) -> dict[str, Any]:
    from sandbox.core.policy.schema import validate

    return validate(text, name)


def read_profile(path: str) -> bytes | None:
    try:
        return read_file(path, SIZE_LIMIT)
    except (FileNotFoundError, NotADirectoryError):
        refuse_broken_link(path)
        _refuse_other_case(path)
        return None
    except OSError as error:
        raise SandboxError(f"{path}: {error.strerror}") from None


def _refuse_other_case(path: str) -> None:
    """Its rules would go unenforced. Tries the usual spellings, since a project may be too large to list."""
    folder, name = os.path.split(path)
    for other in _in_other_cases(name):
        if os.access(f"{folder}/{other}", os.F_OK, follow_symlinks=False):
            raise SandboxError(f"{folder}/{other} is not read, as letter case counts; rename it to {name}")


def _in_other_cases(name: str) -> set[str]:
    stem, ending = os.path.splitext(name)
    cases = (str.lower, str.title, str.upper)
    return {first(stem) + second(ending) for first in cases for second in cases} - {name}


def parse_layer(folders: Folders, name: str, path: str, data: bytes) -> Layer:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise SandboxError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    return Layer(name, path, remembered(folders, b"profile " + data, lambda: check_profile(text, path)))


def available(folders: Folders) -> dict[str, str]:
    """Each name's file. The user's profile replaces a shipped one of the same name."""
    return _shipped() | _in_folder(folders.config)


@functools.cache
def _shipped() -> dict[str, str]:
    return _in_folder(shipped("profiles"))


def _in_folder(folder: str) -> dict[str, str]:
    try:
        files = sorted(os.listdir(folder)) if is_present(folder) else []
    except OSError as error:
        raise SandboxError(f"cannot list the profiles in {folder}: {error.strerror}") from None
    stems = {file[:-5]: file for file in files if file.lower().endswith(".toml") and file != USER_FILE}
    # Beside mine.toml, Mine.toml keeps its capital.
    return {stem if plain(stem) in stems else plain(stem): f"{folder}/{file}" for stem, file in stems.items()}


def plain(name: str) -> str:
    """In lower case, and with each accent as part of its letter: macOS saves them apart."""
    if name.isascii():
        return name.lower()
    import unicodedata

    return unicodedata.normalize("NFC", name.lower())


def is_file_name(wanted: str) -> bool:
    return "/" in wanted or wanted.lower().endswith(".toml")


def load(folders: Folders, wanted: str, base: str, extended_by: str | None = None) -> Layer:
    """By name, or by a path from `base`. The user's NAME.toml can extend the shipped NAME."""
    where = f"{extended_by}: " if extended_by else ""
    if is_file_name(wanted):
        name = path = os.path.join(base, folders.home + wanted[1:] if wanted.startswith("~/") else wanted)
    else:
        known = available(folders)
        name = wanted if wanted in known else plain(wanted)
        if extended_by and known.get(name) == extended_by:
            known = _shipped()
        if name not in known:
            import difflib

            nearest = difflib.get_close_matches(name, known, 1)
            advice = f'did you mean "{nearest[0]}"?' if nearest else "`sandbox profiles` lists them"
            raise SandboxError(f"{where}no profile {wanted!r} ({advice})")
        path = known[name]
    data = read_profile(path)
    if data is None:
        raise SandboxError(f"{where}no profile file {path}")
    return parse_layer(folders, name, path, data)
