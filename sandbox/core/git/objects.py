"""As much of git's object store as tells whether an object is there: pack indexes and loose objects."""

import bisect
import hashlib
import re
import zlib

from sandbox.core.git.errors import GitFormatError

SIZE_LIMIT = 1 << 30
GITLINK = 0o160000  # the mode of a submodule's commit, which lies in another repository

_LARGEST_LINKING = 1 << 26  # of a commit, tag or tree
_INDEX_MAGIC = b"\xfftOc\0\0\0\2"
_IDS_AT = len(_INDEX_MAGIC) + 256 * 4
_LINK = re.compile(rb"^(?:tree|parent|object) ([0-9a-f]{64}|[0-9a-f]{40})$", re.MULTILINE)


def is_in_pack(index: bytes, object_id: str) -> bool:
    wanted = bytes.fromhex(object_id)
    count, size = int.from_bytes(index[_IDS_AT - 4 : _IDS_AT]), len(wanted)
    if not index.startswith(_INDEX_MAGIC) or _IDS_AT + count * size > len(index):
        raise GitFormatError("not a pack index of version 2")

    def id_at(position: int) -> bytes:
        return index[_IDS_AT + position * size : _IDS_AT + (position + 1) * size]

    position = bisect.bisect_left(range(count), wanted, key=id_at)
    return position < count and id_at(position) == wanted


def links_of(loose: bytes, object_id: str) -> list[str]:
    """The objects that a loose one names: a commit's tree first, then its parents. A blob is not read."""
    try:
        if zlib.decompressobj().decompress(loose, 5) == b"blob ":
            return []
        data = zlib.decompressobj().decompress(loose, _LARGEST_LINKING)
    except zlib.error:
        data = b""
    if hashlib.new("sha1" if len(object_id) == 40 else "sha256", data).hexdigest() != object_id:
        raise GitFormatError(f"object {object_id} is damaged")
    body = data.partition(b"\0")[2]
    if not data.startswith(b"tree "):
        return [link.decode() for link in _LINK.findall(body.partition(b"\n\n")[0])]
    links, at = [], 0
    while (end := body.find(b"\0", at) + 1) and end + len(object_id) // 2 <= len(body):
        is_gitlink, at = body.startswith(b"%o " % GITLINK, at), end + len(object_id) // 2
        links += [] if is_gitlink else [body[end:at].hex()]
    return links
