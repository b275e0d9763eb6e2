"""Questions about host paths. Unlike os.path's, these raise OSError where they cannot look."""

import errno
import os
import stat

PATH_MAX = 4096


def is_absence(error: OSError) -> bool:
    """True if the error proves that nothing has that name."""
    if error.errno == errno.ENAMETOOLONG:  # one name that is too long cannot exist, but a long path can
        return error.filename is not None and len(os.fsencode(error.filename)) < PATH_MAX
    return error.errno in (errno.ENOENT, errno.ENOTDIR)


def mode_of(path: str, follow: bool = False) -> int:
    """0 where there is nothing."""
    try:
        return os.stat(path, follow_symlinks=follow).st_mode
    except OSError as error:
        if is_absence(error):
            return 0
        raise


def exists(path: str) -> bool:
    """A link exists, wherever it leads."""
    return mode_of(path) != 0


def is_folder(path: str) -> bool:
    return stat.S_ISDIR(mode_of(path, follow=True))


def is_file(path: str) -> bool:
    return stat.S_ISREG(mode_of(path, follow=True))


def is_link(path: str) -> bool:
    return stat.S_ISLNK(mode_of(path))
