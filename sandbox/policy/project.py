"""Which folder is the project."""

import os


def find_project(start: str) -> str:
    """The enclosing git work tree, else `start` itself."""
    start = folder = os.path.realpath(start)
    while folder != "/":
        if os.path.lexists(f"{folder}/.git"):
            return folder
        folder = os.path.dirname(folder)
    return start
