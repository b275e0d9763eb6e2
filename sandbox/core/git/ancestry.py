"""Which commits an update of a ref adds, and which it drops. The wire does not say whether it is forced."""

import heapq
import re
import time
from collections.abc import Callable
from typing import NamedTuple

from sandbox.core.git.errors import GitFormatError

MOST_NAMED = 5

_NEW, _OLD, _BOTH = 1, 2, 3
# Git takes only the lines that directly follow the tree for parents.
_HEAD = re.compile(rb"tree [0-9a-f]+\n((?:parent (?:[0-9a-f]{40}|[0-9a-f]{64})\n)*)")

ReadObject = Callable[[str], tuple[bytes, bytes]]  # its type and body, checked against its id


class Ancestry(NamedTuple):
    advances: bool | None = None  # None: the commits could not be read
    added: tuple[str, ...] = ()  # the newest few, each with its subject
    dropped: tuple[str, ...] = ()
    counts: tuple[int, int] = (0, 0)  # of all that are added, and dropped, where a ref moves


class _Commit(NamedTuple):
    time: int
    parents: list[str]
    line: str


def _commit(read: ReadObject, object_id: str) -> _Commit | None:
    try:
        kind, body = read(object_id)
    except GitFormatError:
        return None
    if kind != b"commit" or not (head := _HEAD.match(body)):
        return None
    headers, _, message = body.partition(b"\n\n")
    when = re.search(rb"\ncommitter [^\n]*> ([0-9]{1,18}) ", headers)
    subject = message[:100].partition(b"\n")[0].decode(errors="replace")
    return _Commit(int(when[1]) if when else 0, head[1].decode().split()[1::2], f"{object_id[:10]} {subject}")


def ancestry(read: ReadObject, old: str | None, new: str | None, deadline: float) -> Ancestry:
    """Walks down from both, newest first, until only commits that both reach are left."""
    commits: dict[str, _Commit | None] = {}
    sides: dict[str, int] = {}
    pending: list[tuple[int, int, str]] = []

    def reach(object_id: str, side: int) -> None:
        if (before := sides.get(object_id, 0)) | side != before:
            sides[object_id] = before | side
            if object_id not in commits:
                commits[object_id] = _commit(read, object_id)
            if commit := commits[object_id]:
                heapq.heappush(pending, (-commit.time, len(sides), object_id))

    for tip, side in ((old, _OLD), (new, _NEW)):
        if tip:
            reach(tip, side)
    while any(sides[each] != _BOTH for _, _, each in pending) and time.monotonic() < deadline:
        if not (old and new) and len(sides) >= MOST_NAMED:
            break
        commit = commits[object_id := heapq.heappop(pending)[2]]
        for parent in commit.parents if commit else ():
            reach(parent, sides[object_id])

    def only(side: int) -> tuple[str, ...]:
        return tuple(each.line for name, each in commits.items() if each and sides[name] == side)

    added, dropped = only(_NEW), only(_OLD)
    is_whole = all(commits.values()) and time.monotonic() < deadline
    reaches_old = bool(old and sides[old] == _BOTH)
    advances = reaches_old if reaches_old or is_whole else None
    return Ancestry(advances, added[:MOST_NAMED], dropped[:MOST_NAMED], (len(added), len(dropped)))
