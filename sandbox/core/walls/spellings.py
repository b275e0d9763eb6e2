"""Finds the walls that another spelling of their path gets past.

A mount covers one directory entry. Where the kernel itself folds case, all spellings of a name share
that entry. But a FUSE or network file system that takes `.ENV` for `.env` gives each spelling its own.
"""

import contextlib
import os
import re
from collections.abc import Iterator

from sandbox.core.errors import SandboxError
from sandbox.core.globs import lineage
from sandbox.core.walls.mounts import View


def check_spellings(view: View) -> list[str]:
    """Refuses a hidden path that would be readable, and returns a note for the protected ones."""
    aliases: dict[str, str | None] = {}
    notes = []
    for wall in view.mounts.values():
        for path in lineage(wall.path) if wall.hidden or wall.reason.is_protection else ():
            if path not in aliases:
                aliases[path] = _uncovered_alias(path) if view.shows(os.path.dirname(path)) else None
            if not (alias := aliases[path]):
                continue
            cause = f"its file system also answers to {alias + wall.path[len(path) :]}, which no mount covers"
            if wall.hidden:
                raise SandboxError(
                    f"{wall.path} cannot be hidden: {cause}. Move it to another file system, or let the "
                    "sandbox read it: --read for a .env file, and otherwise drop the rule that hides it"
                )
            notes.append(
                f"protected paths such as {wall.path} have no wall here: {cause}. The guard still refuses "
                "other letter cases, but can be raced; to be safe, use --stage or another file system"
            )
    return notes[:1]


def _uncovered_alias(path: str) -> str | None:
    folder, name = os.path.split(path)
    for other in _other_spellings(name):
        alias = os.path.join(folder, other)
        if other == name or not os.access(alias, os.F_OK, follow_symlinks=False):
            continue
        if not _share_an_entry(path, alias) and not _are_both_listed(folder, name, other):
            return alias
    return None


def _other_spellings(name: str) -> Iterator[str]:
    """One of each kind: letter case, Unicode normalisation, and the short name of DOS."""
    yield "".join(char.swapcase() if char.isascii() else char for char in name)
    if not name.isascii():
        import unicodedata

        yield from (name.swapcase(), unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    stem, extension = os.path.splitext(name.upper().replace(" ", "").lstrip("."))
    yield re.sub(r"[+,;=\[\]]", "_", f"{stem.replace('.', '')[:6]}~1{extension[:4]}")


def _share_an_entry(path: str, alias: str) -> bool:
    """The kernel keeps one name for an entry, however it was reached."""
    with contextlib.ExitStack() as descriptors:
        held = []
        for spelling in (path, alias):
            held.append(os.open(spelling, os.O_PATH | os.O_NOFOLLOW))
            descriptors.callback(os.close, held[-1])
        return len({os.readlink(f"/proc/self/fd/{fd}") for fd in held}) == 1


def _are_both_listed(folder: str, name: str, other: str) -> bool:
    """Then they are two files."""
    return {name, other} <= set(os.listdir(folder))
