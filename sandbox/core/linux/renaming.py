"""renameat2(2) and syncfs(2), for changes that must be safe against other writers and a crash."""

import errno
import os

from sandbox.core.linux.libc import checked, last_error, libc

_RENAME_NOREPLACE = 1


def rename_to_free_name(source_dir: int, source: str, target_dir: int, target: str) -> None:
    """FileExistsError if the name is taken. Where the file system cannot ensure that, it looks first."""
    try:
        names = os.fsencode(source), os.fsencode(target)
        checked(libc.renameat2(source_dir, names[0], target_dir, names[1], _RENAME_NOREPLACE))
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        if os.access(target, os.F_OK, dir_fd=target_dir, follow_symlinks=False):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST)) from None
        os.rename(source, target, src_dir_fd=source_dir, dst_dir_fd=target_dir)


def can_rename_between(one: int, other: int) -> bool:
    """Of two folders: they are on one mount, and in one btrfs subvolume."""
    if os.fstat(one).st_dev != os.fstat(other).st_dev:
        return False
    # The kernel compares the mounts before it objects to the names.
    return libc.renameat(one, b".", other, b".") == 0 or last_error().errno != errno.EXDEV


def syncfs(fd: int) -> None:
    checked(libc.syncfs(fd))
