"""The terminfo entry of a terminal that brings its own, as kitty and Ghostty do."""

import contextlib
from collections.abc import Mapping

from sandbox.core.linux.beneath import read_file
from sandbox.core.linux.links import real_path
from sandbox.core.policy.reasons import OUTSIDE
from sandbox.core.walls.mounts import OURS, Mount, View

_MAGIC = (b"\x1a\x01", b"\x1e\x02")
_LARGEST = 1 << 16


def add_description(view: View, environ: Mapping[str, str], home: str) -> dict[str, str]:
    """Looks where ncurses does, before the system's folders. Returns the variable that leads to the copy."""
    folders = [environ.get("TERMINFO", ""), f"{home}/.terminfo", *environ.get("TERMINFO_DIRS", "").split(":")]
    if not (name := environ.get("TERM", ""))[:1].isalnum() or "/" in name:
        return {}
    for folder in (folder for folder in folders if folder.startswith("/")):
        for initial in (name[0], f"{ord(name[0]):02x}"):
            with contextlib.suppress(OSError):
                if (entry := read_file(real_path(f"{folder}/{initial}/{name}"), _LARGEST)).startswith(_MAGIC):
                    view.add(Mount(f"{OURS}/terminfo/{name[0]}/{name}", "data", OUTSIDE, data=entry))
                    return {"TERMINFO": f"{OURS}/terminfo"}
    return {}
