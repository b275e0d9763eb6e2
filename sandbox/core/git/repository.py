"""Where a work tree's git files are. Every pointer is hostile until the place it names points back."""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

from sandbox.core.git import config as gitconfig
from sandbox.core.globs import absolute
from sandbox.core.linux.beneath import read_file
from sandbox.core.linux.links import real_path

_MOST_INCLUDES = 10


class Repository(NamedTuple):
    git_dir: str
    common_dir: str  # differs from `git_dir` in a linked worktree

    def settings(self, home: str) -> "GitSettings":
        files = [f"{self.common_dir}/config", f"{self.git_dir}/config.worktree"]
        return read_settings(files, home, None)


class GitSettings(NamedTuple):
    values: dict[str, str]  # the last value of each key
    files: list[str]  # with those included, present or not


def read_small(path: str, limit: int = gitconfig.SIZE_LIMIT) -> bytes:
    """Empty unless it is a regular file within the limit."""
    try:
        return read_file(path, limit)
    except (OSError, ValueError):
        return b""


def pointed_at(pointer: str, prefix: str = "") -> str | None:
    """The real path that a pointer file names."""
    text = os.fsdecode(read_small(pointer, 8192)).rstrip("\r\n")
    if not text or not text.startswith(prefix) or "\0" in text:
        return None
    return real_path(os.path.join(os.path.dirname(pointer), text[len(prefix) :]))


def find_repository(work_tree: str) -> Repository | None:
    dot_git = f"{work_tree}/.git"
    if os.path.isdir(dot_git):
        return Repository(real_path(dot_git), real_path(dot_git))
    git_dir = pointed_at(dot_git, "gitdir: ")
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
    return real_path(os.path.join(git_dir, named)) if named else None


def git_dirs_under(git_dir: str) -> Iterator[str]:
    """Itself, and those of its linked worktrees and submodules."""
    yield git_dir
    pending = [f"{git_dir}/worktrees", f"{git_dir}/modules"]
    while pending:
        folder = pending.pop()
        if os.path.islink(folder):
            continue
        with contextlib.suppress(OSError):
            for entry in list(os.scandir(folder)):
                if not entry.is_dir(follow_symlinks=False):
                    continue
                if os.path.lexists(f"{entry.path}/HEAD") or os.path.lexists(f"{entry.path}/config"):
                    yield entry.path
                    pending += [f"{entry.path}/worktrees", f"{entry.path}/modules"]
                else:
                    pending.append(entry.path)


def read_settings(files: list[str], home: str, git_dir: str | None) -> GitSettings:
    """With a `git_dir`, conditional includes count only if they are for it; without, all do."""
    settings = GitSettings({}, [])

    def read(path: str, depth: int) -> None:
        if path in settings.files:
            return
        settings.files.append(path)
        with contextlib.suppress(ValueError):
            for key, value in gitconfig.parse(read_small(path)):
                settings.values[key] = value or ""
                if value and depth < _MOST_INCLUDES and _includes(key, home, git_dir):
                    read(absolute(value, os.path.dirname(path), home), depth + 1)

    for path in files:
        read(path, 0)
    return settings


def _includes(key: str, home: str, git_dir: str | None) -> bool:
    if not (key.startswith("includeif.") and key.endswith(".path")):
        return key == "include.path"
    if git_dir is None:
        return True
    from fnmatch import fnmatch

    kind, _, pattern = key[len("includeif.") : -len(".path")].partition(":")
    pattern = home + pattern[1:] if pattern.startswith("~/") else pattern
    pattern = ("" if pattern.startswith("/") else "*/") + pattern + ("*" if pattern.endswith("/") else "")
    return kind.startswith("gitdir") and fnmatch(git_dir.lower(), pattern.lower())
