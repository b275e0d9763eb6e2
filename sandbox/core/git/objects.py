"""Git's objects: what a commit, a tag or a tree names, and whether bytes are the object that an id names."""

import hashlib
import re
import zlib
from collections.abc import Iterator

from sandbox.core.git import packs
from sandbox.core.git.errors import GitFormatError

SIZE_LIMIT = 1 << 30
GITLINK = 0o160000  # the mode of a submodule's commit, which lies in another repository
TREE = 0o40000

_LARGEST_LINKING = 1 << 26  # of a commit, tag or tree
_LINK = re.compile(rb"^(?:tree|parent|object) ([0-9a-f]{64}|[0-9a-f]{40})$", re.MULTILINE)


def is_in_pack(index: bytes, object_id: str) -> bool:
    return packs.position_of(lambda size, at: index[at : at + size], bytes.fromhex(object_id)) is not None


def with_header(kind: bytes, body: bytes) -> bytes:
    """The bytes that git hashes and stores."""
    return b"%s %d\0%s" % (kind, len(body), body)


def blob_ids(content: bytes) -> list[str]:
    """In a repository of either hash."""
    data = with_header(b"blob", content)
    return [hashlib.new(name, data).hexdigest() for name in ("sha1", "sha256")]


def verified(data: bytes, object_id: str) -> tuple[bytes, bytes]:
    """The type and the body of an object that is spelled with its header."""
    if hashlib.new("sha1" if len(object_id) == 40 else "sha256", data).hexdigest() != object_id:
        raise GitFormatError(f"object {object_id} is damaged")
    return data.partition(b" ")[0], data.partition(b"\0")[2]


def named_by(body: bytes) -> list[str]:
    """A commit's tree and then its parents, or a tag's object."""
    return [link.decode() for link in _LINK.findall(body.partition(b"\n\n")[0])]


def tree_entries(body: bytes, id_size: int) -> Iterator[tuple[int, bytes, str]]:
    """Each mode, name and id."""
    at = 0
    while (end := body.find(b"\0", at) + 1) and end + id_size <= len(body):
        mode, _, name = body[at : end - 1].partition(b" ")
        if not 0 < len(mode) < 8 or mode.strip(b"01234567"):
            raise GitFormatError("a tree's entry has no mode")
        at = end + id_size
        yield int(mode, 8), name, body[end:at].hex()


def links_of(loose: bytes, object_id: str) -> list[str]:
    """The objects that a loose one names: a commit's tree first, then its parents. A blob is not read."""
    try:
        if zlib.decompressobj().decompress(loose, 5) == b"blob ":
            return []
        data = zlib.decompressobj().decompress(loose, _LARGEST_LINKING)
    except zlib.error:
        data = b""
    kind, body = verified(data, object_id)
    if kind != b"tree":
        return named_by(body)
    return [link for mode, _, link in tree_entries(body, len(object_id) // 2) if mode != GITLINK]
