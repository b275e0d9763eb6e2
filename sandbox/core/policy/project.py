"""Which folder is the project."""

import os
from collections.abc import Container

from sandbox.core.globs import lineage, within
from sandbox.core.linux.links import real_path


def find_project(start: str, home: str = "/", known: Container[str] = ()) -> str:
    """The enclosing git work tree or `known` project, else `start` itself.

    A home that is itself a repository, for dotfiles, does not make its folders one project.
    """
    start = real_path(start)
    for folder in lineage(start):
        if within(home, folder):
            break
        if folder in known or os.path.lexists(f"{folder}/.git"):
            return folder
    return start
