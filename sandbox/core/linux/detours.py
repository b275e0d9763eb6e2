"""Other ways to folders that a worker's Landlock rules do not name, since they were granted after its start.

Landlock cannot be widened, but its rules reach whatever is mounted below their folder. So the folder is
mounted below one that has a rule, in a namespace that nobody else sees, and the worker gets a descriptor.
"""

import os

# By a granted folder's real path: a descriptor of the folder in which it is mounted, under its own name.
_folders: dict[str, int] = {}


def add(top: str, holder: int) -> None:
    _folders[top] = holder


def are_in_use() -> bool:
    return bool(_folders)


def at(path: str) -> tuple[int, str] | None:
    """If the path is a granted folder itself: its holder's descriptor, and its name there."""
    return (_folders[path], os.path.basename(path)) if path in _folders else None


def find(path: str) -> tuple[int, str] | None:
    """A descriptor, and the way from there to the path."""
    for top, holder in _folders.items():
        if f"{path}/".startswith(f"{top}/"):
            return holder, os.path.basename(top) + path[len(top) :]
    return None


def way_to(path: str) -> str:
    found = find(path)
    return f"/proc/self/fd/{found[0]}/{found[1]}" if found else path
