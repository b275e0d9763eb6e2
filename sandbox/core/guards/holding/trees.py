"""Lists, reads and writes one side of a held path. No link is followed, since the sandbox writes the copy."""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sandbox.core.digests import sha256
from sandbox.core.guards.holding.waiting import EXECUTABLE, LINK, PLAIN, HeldFile
from sandbox.core.linux.beneath import make_folders, open_beneath, read_regular
from sandbox.core.linux.descriptors import closing_fd
from sandbox.core.linux.leases import has_writers
from sandbox.core.walls import holding

MOST_ENTRIES, MOST_BYTES = 4 * holding.MOST_ENTRIES, 4 * holding.MOST_BYTES  # room to grow after the launch

_CLOCK_STEP_NS = 20_000_000  # a file that is newer can change again and keep its times


class FileContent(NamedTuple):
    mode: int  # with its type
    data: bytes  # or a link's target
    mtime_ns: int | None = None

    @property
    def summary(self) -> HeldFile:
        mode = LINK if stat.S_ISLNK(self.mode) else EXECUTABLE if self.mode & stat.S_IXUSR else PLAIN
        return HeldFile(mode, sha256(self.data).hexdigest())


class TreeListing(NamedTuple):
    """By name: empty for the top itself, and else with a leading slash."""

    files: dict[str, HeldFile]
    folders: set[str]
    busy: set[str]  # open for writing


