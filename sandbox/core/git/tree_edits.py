"""Compares and edits git's trees. It does no I/O of its own, and takes every new tree for hostile."""

from collections.abc import Callable, Iterator, Mapping
from stat import S_IFLNK, S_IFREG
from typing import NamedTuple

from sandbox.core.git import objects
from sandbox.core.git.ancestry import ReadObject
from sandbox.core.git.errors import GitFormatError

PLAIN, EXECUTABLE = S_IFREG | 0o644, S_IFREG | 0o755

_MODES = (PLAIN, EXECUTABLE, S_IFLNK, objects.GITLINK, objects.TREE)
_DEEPEST = 400
_MOST_DIFFERENCES = 1_000_000  # a few small trees can spell out billions of paths
_MOST_REMEMBERED = 10_000


class TreeEntry(NamedTuple):
    mode: int
    id: str


class TreeDifference(NamedTuple):
    path: bytes
    old: TreeEntry | None
    new: TreeEntry | None


def is_tree(entry: TreeEntry | None) -> bool:
    return entry is not None and entry.mode == objects.TREE


def is_safe_name(name: bytes, mode: int) -> bool:
    """Git refuses to check out the others, which some file system would take for `.git`."""
    plain = name.lower().rstrip(b". ")
    is_reserved = plain in (b".git", b"git~1") or (plain == b".gitmodules" and mode == S_IFLNK)
    return not is_reserved and name not in (b"", b".", b"..") and b"/" not in name


class GitTrees:
    """A tree is given by its id, and the empty one also by None. `add` stores a type and a body."""

    def __init__(self, read: ReadObject, add: Callable[[bytes, bytes], str]) -> None:
        self._read, self._add = read, add
        self._listings: dict[str | None, dict[bytes, TreeEntry]] = {}

    def entry(self, tree: str | None, path: bytes) -> TreeEntry | None:
        found = None
        for name in path.split(b"/"):
            tree = _tree_of(found := self._listing(tree).get(name))
        return found

    def differences(self, old: str | None, new: str | None) -> Iterator[TreeDifference]:
        """Of trees too, each before what it holds."""
        pending, room = [(b"", old, new)], _MOST_DIFFERENCES
        while pending:
            prefix, old, new = pending.pop()
            were, are = self._listing(old), self._listing(new)
            if new and new != old and _spelled(are) != self._read(new)[1]:
                raise GitFormatError(f"tree {new} is malformed")
            for name in sorted(name for name in were.keys() | are.keys() if were.get(name) != are.get(name)):
                before, after = were.get(name), are.get(name)
                if after and not (after.mode in _MODES and is_safe_name(name, after.mode)):
                    raise GitFormatError(f"tree {new} has an entry that git would not check out")
                if (room := room - 1) < 0 or prefix.count(b"/") > _DEEPEST:
                    raise GitFormatError("a commit changes too many paths, or too deep ones")
                yield TreeDifference(prefix + name, before, after)
                if is_tree(before) or is_tree(after):
                    pending.append((prefix + name + b"/", _tree_of(before), _tree_of(after)))

    def changed_leaves(self, old: str | None, new: str | None) -> Iterator[TreeDifference]:
        for path, before, after in self.differences(old, new):
            leaves = [None if is_tree(entry) else entry for entry in (before, after)]
            if any(leaves):
                yield TreeDifference(path, *leaves)

    def edited(self, tree: str | None, edits: Mapping[bytes, TreeEntry | None]) -> str:
        """None removes a path with all below it, apart from what other edits put there."""
        if any(path.count(b"/") > _DEEPEST for path in edits):
            raise GitFormatError("a path is too deep")
        return self._edited(tree, edits) or self._add(b"tree", b"")

    def _edited(self, tree: str | None, edits: Mapping[bytes, TreeEntry | None]) -> str | None:
        entries: dict[bytes, TreeEntry | None] = {**self._listing(tree)}
        below: dict[bytes, dict[bytes, TreeEntry | None]] = {}
        for path, entry in edits.items():
            name, _, rest = path.partition(b"/")
            if rest:
                below.setdefault(name, {})[rest] = entry
            else:
                entries[name] = entry
        for name, inner in below.items():
            if subtree := self._edited(_tree_of(entries.get(name)), inner):
                entries[name] = TreeEntry(objects.TREE, subtree)
            elif is_tree(entries.get(name)):
                entries[name] = None
        kept = {name: entry for name, entry in entries.items() if entry}
        if kept == self._listing(tree):
            return tree
        return self._add(b"tree", _spelled(kept)) if kept else None

    def _listing(self, tree: str | None) -> dict[bytes, TreeEntry]:
        if tree is None:
            return {}
        if tree not in self._listings:
            kind, body = self._read(tree)
            if kind != b"tree":
                raise GitFormatError(f"object {tree} is no tree")
            if len(self._listings) > _MOST_REMEMBERED:
                self._listings.clear()
            entries = objects.tree_entries(body, len(tree) // 2)
            self._listings[tree] = {name: TreeEntry(mode, link) for mode, name, link in entries}
        return self._listings[tree]


def _tree_of(entry: TreeEntry | None) -> str | None:
    return entry.id if entry and is_tree(entry) else None


def _spelled(entries: Mapping[bytes, TreeEntry]) -> bytes:
    names = sorted(entries, key=lambda name: name + b"/" * is_tree(entries[name]))
    return b"".join(b"%o %s\0%s" % (entries[n].mode, n, bytes.fromhex(entries[n].id)) for n in names)
