"""Which paths are protected, because they can run code on the host later.

A path is protected if it is, or lies beneath, a match of a pattern, or if its name shows it to be git's
hooks, config or pointer. `unprotect` lifts both, but none of the floor's patterns. Paths are compared with
their spelling folded, so that `/p/.Envrc` is refused as `/p/.envrc` is.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sandbox.core import globs
from sandbox.core.git import layout
from sandbox.core.globs import fold
from sandbox.core.policy.reasons import FLOOR_FILE, Reason


class HeldPaths(NamedTuple):
    """The protected paths whose writes succeed inside and wait for a yes, beside git's own files."""

    roots: Sequence[str] = ()
    of_agents: Sequence[str] = ()  # the roots whose held changes no later session gets
    # Each folder in which an agent makes work trees, with the main work tree that they are copies of.
    worktrees: Sequence[tuple[str, str]] = ()


class FloorPaths(NamedTuple):
    """The patterns of the team's floor. Only its own `unprotect` makes an exception to them."""

    protect: list[str]
    unprotect: list[str]
    hide: list[str]

    @classmethod
    def recorded_in(cls, plan: Mapping[str, Any]) -> "FloorPaths":
        """A release before the floor recorded none."""
        return cls(*(plan.get("floor", {}).get(name, []) for name in cls._fields))

    def refusal(self, path: str, writes: bool) -> Reason | None:
        """Why no grant can open it."""
        if pattern := _Patterns(self.hide).covering(path):
            return Reason("hidden", pattern, FLOOR_FILE)
        return Protection((), (), floor=self).floor_reason(path) if writes else None


class _Patterns:
    """Spelling is folded, because on some file systems `.Envrc` is `.envrc`."""

    def __init__(self, patterns: Iterable[str], are_literal: bool = False) -> None:
        patterns = list(patterns)
        self._literals = {fold(pattern): pattern for pattern in patterns}
        self._globs = [
            (re.compile(globs.regex(spelling), re.IGNORECASE), pattern)
            for pattern in (() if are_literal else filter(globs.is_glob, patterns))
            for spelling in ((pattern,) if pattern.isascii() else (pattern, fold(pattern)))
        ]
        self.glob_roots = {fold(globs.fixed_part(pattern)) for _, pattern in self._globs}
        parents = {path.rpartition("/")[0] or "/" for path in self._literals}
        self.above = {*self._literals, *(folder for parent in parents for folder in globs.lineage(parent))}

    def covering(self, path: str) -> str | None:
        for candidate in globs.lineage(path.lower()):
            if (folded := fold(candidate)) in self._literals:
                return self._literals[folded]
            for expression, pattern in self._globs:
                if expression.match(candidate) or (folded != candidate and expression.match(folded)):
                    return pattern
        return None


class Protection:
    """Patterns are absolute, and cover what lies beneath a match. `git_dirs` are those that no name shows."""

    def __init__(
        self,
        protect: Iterable[str],
        unprotect: Iterable[str],
        git_dirs: Iterable[str] = (),
        held: HeldPaths | None = None,
        floor: FloorPaths | None = None,
    ) -> None:
        self.reset(protect, unprotect, git_dirs, held, floor or FloorPaths([], [], []))

    def reset(
        self,
        protect: Iterable[str],
        unprotect: Iterable[str],
        git_dirs: Iterable[str],
        held: HeldPaths | None,
        floor: FloorPaths,
    ) -> None:
        self._holds = held is not None
        held = held or HeldPaths()
        self._roots = set(held.roots)
        self._fixed = _Patterns([*(each for each in protect if each not in self._roots), *floor.protect])
        self._floor = (_Patterns(floor.protect), _Patterns(floor.unprotect)) if floor.protect else None
        self._held = _Patterns(held.roots, are_literal=True)
        self._worktrees = held.worktrees
        self._unprotect = _Patterns(unprotect)
        self._git_dirs = [fold(folder) + "/" for folder in git_dirs]

    def reason_for(self, path: str) -> Reason | None:
        """A `.git` folder counts too, since the name alone does not tell it from a pointer file."""
        if pattern := self.pattern_for(path):
            return self.floor_reason(path) or Reason("protected", pattern)
        return Reason("git file", role) if (role := self.git_role(path)) else None

    def floor_reason(self, path: str, is_link: bool = False) -> Reason | None:
        """A link on the way to a protected path counts too."""
        if not self._floor:
            return None
        protect, unprotect = self._floor
        pattern = protect.covering(path) or (is_link and fold(path) in protect.above and path)
        return Reason("protected", pattern, FLOOR_FILE) if pattern and not unprotect.covering(path) else None

    def is_unprotected(self, path: str) -> bool:
        return self._unprotect.covering(path) is not None and not self.floor_reason(path)

    def pattern_for(self, path: str) -> str | None:
        pattern = self._fixed.covering(path)
        if not pattern and (pattern := self._held.covering(alike := self.in_main_tree(path))):
            return None if self._unprotect.covering(alike) else pattern
        return pattern if pattern and not self.is_unprotected(path) else None

    def is_fixed(self, path: str) -> bool:
        """It is never held: a user or a team has named it, or it is our own."""
        return self._fixed.covering(path) is not None and not self.is_unprotected(path)

    def held_root(self, path: str) -> str | None:
        """The outermost held path that it lies in, spelled as it is listed."""
        if not self._holds or self.is_fixed(path) or not self.reason_for(path):
            return None
        alike = self.in_main_tree(path)
        if roots := self._roots.intersection(globs.lineage(alike)):
            return path[: len(path) - len(alike) + min(map(len, roots))]
        if self._held.covering(alike) or (role := self.git_role(path)) not in ("hooks", "config"):
            return None
        return min((p for p in globs.lineage(path) if self.git_role(p) == role), key=len)

    def in_main_tree(self, path: str) -> str:
        """The path that it corresponds to, if it lies in one of an agent's own work trees."""
        for folder, main in self._worktrees:
            while globs.within(path, folder):
                path = main + "".join(path[len(folder) + 1 :].partition("/")[1:])
        return path

    def git_role(self, path: str) -> layout.GitRole | None:
        inside = self._inside_git(path)
        role = "pointer" if fold(path).endswith("/.git") else layout.role_of(inside) if inside else None
        return role if role and not self.is_unprotected(path) else None

    def leads_to_protected(self, path: str) -> bool:
        """True if a link or a moved folder at `path` could bring a protected path with it."""
        inside = self._inside_git(path)
        return self._is_above(path) or (inside is not None and inside.partition("/")[0] in layout.NESTS)

    def leads_to_held(self, path: str) -> bool:
        return fold(self.in_main_tree(path)) in self._held.above

    def concerns(self, folder: str) -> bool:
        """False if nothing directly in `folder` can be protected, other than a `.git`."""
        inside = self._inside_git(folder + "/")
        return (
            self._is_above(folder)
            or (inside is not None and not inside.startswith(layout.DATA))
            or any(globs.within(fold(folder), root) for root in self._fixed.glob_roots)
            or self._fixed.covering(folder) is not None
            or self._held.covering(self.in_main_tree(folder)) is not None
        )

    def _is_above(self, path: str) -> bool:
        return fold(path) in self._fixed.above or self.leads_to_held(path)

    def _inside_git(self, path: str) -> str | None:
        path = fold(path)
        _, found, inside = path.rpartition("/.git/")
        insides = [path[len(folder) :] for folder in self._git_dirs if path.startswith(folder)]
        return min([*insides, inside] if found else insides, key=len, default=None)
