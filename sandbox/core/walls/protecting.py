"""Finds what a project must not change, and mounts what exists of it read-only."""

import errno
import os
import sys
from collections.abc import Iterable, Iterator, Sequence

from sandbox.core.folders import PACKAGE, shipped
from sandbox.core.git import layout
from sandbox.core.git.repository import (
    GitSettings,
    Repository,
    find_repository,
    git_dirs_under,
    pointed_at,
    work_tree_of,
)
from sandbox.core.globs import absolute
from sandbox.core.linux import lookup
from sandbox.core.linux.barriers import barrier_behind, entries_of, is_closed_for_good, unless_out_of_reach
from sandbox.core.linux.links import follow, follow_partly
from sandbox.core.policy.protection import Protection
from sandbox.core.policy.reasons import FLOOR_FILE, Reason
from sandbox.core.walls import search
from sandbox.core.walls.mounts import Mount, View


def git_files(repository: Repository, project: str, worktree_folders: Sequence[str]) -> Iterator[str]:
    """The repository's hooks, config files and pointers, which `Protection.git_role` knows by name.

    Those of work trees in `worktree_folders` are left to the guard: an agent must be able to remove its own.
    """
    agents_own = tuple(f"{project}/{folder}/" for folder in worktree_folders)
    if not os.path.isdir(f"{project}/.git") or os.path.islink(f"{project}/.git"):
        yield f"{project}/.git"
    for git_dir in git_dirs_under(repository.common_dir):
        pointer = pointed_at(f"{git_dir}/gitdir")
        if pointer and pointer.startswith(agents_own) and git_dir != repository.common_dir:
            continue
        yield from (f"{git_dir}/{name}" for name in layout.WITH_A_ROLE)
        if pointer:
            yield pointer
        elif git_dir != repository.common_dir and (work_tree := work_tree_of(git_dir)):
            yield f"{work_tree}/.git"


def disguised_git_dirs(repository: Repository) -> list[str]:
    """Those of submodules such as `lib/objects/thing`, which by their names would be another's data."""
    start = len(repository.common_dir) + 1
    nested = list(git_dirs_under(repository.common_dir))[1:]
    return [git_dir for git_dir in nested if layout.role_of(f"{git_dir[start:].lower()}/config") is None]


def disguises_of(git_dir: str, repository: Repository) -> Iterator[str]:
    """With one of these files, the next launch would stop its search at a folder above it."""
    folder = git_dir
    while (folder := os.path.dirname(folder)) != repository.common_dir:
        if not os.path.lexists(f"{folder}/HEAD"):
            yield from (f"{folder}/HEAD", f"{folder}/config")


def named_by_git(repository: Repository | None, user: GitSettings, project: str, home: str) -> Iterator[str]:
    """The folders that `core.hooksPath` names, and the config files that are included."""
    places = [(user, project)]
    yield from user.files
    for git_dir in git_dirs_under(repository.common_dir) if repository else ():
        settings = Repository(git_dir, git_dir).settings(home)
        own = [f"{git_dir}/{name}" for name in layout.WITH_A_ROLE]
        yield from (path for path in settings.files if path not in own)
        places.append((settings, work_tree_of(git_dir) or project))
    for settings, work_tree in places:
        for hooks in settings.every("core.hookspath"):
            yield absolute(hooks, work_tree, home).removesuffix("/_")  # husky's `_` runs the hooks beside it


def user_settings(places: Iterable[str], home: str) -> Iterator[str]:
    for place in places:
        with unless_out_of_reach():
            if lookup.exists(path := absolute(place, "/", home)):
                yield path
                yield from (entry.path for entry in entries_of(path) if entry.is_symlink())


def our_installation() -> list[str]:
    """It runs on the host at the next launch, so it needs protection where a project holds it."""
    return [PACKAGE, shipped("profiles"), shipped("bwrap"), sys.prefix, sys.base_prefix]


def add_walls(view: View, protection: Protection, paths: Iterable[str]) -> list[str]:
    """Returns the links on the way and their targets, which are protected in turn."""
    further: list[str] = []
    pending = [(path, reason) for path in paths if (reason := protection.reason_for(path))]
    seen: set[str] = set()
    searched: set[str] = set()
    while pending:
        path, reason = pending.pop()
        (real, links), error = follow_partly(path)
        if path in seen or not (view.is_plantable(path) or view.is_plantable(real)):
            continue
        seen.add(path)
        if path.endswith("/.git") and os.path.isdir(path):
            continue
        further += [link for link, _ in links if view.is_plantable(link)]
        if not view.is_plantable(real):
            continue
        if links:
            further.append(real)
        if error and error.errno == errno.ELOOP:
            pending.append((real, reason))  # on from the last link, until the chain ends or repeats
        elif error:
            _require_search(view, [error])
        elif lookup.exists(real):
            if view.lets_write(real) and view.at(real).path != real:
                view.add(Mount(real, "read", reason, real, view.at(real).area))
            pending += [(link, reason) for link in _links_in(real, searched)]
    return further


def matches_of(patterns: Iterable[str], view: View) -> dict[str, list[str]]:
    """What each protected pattern matches where the sandbox can write."""
    matches = search.expand(patterns, view, lambda mount: mount.is_host and mount.writable)
    _require_search(view, (error for found in matches.values() for error in found.errors))
    return {pattern: found.paths for pattern, found in matches.items()}


def _require_search(view: View, errors: Iterable[OSError]) -> None:
    """Covering a locked folder would not do: a protected link in it may lead anywhere in the project."""
    for error in errors:
        if not is_closed_for_good(error) and view.is_plantable(barrier_behind(error)):
            raise error


def open_exceptions(view: View, protection: Protection, unprotect: Iterable[str]) -> Iterator[str]:
    """For a path inside a protected folder. Yields a note where there is nothing to mount."""
    for path in unprotect:
        wall = view.at(path)
        if protection.floor_reason(path):
            yield f"{path} stays protected: {FLOOR_FILE} protects it"
        elif wall.reason.is_protection and wall.path != path:
            if os.path.exists(path) and not follow(path).links:
                view.add(Mount(path, "write", Reason("unprotected"), path, wall.area))
            else:
                yield f"{path} stays protected: create it first, or unprotect all of {wall.path}"


def _links_in(folder: str, searched: set[str]) -> Iterator[str]:
    pending = [folder]
    while pending:
        if (current := pending.pop()) in searched:
            continue
        searched.add(current)
        entries = entries_of(current)
        if current != folder and _is_linked_worktree(current, entries):
            continue  # a copy of the project, whose links are the project's and not settings
        for entry in entries:
            if entry.is_symlink():
                yield entry.path
            elif entry.is_dir():
                pending.append(entry.path)


def _is_linked_worktree(folder: str, entries: list[os.DirEntry[str]]) -> bool:
    repository = find_repository(folder) if any(entry.name == ".git" for entry in entries) else None
    return repository is not None and repository.git_dir != repository.common_dir
