"""What git's index says is staged. `git status` rewrites the file with nothing new but times."""

from collections.abc import Iterator

from sandbox.core.git import index as gitindex

PATH = ".git/index"
LARGEST = 1 << 28

_SHA1, _SHA256 = 20, 32


def entries(index: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The file does not name its hash, but only with the right one is a path as long as its flags say."""
    path, staged = next(gitindex.entries(index, _SHA1), (b"", b""))
    stated = int.from_bytes(staged[4 + _SHA1 :][:2]) & 0xFFF
    return gitindex.entries(index, _SHA1 if path and stated == min(len(path), 0xFFF) else _SHA256)


def lists_the_same(one: bytes | None, other: bytes | None) -> bool:
    """Nothing is known of an index that lists nothing: it may be damaged, or split into another file."""
    if not one or not other:
        return False
    listed = list(entries(one))
    return one == other or (bool(listed) and listed == list(entries(other)))
