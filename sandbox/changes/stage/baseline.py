"""The project as a staged run found it: the base for a merge, and the commit that a branch starts from.

An overlay does not keep what lay beneath a change, and the project may change while the run goes on. The
version at the run's first write would not do either: an agent may write back a file that it read long before.
So this is taken before the command starts. A file that git's index vouches for costs only its blob's id.
Any other is copied, unless git ignores it or it is hidden.

A direct session in a repository with several worktrees gets the refs alone. Another session may pack them,
and `undo` could then not tell which ones are new.
"""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from stat import S_ISDIR, S_ISREG
from typing import BinaryIO

import msgspec

from sandbox.changes.stage.stages import BASELINE
from sandbox.changes.versions.state import is_file
from sandbox.changes.versions.tree import TOP, FileTree, join
from sandbox.core.errors import SandboxError
from sandbox.core.git import index, refs
from sandbox.core.git.errors import GitFormatError
from sandbox.core.git.ignore import Ignores
from sandbox.core.git.object_store import ObjectStore
from sandbox.core.git.repository import Repository, find_repository, read_indexes
from sandbox.core.linux.beneath import remove_tree
from sandbox.record.sessions import SessionFolder

MOST_ENTRIES = 50_000  # looked at, nearest the top first
MOST_COPIES, MOST_COPIED_BYTES, LARGEST_COPY = 10_000, 32 << 20, 1 << 20

_HEADER = b"sandbox baseline 1\n"
_OFFSET_SIZE = 8


class BaselineFile(msgspec.Struct, array_like=True, gc=False):
    mode: int
    size: int
    blob: bytes = b""
    offset: int = 0  # of its copy, if it has one


class _BaselineTable(msgspec.Struct):
    files: dict[bytes, BaselineFile]
    refs: dict[bytes, bytes]  # git's files that hold them


def take(folder: SessionFolder, hidden: Iterable[str], excludes: bytes, budget: int) -> None:
    """Without it a change on both sides is a conflict, so a failure here stops no run."""
    root, path = (info := folder.info()).project, f"{folder.path}/{BASELINE}"
    try:
        with FileTree(root, 0) as project, open(f"{path}.tmp", "wb") as out:
            out.write(_HEADER)
            repository = find_repository(root)
            found = ref_files(project, root, repository) if repository else {}
            files = {}
            if info.stage:
                scan = _BaselineScan(project, Ignores(project.read, root, excludes), repository, out, budget)
                files = dict(scan.files({os.path.relpath(each, root) for each in hidden}))
            table = _BaselineTable(files, {os.fsencode(name): data for name, data in found.items()})
            out.write(msgspec.msgpack.encode(table) + out.tell().to_bytes(_OFFSET_SIZE))
        os.rename(f"{path}.tmp", path)
    except (OSError, SandboxError):
        remove_tree(f"{path}.tmp")


def ref_files(tree: FileTree, root: str, repository: Repository) -> dict[str, bytes]:
    """By their paths from the project, which is at `root`. In the order that git reads them itself."""
    found = {}
    for git_dir in {os.path.relpath(each, root) for each in repository}:
        below = (pair for top in ("refs", "reftable") for pair in tree.walk(f"{git_dir}/{top}"))
        loose = [path for path, state in below if is_file(state)]
        for path in (f"{git_dir}/HEAD", *loose, f"{git_dir}/packed-refs"):
            if (data := tree.read(path, refs.SIZE_LIMIT)) is not None:
                found[path] = data
    return found


class _BaselineScan:
    def __init__(
        self, project: FileTree, ignores: Ignores, repository: Repository | None, out: BinaryIO, budget: int
    ) -> None:
        self._project, self._ignores, self._out = project, ignores, out
        self._copies_left, self._room = MOST_COPIES, min(budget, MOST_COPIED_BYTES)
        self._tracked = index.StatCache(0)
        if repository:
            with suppress(FileNotFoundError, GitFormatError):
                self._tracked = index.StatCache(os.stat(f"{repository.git_dir}/index").st_mtime_ns)
                for data in read_indexes(repository.git_dir):
                    self._tracked.add(data)

    def files(self, hidden: set[str]) -> Iterator[tuple[bytes, BaselineFile]]:
        pending, left = deque([TOP]), MOST_ENTRIES
        while pending and left > 0:
            folder = pending.popleft()
            with suppress(PermissionError):
                names = self._project.names(folder)[:left]
                left -= len(names)
                for path in (join(folder, name) for name in names):
                    if path in hidden or not (status := self._project.status(path)):
                        continue
                    key, is_folder = os.fsencode(path), S_ISDIR(status.st_mode)
                    if key not in self._tracked and self._ignores.covers(path, is_folder):
                        continue
                    if is_folder:
                        pending.append(path)
                    else:
                        yield key, self._note(path, key, status)

    def _note(self, path: str, key: bytes, status: os.stat_result) -> BaselineFile:
        noted = BaselineFile(status.st_mode, status.st_size)
        if not S_ISREG(status.st_mode):
            return noted
        if blob := self._tracked.blob_if_unchanged(key, status):
            noted.blob = blob
        elif (
            self._copies_left
            and (data := self._project.read(path, min(self._room, LARGEST_COPY))) is not None
        ):
            noted.size, noted.offset = len(data), self._out.tell()
            self._copies_left, self._room = self._copies_left - 1, self._room - self._out.write(data)
        return noted


class Baseline:
    """It is empty for a session that has none, such as one of an earlier release."""

    def __init__(self, folder: SessionFolder) -> None:
        self._path, table = f"{folder.path}/{BASELINE}", _BaselineTable({}, {})
        try:
            with suppress(FileNotFoundError), open(self._path, "rb") as file:
                if file.read(len(_HEADER)) != _HEADER:
                    raise ValueError("it is damaged, or was written by a newer sandbox")
                file.seek(-_OFFSET_SIZE, os.SEEK_END)
                file.seek(int.from_bytes(file.read()))
                table = msgspec.msgpack.decode(file.read()[:-_OFFSET_SIZE], type=_BaselineTable)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise SandboxError(f"cannot read {self._path}: {error}; delete it to go on without") from None
        self._files = table.files
        self.ref_files = {os.fsdecode(path): data for path, data in table.refs.items()}

    def file(self, path: str) -> BaselineFile | None:
        return self._files.get(os.fsencode(path))

    def read(self, noted: BaselineFile, objects: ObjectStore | None) -> bytes | None:
        """None if its bytes are not to be had."""
        if noted.offset:
            with open(self._path, "rb") as file:
                return os.pread(file.fileno(), noted.size, noted.offset)
        if noted.blob and objects is not None:
            with suppress(GitFormatError):
                blob = objects.read(noted.blob.hex())[1]
                # Git may have written it with CRLF. What a filter made of it has another size.
                spellings = (blob, blob.replace(b"\n", b"\r\n"))
                return next((data for data in spellings if len(data) == noted.size), None)
        return None
