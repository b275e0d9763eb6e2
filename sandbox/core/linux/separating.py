"""Gives some names of a hard-linked file a copy of their own, and leaves its other names as they are."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator, Sequence

from sandbox.core.linux.beneath import folder_on_host, open_beneath
from sandbox.core.linux.copying import copy_with_holes
from sandbox.core.linux.descriptors import closing_fd

_TEMPORARY = ".sandbox-copy-"


def separate(paths: Sequence[str], file: os.stat_result, made: set[bytes]) -> os.stat_result:
    """Returns the copy's status. Each path leads to a whole file at every moment.

    `made` gets the temporary names that we use, even if this fails.
    """
    with contextlib.ExitStack() as held:
        original = held.enter_context(opened_again(paths[0], file))
        folder = held.enter_context(folder_on_host(os.path.dirname(paths[0])))
        copy = held.enter_context(_new_file(folder, made))
        _fill(copy, original)
        # Every link is made before any name changes, since a link is what can fail.
        links = [held.enter_context(_linked_beside(path, copy, made)) for path in paths]
        for name, (folder, temporary) in zip(map(os.path.basename, paths), links, strict=True):
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.lstat(name, dir_fd=folder), file):
                    os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
        return os.fstat(copy)


@contextlib.contextmanager
def opened_again(path: str, file: os.stat_result) -> Iterator[int]:
    """For reading, and only if `path` still names that file."""
    folder, name = os.path.split(path)
    with folder_on_host(folder) as parent, closing_fd(open_beneath(parent, name, os.O_PATH)) as handle:
        if not os.path.samestat(os.fstat(handle), file):
            raise OSError(errno.EAGAIN, "it was replaced just now")
        with closing_fd(os.open(f"/proc/self/fd/{handle}", os.O_RDONLY | os.O_NONBLOCK)) as fd:
            yield fd


@contextlib.contextmanager
def _temporary_name(folder: int, made: set[bytes]) -> Iterator[str]:
    name = _TEMPORARY + os.urandom(8).hex()
    made.add(name.encode())
    try:
        yield name
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)


@contextlib.contextmanager
def _new_file(folder: int, made: set[bytes]) -> Iterator[int]:
    """With no name, where the file system can, so that a kill during the copy leaves nothing."""
    with contextlib.ExitStack() as held:
        try:
            fd = os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o600, dir_fd=folder)
            made.add(b"#%d" % os.fstat(fd).st_ino)  # as inotify calls it
        except OSError as error:
            if error.errno != errno.EOPNOTSUPP:
                raise
            name = held.enter_context(_temporary_name(folder, made))
            fd = os.open(name, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600, dir_fd=folder)
        yield held.enter_context(closing_fd(fd))


@contextlib.contextmanager
def _linked_beside(path: str, fd: int, made: set[bytes]) -> Iterator[tuple[int, str]]:
    with folder_on_host(os.path.dirname(path)) as folder, _temporary_name(folder, made) as name:
        os.link(f"/proc/self/fd/{fd}", name, dst_dir_fd=folder, follow_symlinks=True)
        yield folder, name


def _fill(copy: int, original: int) -> None:
    status, new = os.fstat(original), os.fstat(copy)
    copy_with_holes(original, copy, status.st_size)
    if (new.st_uid, new.st_gid) != (status.st_uid, status.st_gid):
        os.fchown(copy, status.st_uid, status.st_gid)
    wanted = {name: os.getxattr(original, name) for name in _attribute_names(original)}
    # An ACL comes last, as it can take away our right to set the others. One that was inherited goes.
    for name in sorted({*wanted, *_attribute_names(copy)}, key=lambda name: name.startswith("system.")):
        try:
            if name in wanted:
                os.setxattr(copy, name, wanted[name])
            else:
                os.removexattr(copy, name)
        except OSError:
            if not name.startswith("security."):  # those are the system's to give
                raise
    os.fchmod(copy, stat.S_IMODE(status.st_mode))
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
    if os.fstat(original).st_mtime_ns != status.st_mtime_ns:
        raise OSError(errno.EBUSY, "it changed while it was copied")


def _attribute_names(fd: int) -> list[str]:
    try:
        return os.listxattr(fd)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return []
