"""Finds the programs on PATH and the command's own installation, and shows them read-only.

What cannot be looked at is not shown, so here an error may count as absence.
"""

import itertools
import os
from collections.abc import Mapping
from typing import Any

from sandbox.core.folders import Folders
from sandbox.core.globs import absolute, within
from sandbox.core.linux.links import ResolvedPath, follow_if_reachable, real_path
from sandbox.core.policy.reasons import Reason
from sandbox.core.walls.mounts import Mount, View


class Toolchains:
    def __init__(
        self, view: View, table: Mapping[str, Any], folders: Folders, environ: Mapping[str, str]
    ) -> None:
        self._view, self._table, self._folders, self._environ = view, table, folders, environ
        self._shared = [absolute(path, "/", folders.home) for path in table["shared"]]
        self._managers = [(self._root_of(manager), manager["show"]) for manager in table["manager"]]
        self._seen: set[str] = set()

    def _root_of(self, manager: Mapping[str, Any]) -> str:
        root = self._environ.get(manager.get("variable", "")) or manager["root"]
        path = absolute(root, "/", self._folders.home)
        return trail.real if (trail := follow_if_reachable(path)) else path

    def add_path(self, search_path: str, project: str) -> None:
        for entry in dict.fromkeys(search_path.split(":")):
            trail = follow_if_reachable(entry) if entry.startswith("/") else None
            if not trail or not os.path.isdir(trail.real):
                continue
            if self._view.is_plantable(trail.real) or self._is_planted(trail):
                self.add_program(f"{entry}/python")
                continue
            was_shown = self._view.shows(trail.real)
            self._view.add_links(trail)
            self._add_folder_of_programs(trail.real)
            if not was_shown and trail.real != self._folders.home and self._view.shows(trail.real):
                self._add_linked_programs(trail.real)
        for link in self._table["project_links"]:
            self.add_program(f"{project}/{link}")

    def add_program(self, path: str) -> None:
        trail = None if path in self._seen else follow_if_reachable(path)
        if not trail or not os.path.isfile(trail.real) or not os.access(trail.real, os.X_OK):
            return
        self._seen.add(path)
        if self._is_planted(trail) or self._view.is_plantable(trail.real):
            if self._add_manager(trail.real):
                self._view.add_links(trail)
            return
        self._view.add_links(trail)
        if os.path.exists(f"{os.path.dirname(path)}/../pyvenv.cfg"):  # its python is a link out of it
            self._add_folder_of_programs(real_path(os.path.dirname(path)))
        if self._view.shows(trail.real) and self._view.at(trail.real).reason.kind != "toolchain":
            return
        before, found, _ = trail.real.partition("/node_modules/")
        if found:  # packages need their siblings
            self.show(before + "/node_modules")
        elif os.path.basename(folder := os.path.dirname(trail.real)) == "bin":
            self._add_folder_of_programs(folder)
        self.show(trail.real)
        interpreter = _interpreter(trail.real)
        if interpreter and (beside := follow_if_reachable(os.path.dirname(interpreter))):
            self._add_folder_of_programs(beside.real)
            self.add_program(interpreter)

    def _is_planted(self, trail: ResolvedPath) -> bool:
        return any(self._view.is_plantable(link) for link, _ in trail.links)

    def _add_folder_of_programs(self, folder: str) -> None:
        if self._view.shows(folder) or self._view.is_plantable(folder):
            return
        parent, name = os.path.split(folder)
        if not self._add_manager(folder) and name == "bin" and parent not in self._shared:
            kinds = (
                parts for sign, parts in self._table["kinds"].items() if os.path.exists(f"{parent}/{sign}")
            )
            for part in itertools.chain(self._table["installation"], *kinds):
                self.show(f"{parent}/{part}")
            self.add_program(f"{folder}/python")
        self.show(parent if folder.endswith("/node_modules/.bin") else folder)

    def _add_linked_programs(self, folder: str) -> None:
        for entry in os.scandir(folder) if os.access(folder, os.R_OK) else ():
            if entry.is_symlink() and not self._view.shows(absolute(os.readlink(entry), folder, "/")):
                self.add_program(entry.path)

    def _add_manager(self, path: str) -> bool:
        for root, parts in self._managers:
            if within(path, root):
                for part in parts:
                    if part := self._environ.get(part[1:]) if part.startswith("$") else part:
                        self.show(absolute(part, root, self._folders.home))
                return True
        return False

    def show(self, path: str) -> None:
        if not os.path.exists(path) or not (trail := follow_if_reachable(path)):
            return
        real, folders = trail.real, self._folders
        exposes_too_much = (
            real in self._view.mounts
            or any(within(kept, real) for kept in (*self._shared, folders.state, folders.config))
            or any(within(real, ours) for ours in (folders.state, folders.config, "/proc", "/dev"))
            or any(m.area == "project" and within(m.path, real) for m in self._view.mounts.values())
        )
        if exposes_too_much or self._is_planted(trail):
            return
        self._view.add_links(trail)
        if not self._view.shows(real):
            self._view.add(Mount(real, "read", Reason("toolchain"), real))


def _interpreter(script: str) -> str | None:
    try:
        with open(script, "rb") as file:
            line = file.readline(256)
    except OSError:
        return None
    words = line[2:].split() if line.startswith(b"#!") and b"\0" not in line else []
    return os.fsdecode(words[0]) if words and words[0].startswith(b"/") else None
