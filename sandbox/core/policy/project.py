"""Which folder is the project."""

import os
from collections.abc import Container

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.globs import lineage, within
from sandbox.core.linux import lookup
from sandbox.core.linux.links import real_path


def find_project(start: str, home: str = "/", known: Container[str] = ()) -> str:
    """The enclosing git work tree or `known` project, else `start` itself.

    A home that is itself a repository, for dotfiles, does not make its folders one project.
    """
    start = real_path(start)
    for folder in lineage(start):
        if within(home, folder):
            break
        if folder in known or _may_be_work_tree(folder):
            return folder
    return start


def choose_project(named: str | None, cwd: str, folders: Folders) -> str:
    if named is not None:
        project = real_path(os.path.join(cwd, named))
        if not os.path.isdir(project):
            raise SandboxError(f"--project: {named} is not a folder")
        return project
    if not within(folders.home, cwd):
        return find_project(cwd, folders.home)
    raise SandboxError(f"{cwd} holds your whole home. Change to a project, or insist with: --project {cwd}")


def _may_be_work_tree(folder: str) -> bool:
    """Or locking a project would make the repository around it the next one."""
    try:
        return lookup.exists(f"{folder}/.git")
    except OSError:
        return True
