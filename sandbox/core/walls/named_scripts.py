"""Shows the scripts that the user's own settings name, read-only, and points out what is left behind.

A hook that cannot start is skipped, and one that misses a file often lets everything pass. So a script comes
with the scripts that it mentions. Any other file may hold a secret: that is named, with the flag for it.
"""

import contextlib
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence

from sandbox.core.globs import absolute, lineage, within
from sandbox.core.linux.beneath import read_file
from sandbox.core.linux.links import follow_if_reachable, real_path_so_far
from sandbox.core.policy.credential_names import names_credentials
from sandbox.core.policy.reasons import Reason
from sandbox.core.walls.mounts import View
from sandbox.core.walls.plan_inputs import Need
from sandbox.core.walls.toolchains import Toolchains, paths_named_in

MOST_SCRIPTS = 200

_LARGEST_SCRIPT = 1 << 18
_MOST_NAMED = 4
_JAVASCRIPT = (".js", ".mjs", ".cjs", ".ts", ".mts")
_CODE = (*_JAVASCRIPT, ".sh", ".bash", ".zsh", ".py", ".rb", ".pl", ".pm", ".lua", ".awk", ".jq", ".jar")
_PROSE = (".md", ".mdc", ".markdown", ".rst")
_CODE_FOLDERS = ("lib", "src", "dist", "node_modules")


class NamedScripts:
    def __init__(self, view: View, toolchains: Toolchains, home: str, copied: Sequence[str]) -> None:
        """`copied` are the paths that the private home has a copy of."""
        self._view, self._toolchains, self._home, self._copied = view, toolchains, home, copied
        self._seen: set[str] = set()
        self._left: dict[str, str] = {}  # each path, and what names it

    def add(self, needs: Iterable[Need]) -> None:
        for need in sorted(needs, key=lambda need: not need.is_users_own):
            if need.kind == "command":
                for path in self._paths_in(need.text):
                    self._bring(path, need)
            elif need.kind == "path" or not need.is_users_own:
                self._bring(need.text, need)
            else:
                self._show(need.text, need)
                for hook in _files_in(need.text) if need.kind == "hooks" else ():
                    self._bring(hook, need)

    def notes(self) -> list[str]:
        by_origin: dict[str, list[str]] = {}
        for path, named_by in self._left.items():
            if not self._is_there(path):
                by_origin.setdefault(named_by, []).append(_spelled(path, self._home))
        return [
            f"named by {named_by}, but not there inside. To bring it along: "
            + " ".join(f"--read {path}" for path in paths[:_MOST_NAMED])
            + (f", and {len(paths) - _MOST_NAMED} more" if paths[_MOST_NAMED:] else "")
            for named_by, paths in by_origin.items()
        ]

    def _paths_in(self, command: str) -> Iterator[str]:
        """A word that is one whole path may hold spaces."""
        with contextlib.suppress(ValueError):
            for word in shlex.split(command):
                word = re.sub(r"^\$(HOME\b|\{HOME\})", "~", word)
                if word.startswith(("/", "~/")):
                    yield absolute(word, "/", self._home)
        yield from paths_named_in(command, self._home)

    def _bring(self, path: str, need: Need) -> None:
        if path in self._seen or "\0" in path or not os.path.exists(path) or self._is_never_shown(path):
            return
        self._seen.add(path)
        is_wanted = need.is_users_own and self._is_code_or_prose(path) and len(self._seen) <= MOST_SCRIPTS
        if is_wanted and not self._is_there(path):
            self._show(path, need)
        self._left[path] = need.named_by
        if is_wanted and self._is_there(path) and not path.lower().endswith(_PROSE):
            self._follow(path, need)

    def _show(self, path: str, need: Need) -> None:
        self._toolchains.show(path, Reason("set-up", need.named_by))
        self._left[path] = need.named_by

    def _follow(self, script: str, need: Need) -> None:
        real, is_copy = real_path_so_far(script), self._is_copied(script)
        if self._view.is_plantable(real) or (
            self._view.at(real).reason.kind == "outside" and self._view.shows(real)
        ):
            return  # the sandbox's own, or the system's
        if not is_copy:
            self._toolchains.add_program(script)
        try:
            data = read_file(real, _LARGEST_SCRIPT)
        except OSError:
            return
        text = "" if b"\0" in data else re.sub(r"(?m)^\s*(#(?!!)|//).*", "", os.fsdecode(data))
        for path in filter(os.path.isfile, paths_named_in(text, self._home)):
            self._bring(path, need)
        words, folder = set(re.findall(r"[\w.-]+", text)), os.path.dirname(script if is_copy else real)
        words |= {word.partition(".")[0] for word in words}
        for entry in _entries_in(folder):
            stem, suffix = os.path.splitext(entry.name)
            if entry.is_file() and (
                entry.name in words or (stem in words and suffix in (".py", *_JAVASCRIPT))
            ):
                self._bring(entry.path, need)
            elif entry.is_dir() and entry.name in words and not self._is_there(entry.path):
                is_code = entry.name in _CODE_FOLDERS or os.path.exists(f"{entry.path}/__init__.py")
                if is_code and folder != self._home:
                    self._show(entry.path, need)
        if real.endswith(_JAVASCRIPT) and not is_copy:
            self._show_package(folder, need)

    def _show_package(self, folder: str, need: Need) -> None:
        above = (each for each in lineage(folder) if not within(self._home, each))
        if top := next((each for each in above if os.path.exists(f"{each}/package.json")), None):
            for part in ("package.json", *_CODE_FOLDERS, "build"):
                self._toolchains.show(f"{top}/{part}", Reason("set-up", need.named_by))

    def _is_code_or_prose(self, path: str) -> bool:
        """A program may be called `scan-secrets`. A `secrets.sh` that is only read may not."""
        real = real_path_so_far(path)
        if not os.path.isfile(real):
            return False
        name = real.removeprefix(self._home)
        if os.access(real, os.X_OK) and _starts_a_program(real):
            return not any(names_credentials(part) for part in name.split("/")[:-1] if part.startswith("."))
        return real.lower().endswith((*_CODE, *_PROSE)) and not names_credentials(name)

    def _is_never_shown(self, path: str) -> bool:
        """The sandbox has its own version of the path, or no grant could show it."""
        mount = self._view.at(path)
        is_ours = mount.kind in ("proc", "dev", "data") or (mount.kind == "scratch" and mount.path == path)
        return is_ours or within(self._home, path) or within(path, "/sys")

    def _is_copied(self, path: str) -> bool:
        return any(within(path, top) for top in self._copied)

    def _is_there(self, path: str) -> bool:
        trail = follow_if_reachable(path)
        if self._is_copied(path) or not trail or not os.path.exists(trail.real):
            return True
        is_linked = all(self._view.shows(link) or link in self._view.mounts for link, _ in trail.links)
        return is_linked and (self._view.shows(trail.real) or self._view.at(trail.real).hidden)


def _starts_a_program(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read(4).startswith((b"#!", b"\x7fELF"))
    return False


def _entries_in(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _files_in(folder: str) -> list[str]:
    """A template keeps its hooks one level down."""
    entries = (*_entries_in(folder), *_entries_in(f"{folder}/hooks"))
    return [entry.path for entry in entries if entry.is_file() and not entry.name.endswith(".sample")]


def _spelled(path: str, home: str) -> str:
    return "~/" + shlex.quote(path[len(home) + 1 :]) if within(path, home) else shlex.quote(path)
