"""The one resolver of symbolic links. A name that cannot be looked at is an error, never "no link"."""

import errno
import os
from collections.abc import Callable
from typing import AnyStr, NamedTuple

from sandbox.core.linux.lookup import is_absence

MAXSYMLINKS = 40  # as many as the kernel follows in one lookup


class ResolvedPath(NamedTuple):
    real: str
    links: list[tuple[str, str]]  # each link on the way, with its target


def resolve(path: AnyStr, readlink: Callable[[AnyStr], AnyStr | None], follow_last: bool = True) -> AnyStr:
    """Of an absolute path, one name at a time. What is missing is kept as spelled.

    `readlink` gets a path whose folder is real. It answers None for no link, and raises if it cannot tell.
    """
    slash, dot, up = (b"/", b".", b"..") if isinstance(path, bytes) else ("/", ".", "..")
    real, followed, pending = path[:0], 0, path.rstrip(slash).split(slash)[::-1]
    while pending:
        name = pending.pop()
        if name == up:
            real = real.rpartition(slash)[0]
        elif name and name != dot:
            step = real + slash + name
            if not ((pending or follow_last) and (target := readlink(step))):
                real = step
            elif (followed := followed + 1) > MAXSYMLINKS:
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
            else:
                pending += target.split(slash)[::-1]
                real = path[:0] if target.startswith(slash) else real
    return real or slash


def real_path_so_far(path: str) -> str:
    """Up to the name that cannot be looked at, if there is one."""
    return follow_partly(path)[0].real


def follow_partly(path: str) -> tuple[ResolvedPath, OSError | None]:
    """Resolves a host path. With an error comes the trail up to the name at which it stopped."""
    links: list[tuple[str, str]] = []

    def readlink(step: str) -> str | None:
        try:
            target = os.readlink(step)
        except OSError as error:
            if error.errno == errno.EINVAL or is_absence(error):
                return None
            raise
        links.append((step, target))
        return target

    path = path if path.startswith("/") else f"{os.getcwd()}/{path}"
    try:
        return ResolvedPath(resolve(path, readlink), links), None
    except OSError as error:
        return ResolvedPath(links[-1][0] if error.errno == errno.ELOOP else error.filename, links), error


def follow(path: str) -> ResolvedPath:
    """Raises OSError where it cannot look."""
    trail, error = follow_partly(path)
    if error:
        raise error
    return trail


def real_path(path: str) -> str:
    return follow(path).real


def follow_if_reachable(path: str) -> ResolvedPath | None:
    """For what is to be shown or run, where leaving it out is the safe side."""
    trail, error = follow_partly(path)
    return None if error else trail
