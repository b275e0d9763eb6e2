"""Folds trees that no person wrote, such as a `.venv`, so that they do not bury the edits.

It goes by names and sizes, so it is a reading aid and no evidence of harmlessness.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from sandbox.core.globs import is_in_git_folder
from sandbox.record.rows import Change

MOST_IN_A_NEW_FOLDER = 200
_MOST_BESIDE_A_TREE = 20
_MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG")
_NAMES = {
    ".venv", "site-packages", "__pycache__", ".tox", ".nox", ".mypy_cache", ".pytest_cache", ".ruff_cache",
    "node_modules", ".next", ".nuxt", ".turbo", ".gradle", ".terraform", ".git",
}  # fmt: skip


class GeneratedTrees:
    def __init__(self, changes: Iterable[Change]) -> None:
        self._tops: dict[str, str] = {}  # each with the reason
        self._trees: dict[tuple[str, str], dict[str, Any]] = {}
        self._last: tuple[str, str | None] = ("", None)  # the latest folder given to `_top_of`, and its top
        whole, files = set[str](), Counter[str]()
        for change in changes:
            folder, _, name = change.path.rpartition("/")
            if change.type == "folder" and change.change in ("created", "deleted"):
                if change.ignored:
                    self._tops.setdefault(change.path, "ignored")
                whole.add(change.path)
            elif name in _MARKERS and folder and change.change in ("created", "deleted"):
                self._tops[folder] = "generated"
            elif not change.ignored:
                files[folder] += 1
        self._find_large(whole, files)
        self._last = ("", None)

    def _find_large(self, whole: set[str], files: Counter[str]) -> None:
        """Among folders created or deleted whole. Deepest first, so a new package's sources stay listed."""
        holders = set[str]()  # folders with a large tree below them
        for folder in sorted(whole, key=lambda path: -path.count("/")):
            above = folder.rpartition("/")[0]
            if self._top_of(folder) or is_in_git_folder(folder):
                continue
            if files[folder] > (_MOST_BESIDE_A_TREE if folder in holders else MOST_IN_A_NEW_FOLDER):
                self._tops[folder] = "large"
                holders.add(above)
            else:
                files[above] += files[folder]
                if folder in holders:
                    holders.add(above)

    def holds(self, change: Change) -> bool:
        return self._key_of(change) is not None

    def add(self, change: Change) -> str | None:
        """The path of the tree that holds it, if any does. Folders are not counted."""
        if (key := self._key_of(change)) is None:
            return None
        if change.type != "folder":
            if key not in self._trees:
                counts = dict.fromkeys(("files", "created", "modified", "deleted"), 0)
                self._trees[key] = {"path": key[0], "why": key[1], **counts, "process": change.process}
            tree = self._trees[key]
            tree["files"] += 1
            tree[change.change if change.change in ("created", "deleted") else "modified"] += 1
        return key[0]

    def trees(self) -> list[dict[str, Any]]:
        """The largest first."""
        return sorted(self._trees.values(), key=lambda tree: (-tree["files"], tree["path"]))

    def _key_of(self, change: Change) -> tuple[str, str] | None:
        path = change.path
        if top := self._top_of(path if change.type == "folder" else path.rpartition("/")[0]):
            return top, "git" if is_in_git_folder(top) else self._tops.get(top, "generated")
        if change.ignored or is_in_git_folder(path):
            return path.partition("/")[0] if "/" in path and not path.startswith("../") else ".", "scattered"
        return None

    def _top_of(self, folder: str) -> str | None:
        if folder != self._last[0]:
            names, self._last = folder.split("/"), (folder, None)
            for depth, name in enumerate(names, 1):
                if (path := "/".join(names[:depth])) in self._tops or name in _NAMES:
                    self._last = folder, path
                    break
        return self._last[1]
