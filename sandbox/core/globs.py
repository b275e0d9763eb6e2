"""Paths and globs as profiles write them."""

import os
import re
from collections.abc import Iterator

_MAGIC = re.compile(r"[*?\[]")


def is_glob(text: str) -> bool:
    return _MAGIC.search(text) is not None


def absolute(text: str, base: str, home: str) -> str:
    """A path without `~`, `.` or `..`; a relative one starts at `base`."""
    if text == "~" or text.startswith("~/"):
        text = home + text[1:]
    return "/" + os.path.normpath(os.path.join(base, text)).lstrip("/")


def absolute_pattern(text: str, base: str, home: str) -> str:
    """Like `absolute`, but a `[` in the project's or the home's own name never acts as part of a glob."""
    if is_glob(text):
        base, home = (_MAGIC.sub(r"[\g<0>]", folder) for folder in (base, home))
    return absolute(text, base, home)


def fixed_part(pattern: str) -> str:
    """The deepest folder that holds every match."""
    masked = re.sub(r"\[[*?\[]\]", "___", pattern)
    magic = _MAGIC.search(masked)
    fixed = pattern[: pattern.rindex("/", 0, magic.start())] if magic else pattern
    return re.sub(r"\[([*?\[])\]", r"\1", fixed) or "/"


def regex(pattern: str) -> str:
    """Matches a whole path: the pattern taken literally (`app/[id]`) or as a glob."""
    literal = re.escape(pattern) + r"\Z"
    if not is_glob(pattern):
        return literal
    from wcmatch import glob

    included, _ = glob.translate(pattern, flags=glob.GLOBSTAR | glob.DOTGLOB)
    return "|".join([literal, *included])


def fold(path: str) -> str:
    """Equal for the spellings that some file system takes for one: by case, accents or invisible marks."""
    if path.isascii():
        return path.lower()
    import unicodedata

    visible = "".join(
        char for char in unicodedata.normalize("NFD", path) if unicodedata.category(char) != "Cf"
    )
    return unicodedata.normalize("NFC", visible.upper().casefold())


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def lineage(path: str) -> Iterator[str]:
    """The path, then each folder above it, up to `/`."""
    while path != "/":
        yield path
        path = path.rpartition("/")[0] or "/"
    yield "/"


def is_in_git_folder(relative_path: str) -> bool:
    return "/.git/" in f"/{relative_path}/"
