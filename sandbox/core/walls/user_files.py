"""Reads the user's own files, of which the sandbox gets a copy."""

import contextlib
import os
from collections.abc import Mapping

from sandbox.core.folders import Folders
from sandbox.core.linux.beneath import folder_on_host, read_file, read_regular
from sandbox.core.linux.links import ResolvedPath, follow, real_path
from sandbox.core.policy.reasons import OUTSIDE
from sandbox.core.walls.mounts import OURS, Mount, View, once_writable

_LARGEST_FILE = 1 << 20
_TERMINFO_MAGIC = (b"\x1a\x01", b"\x1e\x02")
_LARGEST_TERMINFO = 1 << 16


def planted_link(folders: Folders, trail: ResolvedPath) -> str | None:
    """The first link on the way that some session could have made.

    Stricter than `View.has_planted_link`, since a copy of a hidden file would have no mask.
    """
    return next((link for link, _ in trail.links if once_writable(folders, os.path.dirname(link))), None)


def planted_part(folders: Folders, trail: ResolvedPath) -> str | None:
    """A link on the way, or the file itself, if it lies where some session could write."""
    return planted_link(folders, trail) or (trail.real if once_writable(folders, trail.real) else None)


def read_real(real: str, limit: int = _LARGEST_FILE) -> bytes:
    """Follows no link, so one that has appeared since the path was checked fails with ELOOP."""
    with folder_on_host("/") as root:
        return read_regular(root, real[1:], limit)


def read_user_file(view: View, path: str) -> bytes:
    """Empty if it cannot be read, or if a sandbox could have chosen which file it is.

    Say ~/.config/git/ignore is a link into the project. The sandbox can replace its target with a link to
    ~/.ssh/id_rsa, which the next launch must not copy in.
    """
    with contextlib.suppress(OSError):
        trail = follow(path)
        is_planted = view.has_planted_link(trail) or (view.folders and planted_link(view.folders, trail))
        if not (is_planted or view.is_plantable(path)):
            return read_real(trail.real)
    return b""


def add_terminfo(view: View, environ: Mapping[str, str], home: str) -> dict[str, str]:
    """For a terminal that brings its own entry, as kitty and Ghostty do. Returns the variable for the copy.

    Looks where ncurses does, before the system's folders.
    """
    folders = [environ.get("TERMINFO", ""), f"{home}/.terminfo", *environ.get("TERMINFO_DIRS", "").split(":")]
    if not (name := environ.get("TERM", ""))[:1].isalnum() or "/" in name:
        return {}
    for folder in (folder for folder in folders if folder.startswith("/")):
        for initial in (name[0], f"{ord(name[0]):02x}"):
            with contextlib.suppress(OSError):
                entry = read_file(real_path(f"{folder}/{initial}/{name}"), _LARGEST_TERMINFO)
                if entry.startswith(_TERMINFO_MAGIC):
                    view.add(Mount(f"{OURS}/terminfo/{name[0]}/{name}", "data", OUTSIDE, data=entry))
                    return {"TERMINFO": f"{OURS}/terminfo"}
    return {}
