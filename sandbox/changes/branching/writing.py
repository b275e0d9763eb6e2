"""Puts a branch and its objects into a repository: all of it, or nothing.

The objects are first written aside, to a folder of the kind that `git gc` clears away after a crash. Then the
ref is locked as git locks it, the objects move in, and one rename makes the branch. No link is followed.
"""

import os
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from stat import S_IMODE

from sandbox.changes.branching.objects import BranchObjects
from sandbox.changes.restore.work_folders import DiskBarrier
from sandbox.core.errors import SandboxError
from sandbox.core.git import ref_values, reftable
from sandbox.core.git.reftable import Reftable
from sandbox.core.linux.beneath import exists_plainly, open_beneath, read_regular, remove_tree
from sandbox.core.linux.descriptors import closing_fd

_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_NOFOLLOW
_LIST = ref_values.TABLES.partition("/")[2]


class BranchWriter(ExitStack):
    def __init__(self, git_folder: int) -> None:
        super().__init__()
        self._barrier = DiskBarrier()
        self._folders = {"": self._opened(git_folder, ".")}
        self._undo = ExitStack()

    def write(
        self, ref: str, tip: str, needed: Mapping[str, bytes], store: BranchObjects, check: Callable[[], None]
    ) -> None:
        """`check` is called under the lock, and raises if the name has been taken meanwhile."""
        objects, aside = self._folder("objects"), f"tmp_objdir-sandbox-{os.urandom(4).hex()}"
        os.mkdir(aside, 0o700, dir_fd=objects)
        self.callback(remove_tree, aside, objects)
        waiting = self._opened(objects, aside)
        for object_id, kind in needed.items():
            chunks = _deflated(store.chunks(object_id, kind))
            self._fill(os.open(object_id, _NEW_FILE, dir_fd=waiting), chunks, objects, 0o444)
        self._barrier.wait([waiting])
        with self._undo:
            has_tables = exists_plainly(self._folders[""], ref_values.TABLES.encode())
            folder, name = self._lock_table(ref, tip) if has_tables else self._lock_loose(ref, tip)
            check()
            for object_id in needed:
                self._move_in(waiting, object_id)
            self._barrier.wait(list(self._folders.values()))
            os.rename(f"{name}.lock", name, src_dir_fd=folder, dst_dir_fd=folder)
            self._undo.pop_all()
        with suppress(OSError):  # the branch is there by now
            os.fsync(folder)

    def _lock_loose(self, ref: str, tip: str) -> tuple[int, str]:
        above, _, name = ref.rpartition("/")
        self._fill(self._lock(above, name), [f"{tip}\n".encode()], folder := self._folder(above), 0o666)
        with suppress(OSError):
            os.rmdir(name, dir_fd=folder)  # git leaves the folder of a deleted `name/x` behind
        return folder, name

    def _lock_table(self, ref: str, tip: str) -> tuple[int, str]:
        folder, lock = self._folder("reftable"), self._lock("reftable", _LIST)
        with closing_fd(lock):
            names = read_regular(folder, _LIST, reftable.SIZE_LIMIT).split()
            last = reftable.parse(read_regular(folder, names[-1], reftable.SIZE_LIMIT)) if names else None
            update = last.last_update + 1 if last else 1
            table = reftable.serialise(Reftable(b"s256" * (len(tip) == 64), update, {ref: tip}, {}))
            name = f"0x{update:012x}-0x{update:012x}-{os.urandom(4).hex()}.ref"
            self._fill(self._create(folder, name), [table], folder, 0o666)
            self._fill(os.dup(lock), (line + b"\n" for line in (*names, name.encode())), folder, 0o666)
        return folder, _LIST

    def _lock(self, above: str, name: str) -> int:
        try:
            return self._create(self._folder(above), f"{name}.lock")
        except FileExistsError:
            raise SandboxError(
                f"a git command is at work in the repository; wait for it or, if none is, "
                f"remove {above}/{name}.lock"
            ) from None

    def _move_in(self, waiting: int, object_id: str) -> None:
        folder, name = self._folder(f"objects/{object_id[:2]}"), object_id[2:]
        if not exists_plainly(folder, name.encode()):
            os.rename(object_id, name, src_dir_fd=waiting, dst_dir_fd=folder)
            self._undo.callback(remove_tree, name, folder)

    def _create(self, folder: int, name: str) -> int:
        fd = os.open(name, _NEW_FILE, 0o600, dir_fd=folder)
        self._undo.callback(remove_tree, name, folder)
        return fd

    def _fill(self, fd: int, chunks: Iterable[bytes], folder: int, rights: int) -> None:
        """Its mode is the folder's, masked by `rights`, so a repository that a group shares stays shared."""
        with open(fd, "wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fchmod(fd, os.fstat(folder).st_mode & rights)
            self._barrier.add(fd)

    def _folder(self, path: str) -> int:
        if path not in self._folders:
            above, _, name = path.rpartition("/")
            parent = self._folder(above)
            if is_new := not exists_plainly(parent, os.fsencode(name)):
                os.mkdir(name, dir_fd=parent)
                self._undo.callback(_remove_if_empty, name, parent)
            self._folders[path] = self._opened(parent, name)
            if is_new:
                os.fchmod(self._folders[path], S_IMODE(os.fstat(parent).st_mode))
        return self._folders[path]

    def _opened(self, parent: int, name: str) -> int:
        self.callback(os.close, fd := open_beneath(parent, name, os.O_RDONLY | os.O_DIRECTORY))
        return fd


def _deflated(chunks: Iterable[bytes]) -> Iterable[bytes]:
    stream = zlib.compressobj(1)
    yield from map(stream.compress, chunks)
    yield stream.flush()


def _remove_if_empty(name: str, parent: int) -> None:
    with suppress(OSError):
        os.rmdir(name, dir_fd=parent)
