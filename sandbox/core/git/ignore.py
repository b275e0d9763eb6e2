"""Ignore files, and which paths of a project they make git ignore."""

import contextlib
import os
import re
from collections.abc import Callable
from typing import NamedTuple

from sandbox.core.git import index, pointers
from sandbox.core.git.errors import GitFormatError, check_size
from sandbox.core.globs import is_in_git_folder
from sandbox.core.linux.beneath import read_file

SIZE_LIMIT = 1 << 20
_MOST_RULES = 10_000
_PATTERNS_LIMIT = 100_000  # bytes in all, comments aside: they are slow to compile
_CACHED_FOLDERS = 20_000

Reader = Callable[[str, int], bytes | None]  # a path in the project and a limit of size

_TOKEN = re.compile(r"\\(.)|\[([!^]?+)(\]?+(?:\[:\w+:\]|\\.|[^\]])*+)(\]?)|(.)", re.DOTALL)
_MEMBER = re.compile(r"\[:(\w+):\]|\\?(.)(?:-\\?(.))?", re.DOTALL)
_CLASSES = {"digit": "0-9", "alpha": "a-zA-Z", "alnum": "a-zA-Z0-9", "upper": "A-Z", "lower": "a-z"}
_CLASSES |= {"space": r" \t-\r", "blank": r" \t", "xdigit": "0-9a-fA-F", "punct": r"!-/:-@\[-`{-~"}


class IgnoreRules(NamedTuple):
    """One file's. The last rule comes first in the expression, and the group that matches tells which."""

    expression: re.Pattern[str]
    ignoring: list[bool]

    def ignores(self, path: str, is_folder: bool) -> bool | None:
        """None if no rule speaks of `path`, which is relative to the file's folder."""
        # Git matches bytes. A folder is told from a file by a NUL, which no name holds.
        path = path if path.isascii() else os.fsencode(path).decode("latin-1")
        match = self.expression.fullmatch(path + ("/\0" if is_folder else "/"))
        return self.ignoring[(match.lastindex or 1) - 1] if match else None


def parse(data: bytes) -> IgnoreRules | None:
    """None for a file with no rules."""
    check_size(data, SIZE_LIMIT)
    patterns = []
    for line in reversed(data.removeprefix(b"\xef\xbb\xbf").decode("latin-1").split("\n")):
        line = line.removesuffix("\r").partition("\0")[0]
        pattern = line.rstrip(" ")
        pattern += " " if pattern.endswith("\\") and pattern != line else ""
        if not pattern.startswith("#") and pattern.removeprefix("!").strip("/"):
            patterns.append(pattern)
    if len(patterns) > _MOST_RULES or sum(map(len, patterns)) > _PATTERNS_LIMIT:
        raise GitFormatError("too many rules, or too long ones")
    if not patterns:
        return None
    # An empty group at the end of each: `re` takes quadratic time over groups that open and then fail.
    expression = "|".join(f"{_translate(pattern.removeprefix('!'))}\\Z()" for pattern in patterns)
    return IgnoreRules(re.compile(expression, re.DOTALL), [not p.startswith("!") for p in patterns])


# The rules in force in a folder, nearest first, each with the length of its own folder's path and slash.
_InForce = tuple[tuple[int, IgnoreRules], ...]


class Ignores:
    """Paths are relative to the project. In doubt a path is not ignored, so that its change is shown."""

    def __init__(self, read: Reader, project: str, global_excludes: bytes) -> None:
        self._read, self._project, self._global_excludes = read, project, global_excludes
        self._folders: dict[str, _InForce | None] = {}  # None: the folder is ignored
        self._tracked: set[str] | None = None

    def covers(self, path: str, is_folder: bool) -> bool:
        if is_in_git_folder(path):
            return True
        folder = path.rpartition("/")[0]
        rules = self._folders[folder] if folder in self._folders else self._rules_in(folder)
        if path == "." or not (rules is None or _ignores(rules, path, is_folder)):
            return False
        return path not in self._tracked_paths()

    def _rules_in(self, folder: str) -> _InForce | None:
        if len(self._folders) > _CACHED_FOLDERS:
            self._folders.clear()
        if "" not in self._folders:
            shared = _rules_of(self._read(".git/info/exclude", SIZE_LIMIT)) + _rules_of(self._global_excludes)
            self._folders[""] = self._own_rules("") + shared
        unknown = []
        while folder not in self._folders:
            unknown.append(folder)
            folder = folder.rpartition("/")[0]
        rules = self._folders[folder]
        for path in reversed(unknown):
            if rules is not None:
                rules = None if _ignores(rules, path, True) else self._own_rules(path + "/") + rules
            self._folders[path] = rules
        return rules

    def _own_rules(self, base: str) -> _InForce:
        return _rules_of(self._read(base + ".gitignore", SIZE_LIMIT), len(base))

    def _tracked_paths(self) -> set[str]:
        if self._tracked is None:
            self._tracked = set()
            with contextlib.suppress(OSError, GitFormatError):  # git finds no more than this tracked
                data = self._read(index.PATH, index.SIZE_LIMIT) or self._worktree_index()
                self._tracked.update(os.fsdecode(path) for path, _ in index.entries(data))
        return self._tracked

    def _worktree_index(self) -> bytes:
        git_dir = pointers.parse(self._read(".git", pointers.SIZE_LIMIT) or b"", f"{self._project}/.git")
        return read_file(f"{git_dir}/index", index.SIZE_LIMIT) if git_dir else b""


def _rules_of(data: bytes | None, base: int = 0) -> _InForce:
    try:
        rules = parse(data or b"")
    except GitFormatError:
        rules = parse(b"!*")  # it may take back any rule above it
    return ((base, rules),) if rules else ()


def _ignores(in_force: _InForce, path: str, is_folder: bool) -> bool:
    for base, rules in in_force:
        if (verdict := rules.ignores(path[base:], is_folder)) is not None:
            return verdict
    return False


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
    for escaped, negated, members, closed, char in _TOKEN.findall(name):
        if char == "*":
            runs.append("")
        elif char or escaped:
            runs[-1] += "[^/]" if char == "?" else re.escape(char or escaped)
        elif not closed:
            return "(?!)"  # as in git, such a rule matches nothing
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
