"""Refs as git keeps them in plain files: `packed-refs` and reflogs. A value is a hex id, or `ref: NAME`."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence

from sandbox.core.git.errors import GitFormatError, check_size

SIZE_LIMIT = 1 << 28
STASH = "refs/stash"

_ID = rb"(?:[0-9a-f]{64}|[0-9a-f]{40})"
_PACKED = re.compile(rb"(%s) (refs/\S+)" % _ID)
_NO_REF = re.compile(rb"#.*|\^%s|" % _ID)
_LOGGED = re.compile(rb"%s %s [^\n]*" % (_ID, _ID))
_FORBIDDEN = re.compile(r"[\0-\x20\x7f~^:?*\[\\]|\.\.|//|/\.|\.lock(/|$)|/$")


def is_id(value: str | None) -> bool:
    return value is not None and re.fullmatch(_ID, os.fsencode(value)) is not None


def packed(data: bytes) -> dict[str, str]:
    """Every name is safe to use as a path below the git folder."""
    check_size(data, SIZE_LIMIT)
    found = {}
    for line in data.split(b"\n"):
        if (match := _PACKED.fullmatch(line)) and not _FORBIDDEN.search(name := os.fsdecode(match[2])):
            found[name] = match[1].decode()
        elif not _NO_REF.fullmatch(line):
            raise GitFormatError("a line of packed-refs names no ref")
    return found


def packed_without(data: bytes, names: Collection[str]) -> bytes:
    lines, dropping = [], False
    for line in data.split(b"\n"):
        if not line.startswith(b"^"):  # which peels the tag before it
            dropping = not line.startswith(b"#") and os.fsdecode(line.partition(b" ")[2]) in names
        if line and not dropping:
            lines.append(line + b"\n")
    return b"".join(lines)


def log_lines(data: bytes) -> list[bytes]:
    """Oldest first. As git does, it passes over a damaged line."""
    check_size(data, SIZE_LIMIT)
    return list(filter(_LOGGED.fullmatch, data.split(b"\n")))


def logged_ids(line: bytes) -> tuple[str | None, str | None]:
    """What the ref held before and after."""
    old, new = (word.decode() if word.strip(b"0") else None for word in line.split(b" ", 2)[:2])
    return old, new


def log_taken_back(wanted: Sequence[bytes], expected: Sequence[bytes], now: Sequence[bytes]) -> list[bytes]:
    """`wanted`, with what others have added to `expected` or dropped from it."""
    were, are = Counter(map(_identity, expected)), Counter(map(_identity, now))
    dropped, known = were - are, were | Counter(map(_identity, wanted))
    return [*_without(wanted, dropped), *_without(now, known)]


def chained(lines: Sequence[bytes]) -> list[bytes]:
    """Each line begins where the one before it ended, as after `git stash drop`."""
    ids = [line.split(b" ", 2)[1] for line in lines]
    olds = [b"0" * len(ids[0]), *ids[:-1]] if ids else []
    return [old + b" " + _identity(line) for old, line in zip(olds, lines, strict=True)]


def _identity(line: bytes) -> bytes:
    """Without the old id, which git rewrites when the line before it is dropped, or a tab that it adds."""
    return line.partition(b" ")[2].removesuffix(b"\t")


def _without(lines: Sequence[bytes], unwanted: Counter[bytes]) -> list[bytes]:
    kept = []
    for line in lines:
        unwanted[_identity(line)] -= 1
        if unwanted[_identity(line)] < 0:
            kept.append(line)
    return kept
