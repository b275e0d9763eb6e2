"""Tells a path that a sandbox could have locked, and can unlock, from one that is closed to it too."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from sandbox.core.linux.links import follow_partly
from sandbox.core.linux.lookup import is_absence


def barrier_behind(error: OSError) -> str:
    """The real path of the folder or file whose permissions caused an EACCES."""
    trail, stop = follow_partly(os.fsdecode(error.filename))
    return os.path.dirname(trail.real) if stop and stop.errno == errno.EACCES else trail.real


def is_closed_for_good(error: OSError) -> bool:
    """True for what belongs to another user and lets nobody with our id in, as a container's volume does."""
    if error.errno != errno.EACCES or error.filename is None:
        return False
    try:
        status = os.lstat(barrier := barrier_behind(error))
    except PermissionError:
        return True  # the way to it is open, so this is another user's FUSE mount
    return status.st_uid != os.geteuid() and not (
        stat.S_ISDIR(status.st_mode) and os.access(barrier, os.X_OK)
    )


def remedy(error: OSError) -> str:
    """What the user can do about a path that could not be looked at."""
    import shlex

    if error.errno != errno.EACCES:
        return "repair or remove it"
    barrier = barrier_behind(error)
    who = "u" if os.lstat(barrier).st_uid == os.geteuid() else "o"
    return f"to open it: {'sudo ' * (who == 'o')}chmod {who}+rX {shlex.quote(barrier)}"


@contextlib.contextmanager
def unless_out_of_reach() -> Iterator[None]:
    """Passes over what is absent or closed for good, and over no other error."""
    try:
        yield
    except OSError as error:
        if not (is_absence(error) or is_closed_for_good(error)):
            raise


def entries_of(folder: str) -> list[os.DirEntry[str]]:
    with unless_out_of_reach(), os.scandir(folder) as entries:
        return list(entries)
    return []
