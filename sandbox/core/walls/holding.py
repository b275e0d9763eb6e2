"""Decides which protected paths get a writable copy in place of their read-only mount."""

import os
import stat
from collections.abc import Iterable, Iterator

from sandbox.core.linux import lookup
from sandbox.core.linux.links import follow_partly
from sandbox.core.policy.protection import Protection
from sandbox.core.policy.reasons import Reason
from sandbox.core.policy.trust import PROJECT_FILE
from sandbox.core.walls.mounts import HELD_FOLDER, Mount, View

MOST_ENTRIES = 2000
MOST_BYTES = 16 << 20
NEVER_COPIED = "node_modules"


def open_worktrees(view: View, protection: Protection, folders: Iterable[str]) -> None:
    """An agent keeps them in its folder of settings, but they are ordinary project."""
    for folder in folders:
        (_, links), error = follow_partly(folder)
        if not (links or error or protection.reason_for(folder)) and view.lets_write(folder):
            area, is_absent = view.at(folder).area, not lookup.is_folder(folder)
            view.add(Mount(folder, "write", Reason("project"), folder, area, is_deferred=is_absent))


def hold_walls(view: View, protection: Protection) -> Iterator[str]:
    """Comes after the masks, which must not be copied. Yields a note for each that stays read-only."""
    for wall in view.ordered():
        root = protection.held_root(wall.path) if wall.kind == "read" and wall.reason.is_protection else None
        if root is None or is_held_on_demand(root, protection):
            continue
        if root != wall.path:
            if view.at(root).kind == "held" and view.mounts.get(wall.path) is wall:
                del view.mounts[wall.path]
        elif (packages := _packages_in(root, view)) is None:
            yield (
                f"{root} stays read-only: a held path must be readable, with at most "
                f"{MOST_ENTRIES:,} entries and {MOST_BYTES >> 20} MiB"
            )
        else:
            view.add(wall._replace(kind="held", mode=HELD_FOLDER if lookup.is_folder(root) else wall.mode))
            for folder in packages:
                view.add(
                    Mount(folder, "read", Reason("read-only", "packages in a held path"), folder, wall.area)
                )


def is_held_on_demand(root: str, protection: Protection) -> bool:
    """Most writes to git's config need no copy, and only git may write our own profile."""
    return protection.git_role(root) == "config" or os.path.basename(root) == PROJECT_FILE


def _packages_in(root: str, view: View) -> list[str] | None:
    """None if it cannot be copied."""
    packages, pending, entries, size = [], [root], 0, 0
    try:
        while pending and entries <= MOST_ENTRIES and size <= MOST_BYTES:
            status, entries = os.lstat(path := pending.pop()), entries + 1
            if (mount := view.mounts.get(path)) and (mount.hidden or mount.kind == "write"):
                continue
            if stat.S_ISDIR(status.st_mode) and path.endswith("/" + NEVER_COPIED):
                packages.append(path)
            elif stat.S_ISDIR(status.st_mode):
                pending += (f"{path}/{name}" for name in os.listdir(path))
            elif stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK):
                size += status.st_size
            elif path == root or stat.S_ISREG(status.st_mode):
                return None
    except OSError:
        return None
    return None if pending or size > MOST_BYTES else packages
