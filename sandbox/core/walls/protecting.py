"""Finds what a project must not change, and mounts what exists of it read-only."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator

from sandbox.core.folders import PACKAGE, shipped
from sandbox.core.git import layout
from sandbox.core.git.repository import GitSettings, Repository, git_dirs_under, pointed_at, work_tree_of
from sandbox.core.globs import absolute
from sandbox.core.linux.links import follow, real_path
from sandbox.core.policy.protection import Protection
from sandbox.core.policy.reasons import Reason
from sandbox.core.walls.mounts import Mount, View

_MOST_ENTRIES = 2000  # looked at for links, in one protected folder


def git_files(repository: Repository, project: str) -> Iterator[str]:
    """Those that git itself names. `Protection.git_role` guards them without being told."""
    if not os.path.isdir(f"{project}/.git") or os.path.islink(f"{project}/.git"):
        yield f"{project}/.git"
    for git_dir in git_dirs_under(repository.common_dir):
        yield from (f"{git_dir}/{name}" for name in layout.WITH_A_ROLE)
        if pointer := pointed_at(f"{git_dir}/gitdir"):
            yield pointer
        elif git_dir != repository.common_dir and (work_tree := work_tree_of(git_dir)):
            yield f"{work_tree}/.git"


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
        if hooks := settings.values.get("core.hookspath"):
            yield absolute(hooks, work_tree, home)


def user_settings(places: Iterable[str], home: str) -> Iterator[str]:
    for place in places:
        if os.path.lexists(path := absolute(place, "/", home)):
            yield path
            with contextlib.suppress(OSError):
                yield from (entry.path for entry in os.scandir(path) if entry.is_symlink())


def our_installation() -> list[str]:
    """It runs on the host at the next launch, so it needs protection where a project holds it."""
    return [PACKAGE, shipped("profiles"), shipped("bwrap"), sys.prefix, sys.base_prefix]


def add_walls(view: View, protection: Protection, paths: Iterable[str]) -> list[str]:
    """Returns the links on the way and their targets, which are protected in turn."""
    further: list[str] = []
    pending = [(path, reason) for path in paths if (reason := protection.reason_for(path))]
    seen = set()
    while pending:
        path, reason = pending.pop()
        if path in seen or not any(map(view.is_plantable, (path, real_path(path)))):
            continue
        seen.add(path)
        trail = follow(path)
        if path.endswith("/.git") and os.path.isdir(path):
            continue
        if trail.links:
            further += [link for link, _ in trail.links if view.is_plantable(link)]
            further += [trail.real] if view.is_plantable(trail.real) else []
        if os.path.exists(trail.real) and view.is_plantable(trail.real):
            if view.lets_write(trail.real) and view.at(trail.real).path != trail.real:
                view.add(Mount(trail.real, "read", reason, trail.real, view.at(trail.real).area))
            pending += [(link, reason) for link in _links_in(trail.real)]
    return further


def open_exceptions(view: View, unprotect: Iterable[str]) -> Iterator[str]:
    """For a path inside a protected folder. Yields a note where there is nothing to mount."""
    for path in unprotect:
        wall = view.at(path)
        if wall.reason.is_protection and wall.path != path:
            if os.path.exists(path) and not follow(path).links:
                view.add(Mount(path, "write", Reason("unprotected"), path, wall.area))
            else:
                yield f"{path} stays protected: create it first, or unprotect all of {wall.path}"


def _links_in(folder: str) -> Iterator[str]:
    pending, looked_at = [folder], 0
    for current in pending:
        with contextlib.suppress(OSError):
            for entry in list(os.scandir(current)):
                if (looked_at := looked_at + 1) > _MOST_ENTRIES:
                    return
                if entry.is_symlink():
                    yield entry.path
                elif entry.is_dir() and entry.name not in ("node_modules", "site-packages", "worktrees"):
                    pending.append(entry.path)
