"""Reads and spells commits, and finds those that are new beside a set of refs. It does no I/O of its own."""

import heapq
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from sandbox.core.git import objects
from sandbox.core.git.ancestry import ReadObject
from sandbox.core.git.errors import GitFormatError

_ID = rb"(?:[0-9a-f]{40}|[0-9a-f]{64})"
_HEAD = re.compile(rb"tree (%s)\n((?:parent %s\n)*)" % (_ID, _ID))
_PERSON = rb"[^<>\n\0]* <[^<>\n\0]*> ([0-9]{1,18}) [+-][0-9]{4}\n"
_PEOPLE = re.compile(rb"author %scommitter %s" % (_PERSON, _PERSON))
_SIGNATURE = re.compile(rb"\ngpgsig(?:-sha256)? [^\n]*(?:\n [^\n]*)*")
_CLOCK_SKEW = 86_400  # seconds by which a commit may be dated before its parent


class GitCommit(NamedTuple):
    tree: str
    parents: tuple[str, ...]
    rest: bytes  # from its author on

    @property
    def time(self) -> int | None:
        """None if git would call its author or committer malformed."""
        people = _PEOPLE.match(self.rest)
        return int(people[2]) if people else None

    def spelled(self) -> bytes:
        parents = "".join(f"parent {parent}\n" for parent in self.parents)
        return f"tree {self.tree}\n{parents}".encode() + self.rest

    def unsigned(self) -> "GitCommit":
        headers, gap, message = self.rest.partition(b"\n\n")
        return self._replace(rest=_SIGNATURE.sub(b"", headers) + gap + message)


def read_commit(read: ReadObject, object_id: str) -> GitCommit:
    kind, body = read(object_id)
    if kind == b"commit" and (head := _HEAD.match(body)):
        commit = GitCommit(head[1].decode(), tuple(head[2].decode().split()[1::2]), body[head.end() :])
        if all(len(link) == len(object_id) for link in (commit.tree, *commit.parents)):
            return commit
    raise GitFormatError(f"object {object_id} is no commit")


class OldCommits:
    """Those that some tips reach. It walks down from them, newest first, only as far as it is asked."""

    def __init__(self, read: ReadObject, tips: Iterable[str]) -> None:
        self._read, self._reached = read, set(tips)
        self._unread = list(self._reached)
        self._frontier: list[tuple[int, tuple[str, ...]]] = []

    def holds(self, object_id: str) -> bool:
        """A false date can make an old commit pass for new, and never a new one for old."""
        if object_id in self._reached:
            return True
        earliest = (read_commit(self._read, object_id).time or 0) - _CLOCK_SKEW
        while object_id not in self._reached:
            if self._unread:
                self._look_at(self._unread.pop())
            elif self._frontier and -self._frontier[0][0] >= earliest:
                self._reach(heapq.heappop(self._frontier)[1])
            else:
                return False
        return True

    def _look_at(self, object_id: str) -> None:
        with suppress(GitFormatError):  # as the parents of a shallow clone are missing
            kind, body = self._read(object_id)
            if kind == b"tag":
                self._reach(objects.named_by(body)[:1])
            else:
                commit = read_commit(lambda _: (kind, body), object_id)
                heapq.heappush(self._frontier, (-(commit.time or 0), commit.parents))

    def _reach(self, ids: Iterable[str]) -> None:
        new = set(ids) - self._reached
        self._reached |= new
        self._unread += new


def new_commits(read: ReadObject, tip: str, is_old: Callable[[str], bool]) -> dict[str, GitCommit]:
    """By id, each after its parents."""
    found: dict[str, GitCommit] = {}
    seen: set[str] = set()
    pending: list[tuple[str, GitCommit | None]] = [(tip, None)]
    while pending:
        object_id, commit = pending.pop()
        if commit:
            found[object_id] = commit
        elif object_id not in seen:
            seen.add(object_id)
            if not is_old(object_id):
                if (commit := read_commit(read, object_id)).time is None or b"\0" in commit.rest:
                    raise GitFormatError(f"commit {object_id} is malformed")
                pending += [(object_id, commit), *((parent, None) for parent in commit.parents)]
    return found
