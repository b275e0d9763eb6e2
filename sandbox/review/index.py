"""`git status`, and so many a shell prompt, rewrites the index with nothing new but times."""

from sandbox.policy import gitindex

PATH = ".git/index"
LARGEST = 1 << 28


def lists_the_same(one: bytes | None, other: bytes | None) -> bool:
    if not one or not other:
        return False
    return list(gitindex.entries(one)) == list(gitindex.entries(other))
