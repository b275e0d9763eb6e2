"""Reads and writes in a private home, where the sandbox may have left links, FIFOs and closed folders."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

from sandbox.agents import documents
from sandbox.agents.documents import SettingsDocument
from sandbox.core.linux.beneath import open_beneath, read_regular, remove_tree

_LARGEST_DOCUMENT = 4 << 20


class PrivateHome:
    def __init__(self, path: str) -> None:
        self._fd = os.open(path, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)

    def close(self) -> None:
        os.close(self._fd)

    def status(self, path: str) -> os.stat_result | None:
        try:
            fd = open_beneath(self._fd, path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            return None
        try:
            return os.fstat(fd)
        finally:
            os.close(fd)

    def document(self, path: str) -> SettingsDocument | None:
        """Empty if there is nothing at the path. None if what is there is no readable settings file."""
        try:
            return documents.parse(path, read_regular(self._fd, path, _LARGEST_DOCUMENT), hostile=True)
        except FileNotFoundError:
            return {}
        except (OSError, ValueError):
            return None

    def write(self, path: str, data: bytes, mode: int = 0o600, mtime_ns: int | None = None) -> None:
        """Replaces whatever is in the way."""
        folder, name = os.path.split(path)
        temporary = f".{os.urandom(8).hex()}.tmp"
        with self._folder(folder) as fd:
            try:
                with open(
                    os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=fd), "wb"
                ) as file:
                    file.write(data)
                if mtime_ns is not None:
                    os.utime(temporary, ns=(mtime_ns, mtime_ns), dir_fd=fd, follow_symlinks=False)
                try:
                    os.rename(temporary, name, src_dir_fd=fd, dst_dir_fd=fd)
                except IsADirectoryError:
                    remove_tree(name, fd)
                    os.rename(temporary, name, src_dir_fd=fd, dst_dir_fd=fd)
            except OSError:
                remove_tree(temporary, fd)
                raise

    def remove(self, path: str) -> None:
        if self.status(path):
            with self._folder(os.path.dirname(path)) as fd:
                remove_tree(os.path.basename(path), fd)

    @contextlib.contextmanager
    def _folder(self, path: str) -> Iterator[int]:
        with contextlib.ExitStack() as opened:
            fd = self._fd
            _make_usable(fd)
            for name in filter(None, path.split("/")):
                fd = _enter(fd, name)
                opened.callback(os.close, fd)
                _make_usable(fd)
            yield fd


def _enter(parent: int, name: str) -> int:
    try:
        return open_beneath(parent, name, os.O_PATH | os.O_DIRECTORY)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise
        if error.errno != errno.ENOENT:
            os.unlink(name, dir_fd=parent)
    with contextlib.suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=parent)
    return open_beneath(parent, name, os.O_PATH | os.O_DIRECTORY)


def _make_usable(fd: int) -> None:
    if os.fstat(fd).st_mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(f"/proc/self/fd/{fd}", 0o700)
