"""Moves a tree of any depth and any modes out of a folder that the sandbox can write."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator

from sandbox.core.linux import detours
from sandbox.core.linux.beneath import open_beneath
from sandbox.core.linux.copying import copy_with_holes
from sandbox.core.linux.descriptors import closing_fd

_FOLDER = os.O_RDONLY | os.O_DIRECTORY
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


@contextlib.contextmanager
def _borrowed(handle: int, needed: int) -> Iterator[None]:
    """Gives a file of ours the permissions that it lacks, for a while."""
    status = os.fstat(handle)
    if status.st_mode & needed == needed or status.st_uid != os.geteuid():
        yield
        return
    os.chmod(f"/proc/self/fd/{handle}", stat.S_IMODE(status.st_mode) | needed)
    try:
        yield
    finally:
        os.chmod(f"/proc/self/fd/{handle}", stat.S_IMODE(status.st_mode))


@contextlib.contextmanager
def folder_opened_up(path: str, may_change: Callable[[str], bool]) -> Iterator[int]:
    """Like `folder_on_host`, but meanwhile the folder can be changed, and those above it entered."""
    with contextlib.ExitStack() as borrowed:
        fd, reached = os.open("/", os.O_PATH), ""
        try:
            for name in filter(None, path.split("/")):
                reached += "/" + name
                fd, above = open_beneath(*detours.at(reached) or (fd, name), os.O_PATH | os.O_DIRECTORY), fd
                os.close(above)
                needed = stat.S_IRWXU if reached == path else stat.S_IXUSR
                if os.fstat(fd).st_mode & needed != needed and may_change(reached):
                    borrowed.callback(os.close, held := os.dup(fd))
                    borrowed.enter_context(_borrowed(held, needed))
            yield fd
        finally:
            os.close(fd)


def move_out(parent: int, name: str, destination: str) -> None:
    """Into `destination`, a folder of ours. After an error, each file is still in one place or the other."""
    try:
        os.rename(name, f"{destination}/{name}", src_dir_fd=parent)
    except OSError:  # another file system, or Landlock
        with closing_fd(os.open(destination, _FOLDER)) as target:
            _move_by_copying(parent, target, name)


def _move_by_copying(source: int, target: int, top: str) -> None:
    """A file goes once its copy is on disk, and a folder once it is empty."""
    pending = [(top, False)]
    while pending:
        path, is_emptied = pending.pop()
        folder, name = os.path.split(path)
        with (
            closing_fd(open_beneath(source, folder, os.O_PATH | os.O_DIRECTORY)) as old,
            closing_fd(open_beneath(target, folder, _FOLDER)) as new,
            closing_fd(open_beneath(old, name, os.O_PATH | os.O_NOFOLLOW)) as handle,
        ):
            status = os.fstat(handle)
            if is_emptied:
                os.rmdir(name, dir_fd=old)
            elif stat.S_ISDIR(status.st_mode):
                if status.st_mode & stat.S_IRWXU != stat.S_IRWXU and status.st_uid == os.geteuid():
                    os.chmod(f"/proc/self/fd/{handle}", stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
                os.mkdir(name, 0o700, dir_fd=new)
                os.fsync(new)
                pending.append((path, True))
                pending += ((f"{path}/{child}", False) for child in os.listdir(f"/proc/self/fd/{handle}"))
            else:
                _copy(handle, status, new, name)
                if _version(os.lstat(name, dir_fd=old)) != _version(status):
                    raise OSError(errno.EBUSY, "it changed while it was copied", path)
                os.unlink(name, dir_fd=old)


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _copy(handle: int, status: os.stat_result, folder: int, name: str) -> None:
    """FIFOs and sockets hold nothing to keep."""
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink("", dir_fd=handle), name, dir_fd=folder)
    elif stat.S_ISREG(status.st_mode):
        with _borrowed(handle, stat.S_IRUSR):
            original = os.open(f"/proc/self/fd/{handle}", os.O_RDONLY)
        with closing_fd(original), closing_fd(open_beneath(folder, name, _NEW_FILE, 0o600)) as copy:
            try:
                _copy_content(original, copy, status)
            except OSError:
                os.unlink(name, dir_fd=folder)
                raise
    os.fsync(folder)


def _copy_content(original: int, copy: int, status: os.stat_result) -> None:
    copy_with_holes(original, copy, status.st_size)
    os.fchmod(copy, status.st_mode & 0o777 | stat.S_IRUSR)
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
    os.fsync(copy)
