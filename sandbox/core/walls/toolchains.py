"""Finds the programs on PATH and the command's own installation, and shows them read-only.

What cannot be looked at is not shown, so here an error may count as absence.
"""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from sandbox.core.folders import Folders
from sandbox.core.globs import absolute, lineage, within
from sandbox.core.linux.links import follow_if_reachable, real_path
from sandbox.core.policy.credential_names import names_credentials
from sandbox.core.policy.reasons import Reason
from sandbox.core.walls.mounts import Mount, View

_TOOLCHAIN = Reason("toolchain")
_MOST_PARTS = 100  # of one unpacked release
_MOST_WRAPPERS = 300
_LONGEST_WRAPPER = 4096


class Toolchains:
    def __init__(
        self, view: View, table: Mapping[str, Any], folders: Folders, environ: Mapping[str, str]
    ) -> None:
        self._view, self._table, self._folders, self._environ = view, table, folders, environ
        self._shared = [absolute(path, "/", folders.home) for path in table["shared"]]
        self._managers = [(self._root_of(manager), manager["show"]) for manager in table["manager"]]
        self._seen: set[str] = set()
        self.notes: list[str] = []

    def _root_of(self, manager: Mapping[str, Any]) -> str:
        root = self._environ.get(manager.get("variable", "")) or manager["root"]
        path = absolute(root, "/", self._folders.home)
        return trail.real if (trail := follow_if_reachable(path)) else path

    def add_path(self, search_path: str) -> None:
        for entry in dict.fromkeys(search_path.split(":")):
            trail = follow_if_reachable(entry) if entry.startswith("/") else None
            if not trail or not os.path.isdir(trail.real):
                continue
            if self._view.may_be_planted(trail):
                self.add_program(f"{entry}/python")
                continue
            was_shown = self._view.shows(trail.real)
            self._view.add_links(trail)
            self._add_folder_of_programs(trail.real)
            if not was_shown and trail.real != self._folders.home and self._view.shows(trail.real):
                self._add_linked_programs(trail.real)
        for top in filter(None, map(self._environ.get, self._table["variables"])):
            trail = follow_if_reachable(top) if top.startswith("/") else None
            if trail and not self._view.may_be_planted(trail):
                self._view.add_links(trail)
                if not (self._view.shows(trail.real) or self._add_distribution(trail.real)):
                    self._add_folder_of_programs(f"{trail.real}/bin")

    def add_environments(self, project: str, found: Iterable[str]) -> None:
        """Python's, in the project. uv deletes one whose interpreter it cannot start."""
        for folder in dict.fromkeys([*(f"{project}/{name}" for name in self._table["environments"]), *found]):
            self.add_program(python := f"{folder}/bin/python")
            trail = follow_if_reachable(python) if os.path.exists(python) else None
            for path in (real_path(folder), trail.real) if trail else ():
                if not (self._view.shows(path) or self._view.shows(f"{path}/bin")):
                    self.notes.append(
                        f"{python} leads to {path}, which is no toolchain that we know, so it is not there "
                        f"inside. Show it with --read, or leave the host's alone: --private {folder}"
                    )
                    break

    def add_program(self, path: str) -> None:
        trail = None if path in self._seen else follow_if_reachable(path)
        if not trail or not os.path.isfile(trail.real) or not os.access(trail.real, os.X_OK):
            return
        self._seen.add(path)
        if self._view.may_be_planted(trail):
            self._add_if_recognised(real_path(os.path.dirname(path)))
            if self._add_manager(trail.real) or self._add_if_recognised(os.path.dirname(trail.real)):
                self._view.add_links(trail)
            return
        self._view.add_links(trail)
        if os.path.exists(f"{os.path.dirname(path)}/../pyvenv.cfg"):  # its python is a link out of it
            self._add_folder_of_programs(real_path(os.path.dirname(path)))
        shown_as = self._view.at(trail.real)
        if shown_as.is_host and shown_as.reason.kind not in ("toolchain", "set-up"):
            return
        before, found, _ = trail.real.partition("/node_modules/")
        if found:  # packages need their siblings
            self.show(before + "/node_modules")
        elif os.path.basename(folder := os.path.dirname(trail.real)) == "bin":
            self._add_folder_of_programs(folder)
        elif not self._view.shows(trail.real):
            self._add_distribution(folder)
        self.show(trail.real)
        self._add_what_script_runs(_start_of_script(trail.real))

    def _add_what_script_runs(self, script: str) -> None:
        """Its interpreter and, if it is a short wrapper, the programs that it names."""
        interpreter = next(iter(script[2:].partition("\n")[0].split()), "")
        if interpreter.startswith("/") and (beside := follow_if_reachable(os.path.dirname(interpreter))):
            self._add_folder_of_programs(beside.real)
            self.add_program(interpreter)
        for wrapped in paths_named_in(script, self._folders.home) if len(script) < _LONGEST_WRAPPER else ():
            if not self._view.shows(wrapped) and (top := self._distribution_of(wrapped)):
                self._add_distribution(top)
                self.add_program(wrapped)

    def _add_if_recognised(self, folder: str) -> bool:
        """For a folder of programs that a link leads to, which a sandbox could have pointed anywhere."""
        top, name = os.path.split(folder)
        if name != "bin" or self._view.shows(folder) or self._view.is_plantable(top) or top in self._shared:
            return self._view.shows(folder)
        from glob import escape, iglob

        is_known = any(any(iglob(f"{escape(top)}/{sign}")) for sign in self._table["recognised"])
        above = (each for each in lineage(top) if not within(self._folders.home, each))
        if is_known and not any(os.path.exists(f"{each}/.git") for each in above):
            self._add_folder_of_programs(folder)
        return self._view.shows(folder)

    def _distribution_of(self, path: str) -> str | None:
        nearest = itertools.islice(lineage(os.path.dirname(path)), 3) if os.path.isfile(path) else ()
        return next((top for top in nearest if self._parts_if_distribution(top)), None)

    def _add_distribution(self, top: str) -> bool:
        for part in (parts := self._parts_if_distribution(top)):
            self.show(f"{top}/{part}")
        return bool(parts)

    def _parts_if_distribution(self, top: str) -> list[str]:
        """What to show of an unpacked release. Never dot-files, nor a dot-folder in the home: the user's."""
        home, table = self._folders.home, self._table
        is_users = (
            top in self._shared or within(home, top) or re.fullmatch(r"/\.[^/]*", top.removeprefix(home))
        )
        if is_users or self._view.shows(top) or not os.access(top, os.R_OK) or not os.path.isdir(top):
            return []
        names = os.listdir(top)
        has_sign = any(name.partition(".")[0].lower() in table["release_files"] for name in names)
        is_release = has_sign or re.search(r"\d\.\d", os.path.basename(top))
        if not is_release or set(names) & set(table["never_whole"]):
            return []
        parts = [name for name in names if not name.startswith(".") and not names_credentials(name)]
        return parts[:_MOST_PARTS]

    def _add_folder_of_programs(self, folder: str) -> None:
        if self._view.shows(folder) or self._view.is_plantable(folder):
            return
        parent, name = os.path.split(folder)
        is_beside_others = self._add_manager(folder) or parent in self._shared
        if name == "shims" and not is_beside_others:
            for part in self._table["beside_shims"]:
                self.show(f"{parent}/{part}")
        elif name in ("bin", "sbin") and not (is_beside_others or self._add_distribution(parent)):
            kinds = (
                parts for sign, parts in self._table["kinds"].items() if os.path.exists(f"{parent}/{sign}")
            )
            for part in itertools.chain(self._table["installation"], *kinds):
                self.show(f"{parent}/{part}")
            self.add_program(f"{folder}/python")
        self.show(parent if folder.endswith("/node_modules/.bin") else folder)

    def _add_linked_programs(self, folder: str) -> None:
        """Follows the links in a folder on PATH, and in the user's own `bin` the wrapper scripts too."""
        room = _MOST_WRAPPERS if os.path.dirname(folder) in self._shared else 0
        for entry in os.scandir(folder) if os.access(folder, os.R_OK) else ():
            if not entry.is_symlink():
                if (room := room - 1) >= 0:
                    self.add_program(entry.path)
            elif not self._view.shows(absolute(os.readlink(entry), folder, "/")):
                self.add_program(entry.path)

    def _add_manager(self, path: str) -> bool:
        for root, parts in self._managers:
            if within(path, root):
                for part in parts:
                    if part := self._environ.get(part[1:]) if part.startswith("$") else part:
                        self.show(absolute(part, root, self._folders.home))
                return True
        return False

    def show(self, path: str, reason: Reason = _TOOLCHAIN) -> None:
        if not os.path.exists(path) or not (trail := follow_if_reachable(path)):
            return
        real, folders = trail.real, self._folders
        exposes_too_much = (
            real in self._view.mounts
            or any(within(kept, real) for kept in (*self._shared, folders.state, folders.config))
            or any(within(real, ours) for ours in (folders.state, folders.config, "/proc", "/dev"))
            or any(m.area == "project" and within(m.path, real) for m in self._view.mounts.values())
        )
        if exposes_too_much or self._view.has_planted_link(trail):
            return
        self._view.add_links(trail)
        if not self._view.shows(real):
            self._view.add(Mount(real, "read", reason, real))


def paths_named_in(text: str, home: str) -> Iterator[str]:
    """The absolute ones, and those from the home, in a command or a script."""
    for start, rest in re.findall(
        r"""(~|\$HOME"?|\$\{HOME\}"?|(?<![^\s"'=(\[!,]))(/[^\s"'`;|&<>()$*,=:\0]+)""", text
    ):
        yield absolute(("~" if start else "") + rest, "/", home)


def _start_of_script(path: str) -> str:
    try:
        with open(path, "rb") as file:
            start = file.read(_LONGEST_WRAPPER)
    except OSError:
        return ""
    return os.fsdecode(start.partition(b"\0")[0]) if start.startswith(b"#!") else ""
