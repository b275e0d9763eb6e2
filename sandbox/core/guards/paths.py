"""Turns the path in a paused call into the real path that the kernel will reach, in the sandbox's view."""

import contextlib
import errno
import functools
import os
import re
import stat

from sandbox.core.guards.tasks import Task
from sandbox.core.linux.beneath import exists_plainly, lookup_error, open_beneath, open_in_root, read_in_root
from sandbox.core.linux.links import resolve
from sandbox.core.linux.process import pidfd_getfd

AT_FDCWD = 0xFFFFFF9C  # -100, as the low 32 bits of an argument
LONG = 4000

# The call meets the same error, unless it starts from an open folder: see `_require_way_to`.
_OUT_OF_REACH = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.ENAMETOOLONG)
_SLASH = ord("/")  # `in` finds a number several times sooner than a string
_NO_NAMES = frozenset((b"", b".", b".."))
_DESCRIPTOR = re.compile(rb"/proc/(\d+)/fd/(\d+)")

AtPath = tuple[int, bytes]  # as a call gives it: a folder's descriptor, and a path from there
# The real folder (empty for `/`), the last name, which is not followed, and whether it exists.
Located = tuple[bytes, bytes, bool]


class PathResolver:
    def __init__(self, root: int) -> None:
        self.root = root

    def of_descriptor(self, task: Task, fd: int) -> bytes:
        """A pipe or a socket gives a name with no leading slash. Raises OSError for a bad descriptor."""
        link = b"cwd" if fd == AT_FDCWD else b"fd/%d" % fd
        try:
            return os.readlink(link, dir_fd=task.proc)
        except FileNotFoundError:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF)) from None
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

    def locate(self, task: Task, fd: int, raw: bytes, is_likely: bool = False) -> Located:
        """`is_likely` to exist, it is first looked up in a quicker way that gives no errno."""
        base = None
        if raw[:1] != b"/":
            base = self.of_descriptor(task, fd).rstrip(b"/")
            if _SLASH not in raw and raw not in _NO_NAMES:
                path = base + b"/" + raw
                if is_likely and os.access(path[1:], os.F_OK, dir_fd=self.root, follow_symlinks=False):
                    return base, raw, True
                if (error := self._lookup(path)) == errno.EACCES:
                    self._require_way_to(base)
                return base, raw, not error
            raw = base + b"/" + raw.removeprefix(b"./")
        folder, _, name = raw.rpartition(b"/")
        is_named = name not in _NO_NAMES
        if is_named and _is_tidy(folder) and (exists := exists_plainly(self.root, raw[1:])) is not None:
            return folder, name, exists
        if base:
            self._require_way_to(base)
        if is_named and (real := self._real_folder(folder)):
            folder = real.rstrip(b"/")
            return folder, name, self.exists(folder + b"/" + name)
        folder, _, name = (path := self.real(task, raw, follow=False)).rpartition(b"/")
        return folder, name, self.exists(path)

    def locate_both(self, task: Task, source: AtPath, target: AtPath) -> tuple[bytes, bytes, Located]:
        """A file is mostly renamed or linked within its folder, which is then looked up once."""
        located = self.locate(task, *target)
        (way, slash, name), other = source[1].rpartition(b"/"), target[1].rpartition(b"/")
        if source[0] == target[0] and (way, slash) == other[:2] and _NO_NAMES.isdisjoint((name, other[2])):
            return located[0], name, located
        return *self.locate(task, *source)[:2], located

    def look(
        self, task: Task, folder: bytes, name: bytes, exists: bool, follow: bool
    ) -> tuple[bytes, bytes, os.stat_result | None]:
        """The folder, name and status of what was located, or of where it leads."""
        found = self.status(path := folder + b"/" + name) if exists else None
        if follow and found and stat.S_ISLNK(found.st_mode):
            folder, _, name = (path := self.real(task, path)).rpartition(b"/")
            found = self.status(path)
        return folder, name, found

    def follow(self, task: Task, fd: int, raw: bytes) -> tuple[bytes, int]:
        """The real path with every link followed, and its mode."""
        folder, name, found = self.look(task, *self.locate(task, fd, raw), follow=True)
        return folder + b"/" + name, found.st_mode if found else 0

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
        return resolve(path, functools.partial(self._target, task), follow)

    def mode(self, path: bytes) -> int:
        """Of the path itself, or 0 where there is none."""
        return found.st_mode if (found := self.status(path)) else 0

    def status(self, path: bytes) -> os.stat_result | None:
        try:
            if len(path) < LONG:
                return os.lstat(path[1:] or b".", dir_fd=self.root)
            fd = open_beneath(self.root, path[1:], os.O_PATH | os.O_NOFOLLOW)
        except OSError as error:
            if error.errno not in _OUT_OF_REACH:
                raise
            return None
        found = os.fstat(fd)
        os.close(fd)
        return found

    def status_of_descriptor(self, task: Task, fd: int) -> os.stat_result | None:
        """None where /proc does not show it."""
        try:
            return os.stat(b"fd/%d" % fd, dir_fd=task.proc)
        except OSError:
            return None

    def exists(self, path: bytes) -> bool:
        return not self._lookup(path)

    def _lookup(self, path: bytes) -> int:
        """0 if the name exists, and else the errno."""
        if len(path) < LONG:
            error = lookup_error(self.root, path[1:] or b".")
        else:
            try:
                os.close(open_beneath(self.root, path[1:], os.O_PATH | os.O_NOFOLLOW))
                return 0
            except OSError as failure:
                error = failure.errno or errno.EIO
        if error and error not in _OUT_OF_REACH:
            raise OSError(error, os.strerror(error), path)
        return error

    def _require_way_to(self, opened: bytes) -> None:
        """What a process has open works for it even below a folder that was locked since. We cannot look."""
        if self._lookup(opened) == errno.EACCES:
            raise PermissionError(errno.EACCES, "it starts below a folder that has no search permission")

    def read(self, path: str, limit: int = 1 << 20) -> bytes | None:
        try:
            return read_in_root(self.root, path, limit)
        except (OSError, ValueError):
            return None

    def _target(self, task: Task, path: bytes) -> bytes | None:
        if path in (b"/proc/self", b"/proc/thread-self"):
            return b"%d" % task.process.inner_pid
        try:
            target = self._read_link(task, path)
        except OSError as error:
            if error.errno not in (errno.EBADF, errno.ENOENT):
                raise
            return None
        if target and target.startswith(b"/") and path.startswith(b"/proc/"):
            self._require_way_to(target)  # the kernel jumps straight to what is open
        return target

    def _read_link(self, task: Task, path: bytes) -> bytes | None:
        if (own := _DESCRIPTOR.fullmatch(path)) and int(own[1]) == task.process.inner_pid:
            return self.of_descriptor(task, int(own[2]))
        if not stat.S_ISLNK(self.mode(path)):
            return None
        link = open_beneath(self.root, path[1:], os.O_PATH | os.O_NOFOLLOW)
        try:
            return os.readlink(b"", dir_fd=link)
        finally:
            os.close(link)


@functools.lru_cache(maxsize=512)
def _is_tidy(folder: bytes) -> bool:
    return _NO_NAMES.isdisjoint(folder.split(b"/")[1:])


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
