"""A visit is a time in which a sandbox could write a repository. It is noted before the command starts.

The note keeps the branches as they were, so `known.py` can later tell the user's content from the sandbox's,
even if the session was killed. This module is on the launch path, and parses none of git's files.
"""

import contextlib
import os
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from sandbox.core.folders import project_key, write_atomically
from sandbox.core.linux.barriers import entries_of
from sandbox.core.linux.beneath import read_file

VERSION = 1
LARGEST_REFS_FILE = 1 << 26
BRANCHES = ("refs/heads", "refs/remotes")

_MOST_LOOSE_BRANCHES = 1000


class Checkout(NamedTuple):
    work_tree: str
    common_dir: str
    exists: bool = True  # else the session could make it


class Visit(msgspec.Struct):
    version: int
    lock: bytes  # held for as long as it lasts
    roots: list[bytes]  # the held paths, from the top of a work tree
    files: dict[bytes, bytes]  # that held its branches and remotes at its start, by path in the repository
    found_none: bool  # there was no repository, so all of it is the sandbox's, however old its files are


def folder_for(state: str, common_dir: str) -> str:
    return f"{state}/known/{project_key(common_dir)}"


def begin(state: str, common_dir: str, name: str, lock: str, roots: list[str]) -> str:
    """Returns the note's path. Its ctime is the visit's start, by the same clock as the repository's."""
    files, found_none = {}, not os.path.lexists(common_dir)
    with contextlib.suppress(OSError):  # what is not noted does not become known
        for path in _branch_files(common_dir):
            with contextlib.suppress(FileNotFoundError):
                files[os.fsencode(path)] = read_file(f"{common_dir}/{path}", LARGEST_REFS_FILE)
            if len(files) > _MOST_LOOSE_BRANCHES:
                break
    os.makedirs(folder := folder_for(state, common_dir), 0o700, exist_ok=True)
    visit = Visit(VERSION, os.fsencode(lock), list(map(os.fsencode, roots)), files, found_none)
    write_atomically(note := f"{folder}/{name}.visit", msgspec.msgpack.encode(visit))
    return note


def read(note: str) -> Visit:
    return msgspec.msgpack.decode(read_file(note, 1 << 30), type=Visit)


def left_no_trace(note: str, common_dir: str) -> bool:
    """True if no object, ref, index or setting of the repository has changed since the visit began."""
    try:
        if not os.path.isdir(common_dir):
            return True
        if read(note).found_none:
            return False
        since = os.stat(note).st_ctime_ns
        if _is_newer(f"{common_dir}/config", since):
            return False
        return not any(changed_files(common_dir, since)) and not any(new_object_folders(common_dir, since))
    except (OSError, msgspec.DecodeError):
        return False


def changed_files(common_dir: str, since_ns: int) -> Iterator[str]:
    """Of those that name objects: refs, indexes, and the list of other object stores."""
    git_dirs = ["", *(f"worktrees/{entry.name}/" for entry in entries_of(f"{common_dir}/worktrees"))]
    for git_dir in git_dirs:
        for entry in entries_of(f"{common_dir}/{git_dir}"):
            if _names_objects(entry.name) and _is_newer(entry.path, since_ns):
                yield git_dir + entry.name
        for folder in ("refs", "reftable"):
            yield from _files_in(common_dir, git_dir + folder, since_ns)
    if _is_newer(f"{common_dir}/objects/info/alternates", since_ns):
        yield "objects/info/alternates"


def _names_objects(name: str) -> bool:
    return name.endswith(("HEAD", "index", "packed-refs")) or name.startswith("sharedindex.")


def new_object_folders(common_dir: str, since_ns: int) -> Iterator[os.DirEntry[str]]:
    return (entry for entry in entries_of(f"{common_dir}/objects") if _is_newer(entry.path, since_ns))


def _is_newer(path: str, since_ns: int) -> bool:
    try:
        return max(os.lstat(path).st_ctime_ns, os.stat(path).st_ctime_ns) >= since_ns
    except (FileNotFoundError, NotADirectoryError):
        return False


def _branch_files(common_dir: str) -> Iterator[str]:
    yield from ("config", "packed-refs")
    for folder in ("reftable", *BRANCHES):
        yield from _files_in(common_dir, folder, 0)


def _files_in(common_dir: str, top: str, since_ns: int) -> Iterator[str]:
    pending = [top]
    while pending:
        for entry in entries_of(f"{common_dir}/{(folder := pending.pop())}"):
            if entry.is_dir(follow_symlinks=False):
                pending.append(f"{folder}/{entry.name}")
            elif not since_ns or _is_newer(entry.path, since_ns):
                yield f"{folder}/{entry.name}"
