"""The versions that are kept at the end of a session, so that its diff outlasts later edits.

They go to the content store. But creating files is what costs, so a session that leaves thousands of small
ones has them joined into bundles, which are blobs too. A bundle ends where a file's digest says so: two
sessions that leave nearly the same files make nearly the same bundles.

`results` lists them all: `NAME` for one that is stored by itself, `NAME SIZE BUNDLE OFFSET` for the others.
In version 1, a line `NAME SIZE` was followed by the bytes themselves.
"""

import errno
import os
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from msgspec import Struct

from sandbox.changes.versions.blobs import digest_of
from sandbox.changes.versions.file_slice import CHUNK, FileSlice
from sandbox.changes.versions.state import ContentId
from sandbox.changes.versions.store import ContentStore
from sandbox.core.errors import SandboxError
from sandbox.record.sessions import SessionFolder

_HEADER, _FIRST_HEADER = b"sandbox results 2\n", b"sandbox results 1\n"

_LARGEST_BUNDLED = 16 << 10
_FIRST_UNBUNDLED = 64  # small files, which is all that most sessions leave
_ENDS_A_BUNDLE = "02"  # a digest below this, which is one in 128
_MOST_REMEMBERED = 50_000


class _BundleMember(Struct, gc=False):
    data: bytes
    offset: int
    names: list[ContentId]


class PackWriter:
    """A version that does not fit the budget or the disk is left out: it is still in the project."""

    def __init__(self, folder: SessionFolder, budget: int) -> None:
        self.budget = budget
        self._is_on = budget > 0
        self._path, self._store = f"{folder.path}/results", ContentStore(folder)
        self._is_second_attempt = os.path.exists(self._path)
        self._file: BinaryIO | None = None
        self._small = 0
        self._bundle_size = 0
        self._members: dict[str, _BundleMember] = {}  # of the bundle in hand, by digest
        self._placed: dict[str, bytes] = {}  # in earlier bundles, by digest: the end of its line

    def add(
        self,
        content: ContentId,
        source: FileSlice,
        data: bytes | None = None,
        earlier: ContentId | None = None,
    ) -> None:
        """`data` is the source's, if it has been read. `earlier` is the file's last saved version."""
        if not self._is_on:
            return
        try:
            if self._file is None:
                self._file = open(self._path, "wb")  # noqa: SIM115 (open until `close`)
                self._file.write(_HEADER)
            if self._is_second_attempt:
                self._store.drop(content)
            self._small += source.size <= _LARGEST_BUNDLED
            if source.size <= _LARGEST_BUNDLED and self._small > _FIRST_UNBUNDLED:
                if len(data := source.read() if data is None else data) == source.size:
                    self._add_to_bundle(content, data)
            elif (taken := self._store.save(content, source, self.budget, earlier)) is not None:
                self.budget -= taken
                self._list(content)
        except OSError as error:
            _raise_unless_full(error)

    def close(self) -> None:
        for finish in (self._end_bundle, self._file.close) if self._file else ():
            try:
                finish()
            except OSError as error:
                _raise_unless_full(error)

    def _add_to_bundle(self, content: ContentId, data: bytes) -> None:
        if member := self._members.get(digest := digest_of(data)):
            member.names.append(content)
        elif place := self._placed.get(digest):
            self._list(content, place)
        elif self._bundle_size + len(data) <= self.budget:
            self._members[digest] = _BundleMember(data, self._bundle_size, [content])
            self._bundle_size += len(data)
            if digest[:2] < _ENDS_A_BUNDLE or self._bundle_size > CHUNK - _LARGEST_BUNDLED:
                self._end_bundle()

    def _end_bundle(self) -> None:
        members, self._members, self._bundle_size = self._members, {}, 0
        # Its members' digests stand for its own, which would take as long again.
        digest = digest_of("".join(members).encode())
        name, bundle = ContentId(f"b{digest[:24]}"), b"".join(member.data for member in members.values())
        if not members or (taken := self._store.save_bytes(name, bundle, self.budget, digest)) is None:
            return
        self.budget -= taken
        if len(self._placed) > _MOST_REMEMBERED:
            self._placed.clear()
        for digest, member in members.items():
            place = self._placed[digest] = b" %d %s %d" % (len(member.data), name.encode(), member.offset)
            for content in member.names:
                self._list(content, place)

    def _list(self, content: ContentId, place: bytes = b"") -> None:
        assert self._file
        self._file.write(content.encode() + place + b"\n")


def _raise_unless_full(error: OSError) -> None:
    if error.errno not in (errno.ENOSPC, errno.EDQUOT):
        raise error


class _PackedAt(NamedTuple):
    file: str  # in the session's folder
    size: int
    offset: int


class PackReader:
    def __init__(self, folder: SessionFolder) -> None:
        self._folder = folder.path
        self._packed: dict[str, _PackedAt] = {}
        self.stored: set[str] = set()  # the names in the content store that hold only results
        with suppress(FileNotFoundError), open(path := f"{folder.path}/results", "rb") as file:
            header = file.readline(len(_HEADER))
            if header == _FIRST_HEADER:
                self._read_first_format(file)
            elif _HEADER.startswith(header):
                self._read(file)
            else:
                raise SandboxError(f"{path} is damaged, or was written by a newer sandbox")

    def open(self, name: ContentId) -> FileSlice | None:
        if place := self._packed.get(name):
            with suppress(FileNotFoundError):
                fd = os.open(f"{self._folder}/{place.file}", os.O_RDONLY)
                if place.offset + place.size <= os.fstat(fd).st_size:
                    return FileSlice(fd, place.size, place.offset)
                os.close(fd)
        return None

    def _read(self, file: BinaryIO) -> None:
        for line in file.read().decode("ascii", "replace").split("\n")[:-1]:
            match line.split():
                case [name]:
                    self.stored.add(name)
                case [name, size, bundle, offset] if (size + offset).isdigit() and bundle.isalnum():
                    self.stored.add(bundle)
                    self._packed[name] = _PackedAt(f"contents/{bundle}", int(size), int(offset))

    def _read_first_format(self, file: BinaryIO) -> None:
        while line := file.readline(100):
            name, _, size = line.strip().partition(b" ")
            if not size.isdigit():
                break
            self._packed[os.fsdecode(name)] = _PackedAt("results", int(size), file.tell())
            file.seek(int(size), os.SEEK_CUR)
