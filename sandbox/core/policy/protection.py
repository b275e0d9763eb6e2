"""Which paths are protected, because they can run code on the host later."""

import re
from collections.abc import Iterable

from sandbox.core import globs
from sandbox.core.git import layout
from sandbox.core.globs import fold
from sandbox.core.policy.reasons import Reason


class _Patterns:
    """Spelling is folded, because on some file systems `.Envrc` is `.envrc`."""

    def __init__(self, patterns: Iterable[str]) -> None:
        patterns = list(patterns)
        self._literals = {fold(pattern): pattern for pattern in patterns}
        self._globs = [
            (re.compile(globs.regex(spelling), re.IGNORECASE), pattern)
            for pattern in filter(globs.is_glob, patterns)
            for spelling in ((pattern,) if pattern.isascii() else (pattern, fold(pattern)))
        ]
        self.glob_roots = {fold(globs.fixed_part(pattern)) for _, pattern in self._globs}
        self.above = {folder for p in self._literals for folder in globs.lineage(p)}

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
        self, protect: Iterable[str], unprotect: Iterable[str], git_dirs: Iterable[str] = ()
    ) -> None:
        self._protect = _Patterns(protect)
        self._unprotect = _Patterns(unprotect)
        self._git_dirs = [fold(folder) + "/" for folder in git_dirs]

    def reason_for(self, path: str) -> Reason | None:
        """A `.git` folder counts too, since the name alone does not tell it from a pointer file."""
        if pattern := self.pattern_for(path):
            return Reason("protected", pattern)
        return Reason("git file", role) if (role := self.git_role(path)) else None

    def is_unprotected(self, path: str) -> bool:
        return self._unprotect.covering(path) is not None

    def pattern_for(self, path: str) -> str | None:
        pattern = self._protect.covering(path)
        return pattern if pattern and not self._unprotect.covering(path) else None

    def git_role(self, path: str) -> layout.GitRole | None:
        inside = self._inside_git(path)
        role = "pointer" if fold(path).endswith("/.git") else layout.role_of(inside) if inside else None
        return role if role and not self._unprotect.covering(path) else None

    def leads_to_protected(self, path: str) -> bool:
        """True if a link or a moved folder at `path` could bring a protected path with it."""
        inside = self._inside_git(path)
        return fold(path) in self._protect.above or (
            inside is not None and inside.partition("/")[0] in layout.NESTS
        )

    def concerns(self, folder: str) -> bool:
        """False if nothing directly in `folder` can be protected, other than a `.git`."""
        inside = self._inside_git(folder + "/")
        return (
            fold(folder) in self._protect.above
            or (inside is not None and not inside.startswith(layout.DATA))
            or any(globs.within(fold(folder), root) for root in self._protect.glob_roots)
            or self._protect.covering(folder) is not None
        )

    def _inside_git(self, path: str) -> str | None:
        path = fold(path)
        _, found, inside = path.rpartition("/.git/")
        insides = [path[len(folder) :] for folder in self._git_dirs if path.startswith(folder)]
        return min([*insides, inside] if found else insides, key=len, default=None)
