"""File access under a folder that the sandbox can write: no link is followed and no FIFO is opened."""

import contextlib
import ctypes
import errno
import os
import stat
import struct
from collections.abc import Iterator

from sandbox.core.linux.descriptors import closing_fd
from sandbox.core.linux.libc import checked, libc
from sandbox.core.linux.lookup import PATH_MAX

_OPENAT2 = 437  # calls added since Linux 5.1 have one number on every architecture
_RESOLVE_NO_SYMLINKS, _RESOLVE_BENEATH, _RESOLVE_IN_ROOT = 0x04, 0x08, 0x10
_AT_SYMLINK_NOFOLLOW = 0x100
_OPEN_HOW = struct.Struct("QQQ")  # flags, mode, resolve
_HOW_SIZE = ctypes.c_size_t(_OPEN_HOW.size)
_WITHOUT_LINKS = _OPEN_HOW.pack(os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS)
_STAY_BENEATH = _RESOLVE_NO_SYMLINKS | _RESOLVE_BENEATH
_syscall = libc.syscall


def _openat2(dir_fd: int, path: bytes, flags: int, mode: int, resolve: int) -> int:
    how = _OPEN_HOW.pack(flags | os.O_CLOEXEC, mode if flags & os.O_CREAT else 0, resolve)
    while True:
        try:
            return checked(_syscall(_OPENAT2, dir_fd, path or b".", how, _HOW_SIZE))
        except OSError as error:
            # EAGAIN: a rename elsewhere raced with a "..", and the kernel asks for another try.
            has_raced = error.errno == errno.EAGAIN and resolve == _RESOLVE_IN_ROOT
            if error.errno != errno.EINTR and not has_raced:
                raise OSError(error.errno, error.strerror, os.fsdecode(path)) from None


def open_beneath(dir_fd: int, relative_path: str | bytes, flags: int, mode: int = 0) -> int:
    """Fails with ELOOP at any link. The path may be longer than PATH_MAX."""
    path = os.fsencode(relative_path)
    if len(path) < PATH_MAX:
        return _openat2(dir_fd, path, flags, mode, _STAY_BENEATH)
    with contextlib.ExitStack() as steps:
        while len(path) >= PATH_MAX and (cut := path.rfind(b"/", 0, PATH_MAX - 1)) > 0:
            dir_fd = _openat2(dir_fd, path[:cut], os.O_PATH | os.O_DIRECTORY, 0, _STAY_BENEATH)
            steps.callback(os.close, dir_fd)
            path = path[cut + 1 :]
        return _openat2(dir_fd, path, flags, mode, _STAY_BENEATH)


@contextlib.contextmanager
def folder_on_host(path: str) -> Iterator[int]:
    """An absolute path, which fails with ELOOP at any link."""
    with (
        closing_fd(os.open("/", os.O_PATH)) as root,
        closing_fd(open_beneath(root, path[1:], os.O_PATH | os.O_DIRECTORY)) as folder,
    ):
        yield folder


def open_in_root(root_fd: int, path: str | bytes, flags: int) -> int:
    """Follows links as a process whose root is `root_fd` would."""
    return _openat2(root_fd, os.fsencode(path), flags, 0, _RESOLVE_IN_ROOT)


def exists_plainly(dir_fd: int, relative_path: bytes) -> bool | None:
    """Whether the path exists, or None if the way to it holds a link or is barred."""
    fd = _syscall(_OPENAT2, dir_fd, relative_path, _WITHOUT_LINKS, _HOW_SIZE)
    if fd < 0:
        return False if ctypes.get_errno() == errno.ENOENT else None
    os.close(fd)
    return True


def lookup_error(dir_fd: int, relative_path: bytes) -> int:
    """0 if the name itself exists, and else the errno."""
    return libc.faccessat(dir_fd, relative_path, os.F_OK, _AT_SYMLINK_NOFOLLOW) and ctypes.get_errno()


def read_regular(dir_fd: int, relative_path: str | bytes, limit: int) -> bytes:
    return _read_and_close(open_beneath(dir_fd, relative_path, os.O_PATH), relative_path, limit)


def read_in_root(root_fd: int, path: str, limit: int) -> bytes:
    return _read_and_close(open_in_root(root_fd, path, os.O_PATH), path, limit)


def read_file(path: str, limit: int) -> bytes:
    """For the user's own files, which may be links into a dotfiles repository."""
    return _read_and_close(os.open(path, os.O_PATH), path, limit)


def _read_and_close(handle: int, name: str | bytes, limit: int) -> bytes:
    try:
        if not stat.S_ISREG(os.fstat(handle).st_mode):
            raise OSError(errno.EINVAL, "not a regular file", os.fsdecode(name))
        with open(f"/proc/self/fd/{handle}", "rb") as file:
            data = file.read(min(limit, os.fstat(handle).st_size) + 1)
    finally:
        os.close(handle)
    if len(data) > limit:
        raise OSError(errno.EFBIG, f"larger than the limit of {limit:,} bytes", os.fsdecode(name))
    return data


def make_folders(dir_fd: int, relative_path: str | bytes, mode: int = 0o777) -> int:
    """Like `mkdir -p`. Returns a descriptor of the last folder."""
    fd = open_beneath(dir_fd, ".", os.O_RDONLY | os.O_DIRECTORY)
    for name in filter(None, os.fsencode(relative_path).split(b"/")):
        try:
            with contextlib.suppress(FileExistsError):
                os.mkdir(name, mode, dir_fd=fd)
            child = open_beneath(fd, name, os.O_RDONLY | os.O_DIRECTORY)
        finally:
            os.close(fd)
        fd = child
    return fd


def remove_tree(path: str, dir_fd: int | None = None) -> None:
    """Removes a file or a folder of any depth and any modes. A missing one is no error."""
    try:
        os.unlink(path, dir_fd=dir_fd)
        return
    except FileNotFoundError:
        return
    except IsADirectoryError:
        fd = _enter(path, dir_fd)
    # One descriptor at a time, and no recursion. Each level remembers who its parent was.
    levels: list[tuple[os.stat_result, str, list[str]]] = []
    try:
        names = os.listdir(fd)
        while names or levels:
            if not names:
                expected, name, names = levels.pop()
                fd, child = os.open("..", os.O_RDONLY | os.O_DIRECTORY, dir_fd=fd), fd
                os.close(child)
                if not os.path.samestat(expected, os.fstat(fd)):
                    raise OSError(errno.ESTALE, "moved while it was being removed", path)
                os.rmdir(name, dir_fd=fd)
                continue
            name = names.pop()
            try:
                os.unlink(name, dir_fd=fd)
            except FileNotFoundError:
                pass
            except IsADirectoryError:
                levels.append((os.fstat(fd), name, names))
                fd, parent = _enter(name, fd), fd
                os.close(parent)
                names = os.listdir(fd)
    finally:
        os.close(fd)
    os.rmdir(path, dir_fd=dir_fd)


def _enter(name: str, dir_fd: int | None) -> int:
    with closing_fd(os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=dir_fd)) as handle:
        os.chmod(f"/proc/self/fd/{handle}", 0o700)
        return os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=handle)
