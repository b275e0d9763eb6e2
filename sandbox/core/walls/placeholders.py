"""Empty mount points on the host: the one trace that a session leaves in a project while it runs.

Each is noted in the state folder before it is made. The sessions that use it share a lock on that note,
and whoever finds the note unlocked removes the mount point, if it is still empty.
"""

import contextlib
import os
import stat

from sandbox.core.digests import path_digest
from sandbox.core.globs import lineage
from sandbox.core.linux import locks, lookup
from sandbox.core.linux.barriers import entries_of
from sandbox.core.linux.beneath import folder_on_host, open_beneath

_HEADER = b"1\0"  # the format's version; the path follows


class Placeholders:
    def __init__(self, state: str) -> None:
        self._folder = f"{state}/mount-points"
        self._locks: dict[str, int] = {}

    def __contains__(self, path: str) -> bool:
        return path in self._locks

    def make(self, path: str, is_folder: bool) -> None:
        """Raises FileExistsError for a path that is there, and is no other session's mount point."""
        if self.join(path) and os.path.lexists(path):
            return
        if os.path.lexists(path):
            raise FileExistsError(path)
        os.makedirs(self._folder, 0o700, exist_ok=True)
        while not self._lock(path, os.O_CREAT):
            pass  # it was being swept
        os.pwrite(self._locks[path], _HEADER + os.fsencode(path), 0)
        parent, name = os.path.split(path)
        try:
            with folder_on_host(parent) as folder:
                if is_folder:
                    os.mkdir(name, dir_fd=folder)
                else:
                    os.close(open_beneath(folder, name, os.O_CREAT | os.O_EXCL, 0o666))
        except OSError:
            self.keep(path)
            raise

    def provide(self, path: str, is_folder: bool) -> None:
        """Makes what is missing of the path, and of the folders above it."""
        for each in reversed(list(lineage(path))):
            self.join(each)
            if not lookup.exists(each):
                self.make(each, is_folder or each != path)

    def join(self, path: str) -> bool:
        """True if it is a mount point that a session made. It then stays until we are done with it too."""
        with contextlib.suppress(FileNotFoundError):
            return self._lock(path, 0)
        return False

    def keep(self, path: str) -> None:
        """It has become a file or folder of the project."""
        if path in self._locks:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._note_of(path))
            os.close(self._locks.pop(path))

    def release(self, *paths: str) -> None:
        """Those paths, or else all."""
        if released := [self._locks.pop(path) for path in paths or list(self._locks) if path in self._locks]:
            for fd in released:
                os.close(fd)
            self.sweep()

    def sweep(self) -> None:
        """Removes what no session uses any more."""
        with contextlib.ExitStack() as held:
            unused = []
            for entry in entries_of(self._folder):
                with contextlib.suppress(OSError):
                    note = held.enter_context(open(locks.hold(entry.path, wait=False), "rb"))
                    unused.append((note.read(), entry.path))
            for text, name in sorted(unused, reverse=True):  # the deepest first
                with contextlib.suppress(OSError):
                    if text.startswith(_HEADER):
                        _remove_if_empty(os.fsdecode(text[len(_HEADER) :]))
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(name)

    def _note_of(self, path: str) -> str:
        return f"{self._folder}/{path_digest(path, 32)}"

    def _lock(self, path: str, flags: int) -> bool:
        if path not in self._locks:
            locks.share(fd := os.open(self._note_of(path), os.O_RDWR | flags, 0o600))
            if not os.fstat(fd).st_nlink:
                os.close(fd)
                return False
            self._locks[path] = fd
        return True


def _remove_if_empty(path: str) -> None:
    parent, name = os.path.split(path)
    with folder_on_host(parent) as folder:
        status = os.lstat(name, dir_fd=folder)
        if stat.S_ISDIR(status.st_mode):
            os.rmdir(name, dir_fd=folder)
        elif stat.S_ISREG(status.st_mode) and not status.st_size:
            os.unlink(name, dir_fd=folder)
