"""Download caches that start from the host's. An overlay keeps the sandbox's changes apart from it."""

import glob
import os
from collections.abc import Mapping
from typing import Any

from sandbox.core.digests import path_digest
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.globs import absolute, within
from sandbox.core.linux.beneath import remove_tree
from sandbox.core.linux.links import follow_if_reachable, real_path_so_far
from sandbox.core.policy.cache import shipped_table
from sandbox.core.policy.reasons import Reason
from sandbox.core.walls.mounts import Mount, View
from sandbox.core.walls.private import open_stored, stored_at
from sandbox.core.walls.toolchains import Toolchains


class Caches:
    def __init__(
        self, view: View, toolchains: Toolchains, folders: Folders, environ: Mapping[str, str]
    ) -> None:
        self._view, self._toolchains, self._folders, self._environ = view, toolchains, folders, environ
        self.notes: list[str] = []
        self.variables: dict[str, str] = {}

    def add(self, wanted: Mapping[str, str]) -> None:
        """Each name with the layer that asks for it, or with none if it comes unasked."""
        table = shipped_table(self._folders, "caches.toml")
        for name, source in wanted.items():
            cache, reason = table[name], Reason("cache", name, source)
            found = [
                self._add_folder(cache, usual, moved, reason) for usual, moved in cache["folders"].items()
            ]
            if source and not any(found):
                self.notes.append(f"the host has no {name} cache, so the sandbox has only its own")

    def _add_folder(self, cache: Mapping[str, Any], usual: str, moved: list[str], reason: Reason) -> bool:
        view, home = self._view, self._folders.home
        named = absolute(next(filter(None, map(self._expanded, moved)), usual), "/", home)
        trail = follow_if_reachable(named)
        if not trail or not os.path.isdir(source := trail.real):
            return False
        if view.may_be_planted(trail):
            return True  # a grant shows it, or a sandbox could have chosen it
        if any(within(kept, source) for kept in (home, self._folders.state, self._folders.config)):
            raise SandboxError(
                f"the {reason.pattern} cache would be {source}, which holds far more than a cache"
            )
        path = absolute(usual, "/", home)
        if "variable" in cache:
            path = self.variables[cache["variable"]] = source
            view.add_links(trail)
        for program in glob.glob(f"{glob.escape(source)}/{cache['programs']}") if "programs" in cache else ():
            self._toolchains.add_program(real_path_so_far(program))
        view.add(Mount(path, "cache", reason, source, "home"))
        return True

    def _expanded(self, place: str) -> str | None:
        variable, slash, rest = place[1:].partition("/")
        value = self._environ.get(variable, "").partition(":")[0]
        return value + slash + rest if value.startswith("/") else None


def open_layers(mount: Mount, project: str, folders: Folders, passing: str) -> tuple[str, str]:
    """Two overlays cannot share an upper folder, so a second session gets one in `passing`."""
    stored = stored_at(folders, project, mount.path)
    try:
        open_stored(stored, project, mount.path, alone=True)
        if index := shipped_table(folders, "caches.toml")[mount.reason.pattern].get("index"):
            _drop_if_behind(stored, f"{mount.source}/{index}")
    except BlockingIOError:
        stored = f"{passing}/{path_digest(mount.path)}"
    layers = f"{stored}/files", f"{stored}/work"
    for folder in layers:
        os.makedirs(folder, exist_ok=True)
    return layers


def _drop_if_behind(stored: str, index: str) -> None:
    began = f"{stored}/began"
    if os.path.exists(index) and not (
        os.path.exists(began) and os.stat(began).st_mtime > os.stat(index).st_mtime
    ):
        remove_tree(f"{stored}/files")
        open(began, "w").close()
