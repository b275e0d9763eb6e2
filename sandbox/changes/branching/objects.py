"""The objects that a branch is made of: the repository's, the stage's, and those that we put together.

Each is checked against its id. In the stage no link is followed, and its list of alternates is never read.
Nothing is copied from anywhere but the stage.
"""

import hashlib
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property, partial

from sandbox.changes.branching.view import StageView
from sandbox.changes.versions.file_slice import CHUNK, FileSlice
from sandbox.changes.versions.tree import FileTree, is_outside
from sandbox.core.git import object_store, packs
from sandbox.core.git.errors import GitFormatError
from sandbox.core.git.object_store import ObjectStore
from sandbox.core.git.objects import with_header

_HEADER = re.compile(rb"(blob|tree|commit) (0|[1-9][0-9]{0,18})\0")


class BranchObjects(ExitStack):
    def __init__(self, view: StageView, common_dir: str, hash_name: str) -> None:
        super().__init__()
        self._view, self._hash_name, self._folder = view, hash_name, f"{view.common_dir}/objects"
        self._repository = self.enter_context(ObjectStore(common_dir))
        self._is_staged = not is_outside(view.common_dir)
        self._made: dict[str, tuple[bytes, bytes]] = {}
        self._files: dict[str, str] = {}  # blobs that are still files in the stage

    def is_in_repository(self, object_id: str) -> bool:
        return self._repository.has(object_id)

    def add(self, kind: bytes, body: bytes) -> str:
        self._made[object_id := self._id_of([with_header(kind, body)])] = kind, body
        return object_id

    def add_file(self, path: str) -> str:
        self._files[object_id := self._id_of(self._file_chunks(path))] = path
        return object_id

    def read(self, object_id: str) -> tuple[bytes, bytes]:
        if object_id in self._made:
            return self._made[object_id]
        if self.is_in_repository(object_id):
            return self._repository.read(object_id)
        data = bytearray()
        for chunk in self.chunks(object_id, None):
            data += chunk
            if len(data) > packs.LARGEST_OBJECT:
                raise GitFormatError(f"object {object_id} is too large")
        return bytes(data.partition(b" ")[0]), bytes(data.partition(b"\0")[2])

    def check_blob(self, object_id: str) -> None:
        """One that the repository has already. A packed one is left to git, since it may be of any size."""
        if self._view.project.status(self._loose(object_id)):
            for _ in self._checked(self._inflated(self._view.project, object_id), object_id, b"blob"):
                pass

    def chunks(self, object_id: str, kind: bytes | None) -> Iterator[bytes]:
        """With its header. Only the end of the iteration vouches for them."""
        found: Iterable[bytes]
        if object_id in self._made:
            found = [with_header(*self._made[object_id])]
        elif object_id in self._files:
            found = self._file_chunks(self._files[object_id])
        elif self._is_staged and self._has_loose(object_id):
            found = self._inflated(self._view.upper, object_id)
        else:
            try:
                found = [with_header(*object_store.read_packed(self._packs, object_id))]
            except GitFormatError:
                raise GitFormatError(
                    f"object {object_id} is missing, damaged, or packed and over 16 MiB"
                ) from None
        return self._checked(found, object_id, kind)

    def _checked(self, chunks: Iterable[bytes], object_id: str, kind: bytes | None) -> Iterator[bytes]:
        digest, left = hashlib.new(self._hash_name), None
        for chunk in chunks:
            if left is None:
                if not (header := _HEADER.match(chunk)) or kind not in (None, header[1]):
                    break
                left = header.end() + int(header[2])
            if (left := left - len(chunk)) < 0:
                break
            digest.update(chunk)
            yield chunk
        if left != 0 or digest.hexdigest() != object_id:
            raise GitFormatError(f"object {object_id} is damaged")

    def _id_of(self, chunks: Iterable[bytes]) -> str:
        digest = hashlib.new(self._hash_name)
        for chunk in chunks:
            digest.update(chunk)
        return digest.hexdigest()

    def _file_chunks(self, path: str) -> Iterator[bytes]:
        with FileSlice.whole(self._view.upper.open(path)) as file:
            yield b"blob %d\0" % file.size
            yield from file.chunks()

    def _loose(self, object_id: str) -> str:
        return f"{self._folder}/{object_id[:2]}/{object_id[2:]}"

    def _has_loose(self, object_id: str) -> bool:
        with suppress(OSError):
            os.close(self._view.upper.open(self._loose(object_id)))
            return True
        return False

    def _inflated(self, tree: FileTree, object_id: str) -> Iterator[bytes]:
        stream = zlib.decompressobj()
        with FileSlice.whole(tree.open(self._loose(object_id))) as file, suppress(zlib.error):
            for packed in file.chunks():
                while not stream.eof and (chunk := stream.decompress(packed, CHUNK)):
                    yield chunk
                    packed = stream.unconsumed_tail

    @cached_property
    def _packs(self) -> list[tuple[packs.ReadAt, packs.ReadAt]]:
        folder, found = f"{self._folder}/pack", list[tuple[packs.ReadAt, packs.ReadAt]]()
        for name in self._view.upper.names(folder) if self._is_staged else ():
            with suppress(OSError):  # a whiteout, or no regular file
                if name.endswith(".idx") and len(found) < object_store.MOST_PACKS:
                    found.append(
                        (self._opened(f"{folder}/{name}"), self._opened(f"{folder}/{name[:-3]}pack"))
                    )
        return found

    def _opened(self, path: str) -> packs.ReadAt:
        self.callback(os.close, fd := self._view.upper.open(path))
        return partial(os.pread, fd)
