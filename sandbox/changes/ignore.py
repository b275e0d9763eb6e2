"""Which paths git ignores, worked out from its files: git itself never runs on the host."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

from sandbox.changes import index
from sandbox.changes.versions.tree import TOP, join, parents, split
from sandbox.core.linux.beneath import read_file
from sandbox.report.summary import is_gits

LARGEST_FILE = 1 << 20
_CACHED_FOLDERS = 20_000

Reader = Callable[[str, int], bytes | None]  # a path in the project and a limit of size

_TOKEN = re.compile(r"\\(.)|\[([!^]?)(\]?(?:\[:\w+:\]|\\.|[^\]])*)\]|(.)", re.DOTALL)
_MEMBER = re.compile(r"\[:(\w+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_CLASSES = {"digit": "0-9", "alpha": "a-zA-Z", "alnum": "a-zA-Z0-9", "upper": "A-Z", "lower": "a-z"}
_CLASSES |= {"space": r"\s", "blank": r" \t", "xdigit": "0-9a-fA-F", "punct": r"!-/:-@\[-`{-~"}


class _Rules(NamedTuple):
    """One file's. The last rule comes first in the expression, and the group that matches tells which."""

    base: int  # the length of its folder's path, with the slash
    expression: re.Pattern[str]
    ignores: list[bool]


class Ignores:
    def __init__(self, read: Reader, project: str, global_excludes: bytes) -> None:
        self._global_excludes = global_excludes
        self._read = read
        self._project = project
        self._folders: dict[str, tuple[_Rules, ...] | None] = {}  # None: the folder is ignored
        self._tracked: set[str] | None = None

    def covers(self, path: str, is_folder: bool) -> bool:
        if is_gits(path):
            return True
        folder = split(path)[0]
        rules = self._folders[folder] if folder in self._folders else self._rules_in(folder)
        if path == TOP or not (rules is None or _ignores(rules, path, is_folder)):
            return False
        return path not in self._tracked_paths()

    def _rules_in(self, folder: str) -> tuple[_Rules, ...] | None:
        if len(self._folders) > _CACHED_FOLDERS:
            self._folders.clear()
        if TOP not in self._folders:
            shared = (
                _compile(self._read(".git/info/exclude", LARGEST_FILE), 0),
                _compile(self._global_excludes, 0),
            )
            self._folders[TOP] = tuple(filter(None, (self._own_rules(TOP), *shared)))
        unknown = []
        for known in (folder, *parents(folder), TOP):
            if known in self._folders:
                break
            unknown.append(known)
        rules = self._folders[known]
        for path in reversed(unknown):
            if rules is not None:
                ignored = _ignores(rules, path, True)
                rules = None if ignored else tuple(filter(None, (self._own_rules(path), *rules)))
            self._folders[path] = rules
        return rules

    def _own_rules(self, folder: str) -> _Rules | None:
        data = self._read(join(folder, ".gitignore"), LARGEST_FILE)
        return _compile(data, 0 if folder == TOP else len(folder) + 1)

    def _tracked_paths(self) -> set[str]:
        if self._tracked is None:
            data = self._read(index.PATH, index.LARGEST) or self._worktree_index()
            self._tracked = {os.fsdecode(path) for path, _ in index.entries(data)}
        return self._tracked

    def _worktree_index(self) -> bytes:
        pointer = os.fsdecode(self._read(".git", 4096) or b"").removeprefix("gitdir:").strip()
        try:
            return read_file(os.path.join(self._project, pointer, "index"), index.LARGEST) if pointer else b""
        except (OSError, ValueError):
            return b""


def _ignores(files: tuple[_Rules, ...], path: str, is_folder: bool) -> bool:
    # A folder is told from a file by a NUL, which no name holds.
    subject = path + ("/\0" if is_folder else "/")
    for rules in files:
        if match := rules.expression.fullmatch(subject, rules.base):
            return rules.ignores[(match.lastindex or 1) - 1]
    return False


def _compile(data: bytes | None, base: int) -> _Rules | None:
    expressions, ignores = [], []
    for line in reversed((data or b"").decode("utf-8-sig", "surrogateescape").split("\n")):
        line = line.removesuffix("\r")
        pattern = line.rstrip(" ")
        pattern += " " if pattern.endswith("\\") and pattern != line else ""
        if not pattern.startswith("#") and pattern.removeprefix("!").strip("/"):
            expressions.append(f"({_translate(pattern.removeprefix('!'))})")
            ignores.append(not pattern.startswith("!"))
    return _Rules(base, re.compile("|".join(expressions), re.DOTALL), ignores) if expressions else None


def _translate(pattern: str) -> str:
    """Every wildcard but the last takes its first match for good, so no pattern can make matching slow."""
    ending = "\0" if pattern.endswith("/") else "\0?"
    pattern = pattern.removesuffix("/")
    names = pattern.removeprefix("/").split("/") if "/" in pattern else ["**", pattern]
    runs = [""]
    for name in [*names, "*"] if names[-1] == "**" else names:
        if name == "**":
            runs.append("")
        else:
            runs[-1] += _translate_name(name) + "/"
    return _joined(runs, "(?:[^/]++/)*") + ending


def _translate_name(name: str) -> str:
    runs = [""]
    for escaped, negated, members, char in _TOKEN.findall(name):
        if char == "*":
            runs.append("")
        elif char or escaped:
            runs[-1] += "[^/]" if char == "?" else re.escape(char or escaped)
        else:
            inside = "".join(_translate_member(*member) for member in _MEMBER.findall(members))
            runs[-1] += f"[^/{inside}]" if negated else f"(?!/)[{inside}\0]"
    return _joined(runs, "[^/]*")


def _translate_member(class_name: str, first: str, last: str) -> str:
    if class_name:
        return _CLASSES.get(class_name, "")
    return f"{re.escape(first)}-{re.escape(last)}" if last > first else re.escape(first)


def _joined(runs: list[str], wildcard: str) -> str:
    middle = "".join(f"(?>{wildcard}?{run})" for run in runs[1:-1] if run)
    return runs[0] + middle + (wildcard + runs[-1] if len(runs) > 1 else "")
