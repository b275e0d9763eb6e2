"""Folders that the sandbox has for itself: each is kept in the state folder, and mounted in the project."""

import os
from collections.abc import Sequence

from sandbox.core import versioned
from sandbox.core.digests import path_digest
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.git import index
from sandbox.core.git.errors import GitFormatError
from sandbox.core.git.repository import Repository, read_indexes
from sandbox.core.globs import absolute, lineage, within
from sandbox.core.linux import locks, lookup
from sandbox.core.linux.links import follow_partly
from sandbox.core.policy.model import Rule
from sandbox.core.policy.reasons import Reason
from sandbox.core.walls.mounts import Mount, View

VERSION = 1


def add_private_folders(
    view: View, rules: Sequence[Rule], project: str, repository: Repository | None, folders: Folders
) -> None:
    named = {absolute(rule.text, project, folders.home): rule for rule in rules}
    for path, rule in sorted(named.items()):
        if view.at(path).is_private_folder:
            continue
        if problem := _problem(view, path, project, repository):
            raise SandboxError(f"{rule.source}: {rule.text} cannot be private: {problem}")
        files = f"{stored_at(folders, project, path)}/files"
        reason = Reason("private folder", rule.text, rule.source)
        view.add(Mount(path, "write", reason, files, "scratch", needs_mount_point=True))


def _problem(view: View, path: str, project: str, repository: Repository | None) -> str | None:
    trail, error = follow_partly(path)
    if not (within(path, project) or view.lets_write(path)):
        return "it is neither in the project nor in a --write folder"
    if any(within(other, path) for other in view.mounts):
        return "it is, or holds, the project or a granted path"
    if error or trail.links:
        return f"{trail.links[0][0]} is a link" if trail.links else str(error and error.strerror)
    if not lookup.is_folder(nearest := next(filter(lookup.exists, lineage(path)))):
        return f"{nearest} is not a folder"
    if "/.git/" in f"{path[len(project) :].lower()}/":
        return "it is git's own"
    if repository and within(path, project) and _is_tracked(path[len(project) + 1 :], repository):
        return "git tracks files in it, and would take them for deleted"
    return None


def _is_tracked(name: str, repository: Repository) -> bool:
    try:
        return any(any(index.paths_in(each, os.fsencode(name))) for each in read_indexes(repository.git_dir))
    except GitFormatError:
        return False


def stored_at(folders: Folders, project: str, path: str) -> str:
    return f"{folders.of_project(project)}/private/{path_digest(path)}"


def open_stored(stored: str, project: str, path: str, alone: bool) -> None:
    """It stays locked for as long as this process lives, so that nobody removes it meanwhile."""
    os.makedirs(stored, 0o700, exist_ok=True)
    locks.hold_folder(stored, alone)
    os.makedirs(f"{stored}/files", exist_ok=True)
    versioned.save(f"{stored}/folder.json", VERSION, {"project": project, "path": path})
