"""Where a work tree's git files are. Every pointer is hostile until the place it names points back.

These files say what must be protected, so one that cannot be read is an error and never an empty one:
OSError where it cannot be opened, and SandboxError where its content is at fault.
"""

import errno
import itertools
import os
import re
import stat
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from sandbox.core.errors import SandboxError
from sandbox.core.git import config as gitconfig
from sandbox.core.git import index, layout, pointers
from sandbox.core.git.errors import GitFormatError
from sandbox.core.globs import absolute
from sandbox.core.linux import lookup
from sandbox.core.linux.barriers import entries_of, unless_out_of_reach
from sandbox.core.linux.beneath import read_file
from sandbox.core.linux.links import follow_if_reachable, real_path

T = TypeVar("T")

_DEEPEST_INCLUDE = 10  # git's own limit
_MOST_CONFIG_FILES = 1000


class Repository(NamedTuple):
    git_dir: str
    common_dir: str  # differs from `git_dir` in a linked worktree

    def settings(self, home: str) -> "GitSettings":
        files = [f"{self.common_dir}/config", f"{self.git_dir}/config.worktree"]
        return read_settings(files, home, None)


class GitSettings(NamedTuple):
    values: dict[str, str]  # the last value of each key
    files: list[str]  # with those included, present or not
    entries: dict[str, gitconfig.Entries]  # by file

    def every(self, key: str) -> list[str]:
        """Also the values that a later one overrides, since that one may be under a condition."""
        return [value for each in self.entries.values() for name, value in each if name == key and value]


def read_git_file(path: str, limit: int) -> bytes:
    """Empty where git finds nothing either: no file, a folder, /dev/null, or another user's closed file."""
    with unless_out_of_reach():
        if stat.S_IFMT(lookup.mode_of(path, follow=True)) not in (0, stat.S_IFDIR, stat.S_IFCHR):
            try:
                return read_file(path, limit)
            except OSError as error:  # it may name the descriptor that was reopened
                raise OSError(error.errno or errno.EIO, error.strerror, path) from None
    return b""


def read_indexes(git_dir: str) -> list[bytes]:
    """The index and, if it is split, the shared file that holds most of its entries."""
    own = read_git_file(f"{git_dir}/index", index.SIZE_LIMIT)
    shared = (
        entry for entry in entries_of(git_dir) if re.fullmatch(r"sharedindex\.([0-9a-f]{2})+", entry.name)
    )
    linked = (entry.path for entry in shared if bytes.fromhex(entry.name.partition(".")[2]) in own)
    return [own, *(read_git_file(path, index.SIZE_LIMIT) for path in itertools.islice(linked, 1))]


def _parsed(path: str, limit: int, parse: Callable[[bytes], T]) -> T:
    try:
        return parse(read_git_file(path, limit))
    except GitFormatError as error:
        raise _unusable(path, str(error)) from None


def _unusable(path: str, why: str) -> SandboxError:
    return SandboxError(
        f"cannot tell what to protect, because of git's file {path}: {why}. Correct that file"
    )


def _real_or_spelled(path: str) -> str:
    """Whoever goes on to use a path that cannot be resolved meets the error, and knows if it matters."""
    return trail.real if (trail := follow_if_reachable(path)) else path


def pointed_at(pointer: str) -> str | None:
    named = _parsed(pointer, pointers.SIZE_LIMIT, lambda data: pointers.parse(data, pointer))
    return named and _real_or_spelled(named)


def find_repository(work_tree: str) -> Repository | None:
    dot_git = f"{work_tree}/.git"
    with unless_out_of_reach():
        if lookup.is_folder(dot_git):
            return Repository(real := real_path(dot_git), real)
    git_dir = pointed_at(dot_git)
    if git_dir is None:
        return None
    if common_dir := pointed_at(f"{git_dir}/commondir"):
        linked = os.path.dirname(git_dir) == f"{common_dir}/worktrees"
        return (
            Repository(git_dir, common_dir) if linked and pointed_at(f"{git_dir}/gitdir") == dot_git else None
        )
    inside = git_dir.startswith(work_tree + "/")
    return Repository(git_dir, git_dir) if inside or work_tree_of(git_dir) == work_tree else None


def work_tree_of(git_dir: str) -> str | None:
    """A submodule's work tree."""
    named = read_settings([f"{git_dir}/config"], "/", None).values.get("core.worktree")
    return _real_or_spelled(os.path.join(git_dir, named)) if named else None


def git_dirs_under(git_dir: str) -> Iterator[str]:
    """Itself, and those of its linked worktrees and submodules."""
    yield git_dir
    pending = [f"{git_dir}/{nest}" for nest in layout.NESTS]
    while pending:
        folder = pending.pop()
        for entry in () if os.path.islink(folder) else entries_of(folder):
            if not entry.is_dir(follow_symlinks=False):
                continue
            if _is_git_dir(entry.path):
                yield entry.path
                pending += (f"{entry.path}/{nest}" for nest in layout.NESTS)
            else:
                pending.append(entry.path)


def _is_git_dir(folder: str) -> bool:
    with unless_out_of_reach():
        return lookup.exists(f"{folder}/HEAD") or lookup.exists(f"{folder}/config")
    return False


def read_settings(files: list[str], home: str, git_dir: str | None) -> GitSettings:
    """With a `git_dir`, conditional includes count only if they are for it; without, all do."""
    settings = GitSettings({}, [], {})

    def read(path: str, depth: int) -> None:
        settings.files.append(path)
        settings.entries[path] = _parsed(path, gitconfig.SIZE_LIMIT, gitconfig.parse)
        for key, value in settings.entries[path]:
            settings.values[key] = value or ""
            if not (value and is_included(key, home, git_dir)):
                continue
            if (included := absolute(value, os.path.dirname(path), home)) in settings.files:
                continue
            if depth == _DEEPEST_INCLUDE:
                raise _unusable(path, f"its includes go more than {_DEEPEST_INCLUDE} deep")
            if len(settings.files) >= _MOST_CONFIG_FILES:
                raise _unusable(path, f"over {_MOST_CONFIG_FILES:,} files are included")
            read(included, depth + 1)

    for path in files:
        read(path, 0)
    return settings


def is_included(key: str, home: str, git_dir: str | None, urls: Sequence[str] = ()) -> bool:
    if not (key.startswith("includeif.") and key.endswith(".path")):
        return key == "include.path"
    if git_dir is None:
        return True
    from fnmatch import fnmatch

    kind, _, pattern = key[len("includeif.") : -len(".path")].partition(":")
    if kind == "hasconfig":
        return any(fnmatch(url, pattern.removeprefix("remote.*.url:")) for url in urls)
    pattern = home + pattern[1:] if pattern.startswith("~/") else pattern
    pattern = ("" if pattern.startswith("/") else "*/") + pattern + ("*" if pattern.endswith("/") else "")
    return kind.startswith("gitdir") and fnmatch(git_dir.lower(), pattern.lower())
