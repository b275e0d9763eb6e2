"""Reads commits and trees from a repository that a sandbox can write.

Each object is checked against its id, so it does not matter where its bytes came from. Grafts, replace refs
and the commit-graph are never read.
"""

import contextlib
import os
import stat
import zlib
from collections.abc import Iterator
from functools import cached_property

from sandbox.core.git import objects, packs
from sandbox.core.git.errors import GitFormatError
from sandbox.core.linux.beneath import read_file
from sandbox.core.linux.descriptors import closing_fd

MOST_PACKS = 200

_LONGEST_CHAIN = 500  # of deltas; git's own default is 50
_MOST_PATCHED = 1 << 27  # bytes, for one object
_CHUNK = 1 << 13


@contextlib.contextmanager
def opened(path: str) -> Iterator[packs.ReadAt]:
    """A regular file, read in parts: mapping it would let the sandbox end us by cutting it short."""
    with closing_fd(os.open(path, os.O_PATH)) as handle:
        if not stat.S_ISREG((status := os.fstat(handle)).st_mode):
            raise GitFormatError(f"{path} is not a file")
        with closing_fd(os.open(f"/proc/self/fd/{handle}", os.O_RDONLY)) as fd:
            yield lambda size, offset: os.pread(fd, min(size, status.st_size), offset)


class ObjectStore(contextlib.ExitStack):
    """Its methods raise GitFormatError for an object that is missing, damaged or too large."""

    def __init__(self, common_dir: str) -> None:
        super().__init__()
        self._own = f"{common_dir}/objects"
        self._trees: dict[str, dict[bytes, tuple[int, str]]] = {}

    def commit(self, object_id: str) -> list[str]:
        """Its tree, then its parents. A tag stands for what it names, and anything else gives nothing."""
        kind, body = self.read(object_id)
        for _ in range(10):
            if kind == b"tag" and (named := objects.named_by(body)):
                kind, body = self.read(named[0])
        return objects.named_by(body) if kind == b"commit" else []

    def tree(self, object_id: str) -> dict[bytes, tuple[int, str]]:
        """Each name's mode and id."""
        if object_id not in self._trees:
            entries = objects.tree_entries(self.read(object_id)[1], len(object_id) // 2)
            self._trees[object_id] = {name: (mode, link) for mode, name, link in entries}
        return self._trees[object_id]

    def entry(self, tree: str, path: bytes) -> tuple[int, str] | None:
        """The mode and id at a path below it."""
        found: tuple[int, str] | None = (objects.TREE, tree)
        for name in path.split(b"/"):
            found = self.tree(found[1]).get(name) if found and found[0] == objects.TREE else None
        return found

    def read(self, object_id: str) -> tuple[bytes, bytes]:
        for folder in self._folders:
            loose = f"{folder}/{object_id[:2]}/{object_id[2:]}"
            with contextlib.suppress(OSError, GitFormatError), opened(loose) as file:
                return objects.verified(_inflated(file, 0), object_id)
        return read_packed(self._packs, object_id)

    def has(self, object_id: str) -> bool:
        """By its name alone, as git asks before it writes one."""
        if any(os.path.isfile(f"{folder}/{object_id[:2]}/{object_id[2:]}") for folder in self._folders):
            return True
        for index, _ in self._packs:
            with contextlib.suppress(OSError, GitFormatError):
                if packs.position_of(index, bytes.fromhex(object_id)) is not None:
                    return True
        return False

    @cached_property
    def _folders(self) -> list[str]:
        try:
            lines = os.fsdecode(read_file(f"{self._own}/info/alternates", 1 << 16)).splitlines()
        except OSError:
            lines = []
        return [self._own, *(os.path.join(self._own, line) for line in lines[:5] if "\0" not in line)]

    @cached_property
    def _packs(self) -> list[tuple[packs.ReadAt, packs.ReadAt]]:
        found: list[tuple[packs.ReadAt, packs.ReadAt]] = []
        for folder in filter(os.path.isdir, (f"{folder}/pack" for folder in self._folders)):
            for name in os.listdir(folder) if os.access(folder, os.R_OK) else ():
                with contextlib.suppress(OSError, GitFormatError):
                    if name.endswith(".idx") and len(found) < MOST_PACKS:
                        index = self.enter_context(opened(f"{folder}/{name}"))
                        found.append((index, self.enter_context(opened(f"{folder}/{name[:-3]}pack"))))
        return found


def read_packed(pairs: list[tuple[packs.ReadAt, packs.ReadAt]], object_id: str) -> tuple[bytes, bytes]:
    """Each pair is an index and its pack."""
    for index, pack in pairs:
        with contextlib.suppress(OSError, GitFormatError):
            if offset := packs.offset_of(index, wanted := bytes.fromhex(object_id)):
                return objects.verified(_unpacked(index, pack, offset, len(wanted)), object_id)
    raise GitFormatError(f"object {object_id} cannot be read")


def _unpacked(index: packs.ReadAt, pack: packs.ReadAt, offset: int, id_size: int) -> bytes:
    deltas: list[int] = []
    while (entry := packs.entry_of(pack(32, offset))).type not in packs.TYPES:
        start = offset + entry.header_size
        if entry.type == packs.REF_DELTA:
            offset, start = packs.offset_of(index, pack(id_size, start).ljust(id_size)) or 0, start + id_size
        else:
            offset -= entry.distance
        deltas.append(start)
        if offset <= 0 or len(deltas) > _LONGEST_CHAIN:
            raise GitFormatError("a delta has no base")
    body, room = _inflated(pack, offset + entry.header_size), _MOST_PATCHED
    for start in reversed(deltas):
        body = packs.patched(body, delta := _inflated(pack, start))
        if (room := room - len(body) - 64 * len(delta)) < 0:
            raise GitFormatError("an object has too many deltas")
    return objects.with_header(packs.TYPES[entry.type], body)


def _inflated(file: packs.ReadAt, start: int) -> bytes:
    stream, data = zlib.decompressobj(), bytearray()
    with contextlib.suppress(zlib.error):
        for offset in range(start, start + packs.LARGEST_OBJECT, _CHUNK):
            data += stream.decompress(chunk := file(_CHUNK, offset))
            if stream.eof:
                return bytes(data)
            if not chunk or len(data) > packs.LARGEST_OBJECT:
                break
    raise GitFormatError("an object is damaged or too large")
