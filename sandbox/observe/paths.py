"""Turns the path in a paused call into the real path that the kernel will reach, in the sandbox's view."""

import contextlib
import errno
import os
import re
import stat

from sandbox.linux.beneath import is_plain_folder, open_beneath, open_in_root, read_in_root
from sandbox.linux.process import pidfd_getfd
from sandbox.observe.tasks import Task

AT_FDCWD = 0xFFFFFF9C  # -100, as the low 32 bits of an argument
LONG = 4000

_MOST_LINKS = 40
_NO_NAMES = frozenset((b"", b".", b".."))
_DESCRIPTOR = re.compile(rb"/proc/(\d+)/fd/(\d+)")
_is_untidy = re.compile(rb"/\.{0,2}(?:/|\Z)").search


class Paths:
    def __init__(self, root: int) -> None:
        self.root = root

    def of_descriptor(self, task: Task, fd: int) -> bytes:
        """A pipe or a socket gives a name with no leading slash. Raises OSError for a bad descriptor."""
        link = b"cwd" if fd == AT_FDCWD else b"fd/%d" % fd
        try:
            return os.readlink(link, dir_fd=task.proc)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.ENAMETOOLONG):
                raise
        # The `fd` folder of a non-dumpable process is closed to us, but its descriptors are not.
        copy = (
            os.open(link, os.O_PATH, dir_fd=task.proc)
            if fd == AT_FDCWD
            else pidfd_getfd(task.process.pid, fd)
        )
        try:
            return _path_of(copy)
        finally:
            os.close(copy)

    def locate(self, task: Task, fd: int, raw: bytes) -> tuple[bytes, bytes]:
        """The real folder (empty for `/`) and the last name, which is not followed."""
        if raw[:1] != b"/":
            base = self.of_descriptor(task, fd)
            if b"/" not in raw and raw not in _NO_NAMES and base != b"/":
                return base, raw
            raw = base + b"/" + raw.removeprefix(b"./")
        folder, _, name = raw.rpartition(b"/")
        if _is_untidy(raw) or not is_plain_folder(self.root, folder[1:]):
            if name not in _NO_NAMES and (real := self._real_folder(folder)):
                return real.rstrip(b"/"), name
            folder, _, name = self.real(task, raw, follow=False).rpartition(b"/")
        return folder, name

    def locate_both(
        self, task: Task, first: tuple[int, bytes], second: tuple[int, bytes]
    ) -> tuple[bytes, bytes, bytes, bytes]:
        """A file is mostly renamed or linked within its folder, which is then looked up once."""
        folder, name = self.locate(task, *first)
        (way, slash, last), other = first[1].rpartition(b"/"), second[1].rpartition(b"/")
        if first[0] == second[0] and (way, slash) == other[:2] and _NO_NAMES.isdisjoint((last, other[2])):
            return folder, name, folder, other[2]
        return folder, name, *self.locate(task, *second)

    def _real_folder(self, folder: bytes) -> bytes | None:
        """The kernel's own answer. It has none for a missing folder, or a way through /proc/self."""
        try:
            fd = open_in_root(self.root, folder, os.O_PATH | os.O_DIRECTORY)
        except OSError:
            return None
        try:
            return _path_of(fd)
        finally:
            os.close(fd)

    def real(self, task: Task, path: bytes, follow: bool = True) -> bytes:
        """One name at a time. What is missing is kept as spelled."""
        real, links, pending = b"", 0, path.rstrip(b"/").split(b"/")[::-1]
        while pending:
            name = pending.pop()
            if name == b"..":
                real = real.rpartition(b"/")[0]
            elif name not in (b"", b"."):
                wanted = (pending or follow) and links < _MOST_LINKS
                if target := self._target(task, real + b"/" + name) if wanted else None:
                    links += 1
                    pending += target.split(b"/")[::-1]
                    real = b"" if target.startswith(b"/") else real
                else:
                    real += b"/" + name
        return real or b"/"

    def mode(self, path: bytes) -> int:
        """Of the path itself, or 0 where there is none."""
        try:
            if len(path) < LONG:
                return os.lstat(path[1:] or b".", dir_fd=self.root).st_mode
            fd = open_beneath(self.root, path[1:], os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            return 0
        mode = os.fstat(fd).st_mode
        os.close(fd)
        return mode

    def exists(self, path: bytes) -> bool:
        if len(path) >= LONG:
            return self.mode(path) != 0
        return os.access(path[1:] or b".", os.F_OK, dir_fd=self.root, follow_symlinks=False)

    def read(self, path: str, limit: int = 1 << 20) -> bytes | None:
        try:
            return read_in_root(self.root, path, limit)
        except (OSError, ValueError):
            return None

    def _target(self, task: Task, path: bytes) -> bytes | None:
        if path in (b"/proc/self", b"/proc/thread-self"):
            return b"%d" % task.process.inner_pid
        with contextlib.suppress(OSError):
            if (own := _DESCRIPTOR.fullmatch(path)) and int(own[1]) == task.process.inner_pid:
                return self.of_descriptor(task, int(own[2]))
            if stat.S_ISLNK(self.mode(path)):
                link = open_beneath(self.root, path[1:], os.O_PATH | os.O_NOFOLLOW)
                try:
                    return os.readlink(b"", dir_fd=link)
                finally:
                    os.close(link)
        return None


def _path_of(fd: int) -> bytes:
    """The kernel spells no path longer than a page, so a deep folder is named by climbing from it."""
    with contextlib.suppress(OSError):
        return os.readlink(b"/proc/self/fd/%d" % fd)
    names: list[bytes] = []
    fd = os.dup(fd)
    try:
        while True:
            try:
                return b"/".join([os.readlink(b"/proc/self/fd/%d" % fd), *reversed(names)])
            except OSError as error:
                if error.errno != errno.ENAMETOOLONG or not stat.S_ISDIR(os.fstat(fd).st_mode):
                    raise
            inode = os.fstat(fd).st_ino
            fd, child = os.open("..", os.O_RDONLY | os.O_DIRECTORY, dir_fd=fd), fd
            os.close(child)
            with os.scandir(fd) as entries:
                names.append(next((os.fsencode(e.name) for e in entries if e.inode() == inode), b"(deleted)"))
    finally:
        os.close(fd)
