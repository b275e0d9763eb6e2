"""Pointer files: `.git` names a git folder, `commondir` the shared one, and `gitdir` a work tree's `.git`."""

import os

from sandbox.core.git.errors import GitFormatError, check_size

SIZE_LIMIT = 8192


def parse(data: bytes, path: str) -> str | None:
    """What the pointer at `path` names, joined to its folder but not resolved. None if it names nothing."""
    check_size(data, SIZE_LIMIT)
    if b"\0" in data:
        raise GitFormatError("a NUL byte")
    folder, name = os.path.split(path)
    prefix = b"" if name.lower() in ("commondir", "gitdir") else b"gitdir: "
    target = data[len(prefix) :].rstrip(b"\r\n") if data.startswith(prefix) else b""
    return os.path.join(folder, os.fsdecode(target)) if target else None