class HeldTree:
    def __init__(self, root: int, top: str, is_skipped: Callable[[str], bool] = lambda _: False) -> None:
        self._root, self._top, self._is_skipped = root, top[1:], is_skipped
        self._summaries: dict[str, tuple[tuple[int, ...], HeldFile]] = {}

    def scan(self, notes_writers: bool = False) -> TreeListing:
        """Reads only what has changed. Raises OSError where it cannot look, and past the limits."""
        listing, size, now = TreeListing({}, set(), set()), 0, time.time_ns()
        for name, status in self._walk(listing.folders):
            if (size := size + status.st_size) > MOST_BYTES:
                raise OSError(errno.EFBIG, f"it holds over {MOST_BYTES >> 20} MiB")
            stamp = (status.st_ino, status.st_mode, status.st_size, status.st_ctime_ns)
            if (known := self._summaries.get(name)) is None or known[0] != stamp:
                try:
                    if notes_writers and self._is_being_written(name, status):
                        listing.busy.add(name)
                        continue
                    summary = self.read(name).summary
                except FileNotFoundError:
                    continue
                is_settled = now - status.st_ctime_ns > _CLOCK_STEP_NS
                known = self._summaries[name] = (stamp if is_settled else (), summary)
            listing.files[name] = known[1]
        return listing

    def status(self, name: str) -> os.stat_result | None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), self._place(name) as (folder, last):
            return os.lstat(last, dir_fd=folder)
        return None

    def read(self, name: str) -> FileContent:
        with self._place(name) as (folder, last):
            status = os.lstat(last, dir_fd=folder)
            is_link = stat.S_ISLNK(status.st_mode)
            data = (
                os.fsencode(os.readlink(last, dir_fd=folder))
                if is_link
                else read_regular(folder, last, MOST_BYTES)
            )
        return FileContent(status.st_mode, data, status.st_mtime_ns)

    def create(self, name: str, content: FileContent) -> None:
        with self._place(name) as (folder, last):
            if stat.S_ISLNK(content.mode):
                os.symlink(content.data, last, dir_fd=folder)
            else:
                _fill(open_beneath(folder, last, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), content)

    def write(self, name: str, content: FileContent) -> None:
        """The top is overwritten, since a rename would lift its mount. Anything else is replaced at once."""
        if not name:
            self._overwrite_top(content)
            return
        with self._place(name) as (folder, last):
            temporary = f".sandbox-{os.urandom(4).hex()}"
            try:
                self.create(f"{name.rpartition('/')[0]}/{temporary}", content)
                os.rename(temporary, last, src_dir_fd=folder, dst_dir_fd=folder)
            except OSError:
                with contextlib.suppress(OSError):
                    os.unlink(temporary, dir_fd=folder)
                raise

    def _overwrite_top(self, content: FileContent) -> None:
        with closing_fd(open_beneath(self._root, self._top, os.O_PATH)) as handle:
            if not stat.S_ISREG(os.fstat(handle).st_mode) or not stat.S_ISREG(content.mode):
                raise OSError(errno.EBUSY, "it would change its type")
            os.chmod(f"/proc/self/fd/{handle}", content.mode & 0o777 | stat.S_IWUSR)
            _fill(os.open(f"/proc/self/fd/{handle}", os.O_WRONLY), content)

    def remove(self, name: str, is_folder: bool = False) -> None:
        with self._place(name) as (folder, last):
            (os.rmdir if is_folder else os.unlink)(last, dir_fd=folder)

    def make_folder(self, name: str) -> None:
        with closing_fd(open_beneath(self._root, self._top, os.O_PATH | os.O_DIRECTORY)) as top:
            os.close(make_folders(top, name))

    def is_empty(self, name: str = "") -> bool:
        with self._place(name) as (folder, last), _listed(folder, last) as entries:
            return not entries

    def _walk(self, folders: set[str]) -> Iterator[tuple[str, os.stat_result]]:
        """FIFOs and sockets hold nothing to copy."""
        top, room = self.status(""), MOST_ENTRIES
        pending = [("", top)] if top else []
        while pending:
            name, status = pending.pop()
            if stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                yield name, status
            elif stat.S_ISDIR(status.st_mode):
                with contextlib.suppress(FileNotFoundError), _listed(self._root, self._top + name) as entries:
                    folders.add(name)
                    if (room := room - len(entries)) < 0:
                        raise OSError(errno.EFBIG, f"it holds over {MOST_ENTRIES:,} entries")
                    for entry in entries:
                        with contextlib.suppress(FileNotFoundError):
                            if not self._is_skipped(child := f"{name}/{entry.name}"):
                                pending.append((child, entry.stat(follow_symlinks=False)))

    def _is_being_written(self, name: str, status: os.stat_result) -> bool:
        if not stat.S_ISREG(status.st_mode):
            return False
        with closing_fd(open_beneath(self._root, self._top + name, os.O_RDONLY | os.O_NONBLOCK)) as fd:
            return bool(has_writers(fd))

    @contextlib.contextmanager
    def _place(self, name: str) -> Iterator[tuple[int, str]]:
        parent, _, last = (self._top + name).rpartition("/")
        folder = open_beneath(self._root, parent, os.O_PATH | os.O_DIRECTORY)
        try:
            yield folder, last
        finally:
            os.close(folder)


def mode_for(wanted: int, present: int | None) -> int:
    """Only the executable bit is known, so the sandbox chooses nothing else."""
    if stat.S_ISLNK(wanted):
        return wanted
    plain = present & 0o666 if present and stat.S_ISREG(present) else 0o644
    return stat.S_IFREG | plain | ((plain & 0o444) >> 2 if wanted & stat.S_IXUSR else 0)


@contextlib.contextmanager
def _listed(parent: int, path: str) -> Iterator[list[os.DirEntry[str]]]:
    fd = open_beneath(parent, path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield list(os.scandir(fd))
    finally:
        os.close(fd)


def _fill(fd: int, content: FileContent) -> None:
    """One write covers all of the old text, so that its tail never follows the new."""
    with open(fd, "wb") as file:
        file.write(content.data.ljust(os.fstat(fd).st_size, b"\n"))
        file.truncate(len(content.data))
        os.fchmod(fd, content.mode & 0o777)
        if content.mtime_ns is not None:
            os.utime(fd, ns=(content.mtime_ns, content.mtime_ns))
