"""The private folders that sessions have made, for listing and removing."""

import glob
import os
from typing import NamedTuple

from sandbox.core import versioned
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.linux import locks
from sandbox.core.linux.beneath import remove_tree
from sandbox.core.walls.private import VERSION
from sandbox.record.sessions import disk_usage


class PrivateFolder(NamedTuple):
    project: str
    path: str  # where it shows inside
    stored: str  # where its files are on the host
    size: int


def list_private(folders: Folders, project: str | None) -> list[PrivateFolder]:
    """Of one project, or of all."""
    top = glob.escape(folders.of_project(project)) if project else f"{glob.escape(folders.state)}/projects/*"
    found = []
    for note in glob.glob(f"{top}/private/*/folder.json"):
        files = f"{os.path.dirname(note)}/files"
        if named := versioned.load_if_any(note, VERSION, lambda project, path: (project, path), advice=""):
            found.append(PrivateFolder(*named, files, disk_usage(files)))
    return sorted(found)


def remove_private(folder: PrivateFolder) -> None:
    """Its note goes last, so what a removal that was cut short has left is still listed."""
    home = os.path.dirname(folder.stored)
    try:
        lock = locks.hold_folder(home, alone=True)
    except BlockingIOError:
        raise SandboxError(f"a running session uses {folder.path}; stop it first") from None
    try:
        remove_tree(folder.stored)
        remove_tree(home)
    finally:
        os.close(lock)
