"""What a terminal's programs get in place of a desktop: an editor, and stand-ins for xdg-open and xclip."""

import os
import sys
from collections.abc import Mapping

from sandbox.core.linux.links import real_path, real_path_so_far
from sandbox.core.policy.model import DesktopSettings
from sandbox.core.policy.reasons import OUTSIDE
from sandbox.core.walls.mounts import DESKTOP, OURS, Mount, View

_PROGRAMS = f"{OURS}/bin"
_EDITORS = ("nano", "vim", "nvim", "vi", "micro", "hx", "helix", "kak", "emacs", "joe", "mcedit", "ne", "mg")


def editor_variables(view: View, environ: Mapping[str, str], search_path: str) -> dict[str, str]:
    """The user's own if it works in a terminal, and else the first one that is there."""

    def is_there(program: str) -> bool:
        paths = [program] if "/" in program else (f"{folder}/{program}" for folder in search_path.split(":"))
        return any(os.access(path, os.X_OK) and view.shows(real_path_so_far(path)) for path in paths)

    for line in (environ.get("VISUAL", ""), environ.get("EDITOR", ""), *_EDITORS):
        if os.path.basename(program := line.partition(" ")[0]) in _EDITORS and is_there(program):
            return {"VISUAL": line, "EDITOR": line}
    return {}


def add_clients(view: View, settings: DesktopSettings, folder: str, search_path: str) -> dict[str, str]:
    """desktop_client.py under each of its names. `folder` will hold its socket. Returns variables."""
    with open(f"{os.path.dirname(__file__)}/desktop_client.py", "rb") as source:
        # To a shell the second line is a command, and to Python a few strings.
        start = f'#!/bin/sh\n"exec" "{real_path(sys.executable)}" "-IS" "$0" "{DESKTOP}/door" "$@"\n'
        program = os.fsencode(start) + source.read()
    names = ["xdg-open"] * settings.links + ["xclip", "wl-paste"] * settings.paste
    files = tuple(Mount(f"{_PROGRAMS}/{name}", "data", OUTSIDE, data=program, mode=0o755) for name in names)
    view.add(Mount(_PROGRAMS, "empty", OUTSIDE, mode=0o755, files=files))
    view.add(Mount(DESKTOP, "read", OUTSIDE, folder))
    variables = {"PATH": f"{_PROGRAMS}:{search_path}"}
    if settings.links:
        variables["BROWSER"] = f"{_PROGRAMS}/xdg-open"
    return variables
