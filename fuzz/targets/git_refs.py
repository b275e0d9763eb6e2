"""What a restore reads of a repository: its refs, their logs, and which objects it has."""

import hashlib
import zlib
from contextlib import suppress

from fuzz.target import FuzzTarget
from sandbox.core.git import objects, packs, refs, reftable
from sandbox.core.git.errors import GitFormatError
from sandbox.core.git.reftable import ReflogRecord, Reftable

_ONE, _OTHER = "1" * 40, "2" * 40
_LARGEST = 4 << 20  # the product takes more, which would only show the same more slowly


def check_packed_refs(data: bytes) -> None:
    """No name leads out of the git folder, and dropping one ref keeps the others."""
    with suppress(GitFormatError):
        found = refs.packed(data)
        assert all(name.startswith("refs/") and ".." not in name and "\0" not in name for name in found)
        dropped = set(list(found)[:1])
        assert refs.packed(refs.packed_without(data, dropped)) == {
            name: value for name, value in found.items() if name not in dropped
        }


def check_reflog(data: bytes) -> None:
    """Taking back the later half of a log leaves the first."""
    lines = refs.log_lines(data)
    assert all(value is None or refs.is_id(value) for line in lines[:100] for value in refs.logged_ids(line))
    first = lines[: len(lines) // 2]
    assert refs.log_taken_back(first, lines, lines) == first
    assert len(refs.chained(lines)) == len(lines)


def check_reftable(data: bytes) -> None:
    """A table reads the same once it is written out again."""
    with suppress(GitFormatError):
        table = reftable.parse(data)
        assert reftable.parse(reftable.serialise(table)) == table


def reftable_seeds() -> list[bytes]:
    def seed(hash_name: bytes, value: str, with_logs: bool) -> bytes:
        names = {"HEAD": "ref: refs/heads/a", "refs/heads/a": value, "refs/heads/gone": None}
        record = ReflogRecord("0" * len(value), value, b"\1a\1b\7\0\0\3why")
        logs = {("refs/heads/a", 2): record, ("refs/heads/gone", 1): None} if with_logs else {}
        return reftable.serialise(Reftable(hash_name, 2, names, logs))

    return [seed(b"", _ONE, False), seed(b"", _ONE, True), seed(b"s256", "3" * 64, True)]


def check_objects(data: bytes) -> None:
    """Read as a pack's index, as a loose object, and as what a loose object unpacks to."""
    with suppress(GitFormatError):
        assert not objects.is_in_pack(data, _ONE) or bytes.fromhex(_ONE) in data
    with suppress(GitFormatError):
        assert objects.links_of(data, _ONE) == []  # only a blob passes without its hash
    with suppress(GitFormatError):
        links = objects.links_of(zlib.compress(data, 1), hashlib.sha1(data).hexdigest())
        assert all(map(refs.is_id, links[:100]))


def check_packs(data: bytes) -> None:
    """Read as a pack's index, as the head of an entry, and as a delta."""
    with suppress(GitFormatError):
        offset = packs.offset_of(lambda size, at: data[at : at + size], bytes.fromhex(_ONE))
        assert offset is None or 0 <= offset < 1 << 63
    with suppress(GitFormatError):
        assert packs.entry_of(data[:32]).header_size <= 32
    with suppress(GitFormatError):
        assert len(packs.patched(bytes(range(256)) * 300, data)) <= packs.LARGEST_OBJECT


def pack_seeds() -> list[bytes]:
    index = b"\xfftOc\0\0\0\2" + (1).to_bytes(4) * 256 + bytes.fromhex(_ONE) + bytes(4)
    return [index + b"\x80\0\0\0" + bytes(8), b"\xe5\x01\x81\x00", b"\x80\x02\x07\x91\x01\x04\x03abc\x80"]


def object_seeds() -> list[bytes]:
    return [
        b"\xfftOc\0\0\0\2" + (1).to_bytes(4) * 256 + bytes.fromhex(_ONE),
        zlib.compress(b"blob 1\0a"),
        f"commit 1\0tree {_ONE}\nparent {_OTHER}\n\nwhy".encode(),
        b"tree 1\x00100644 a\0" + bytes.fromhex(_ONE) + b"160000 b\0" + bytes.fromhex(_OTHER),
    ]


_PACKED = f"# pack-refs with: peeled\n{_ONE} refs/tags/a\n^{_OTHER}\n{_OTHER} refs/heads/b\n".encode()
_LOG = f"{'0' * 40} {_ONE} A <a@b> 1 +0000\tone\n{_ONE} {_OTHER} A <a@b> 2 +0000\ttwo\n".encode()

TARGETS = {
    "git-packed-refs": FuzzTarget(check_packed_refs, lambda: [_PACKED], _LARGEST),
    "git-reflog": FuzzTarget(check_reflog, lambda: [_LOG], _LARGEST),
    "git-reftable": FuzzTarget(check_reftable, reftable_seeds, _LARGEST, timeout=30),
    "git-objects": FuzzTarget(check_objects, object_seeds, _LARGEST),
    "git-packs": FuzzTarget(check_packs, pack_seeds, _LARGEST),
}
