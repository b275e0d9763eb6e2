"""Finds the files that globs name, and the project's `.env` files."""

import contextlib
import json
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator

from sandbox.core import globs
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders, project_key, write_atomically

MOST_MATCHES = 1000
QUICK_LOOK = 5000  # folder entries

_NOT_SEARCHED = frozenset({".git", "node_modules", "site-packages", "__pycache__"})
_EXAMPLES = (".example", ".sample", ".template", ".dist")


def expand(patterns: Iterable[str]) -> dict[str, list[str]]:
    """Each pattern's existing matches, in one walk. A folder that matches is one match."""
    found = {pattern: [pattern] if os.path.lexists(pattern) else [] for pattern in patterns}
    expressions = {p: re.compile(globs.regex(p)) for p in found if globs.is_glob(p)}
    if not expressions:
        return found
    any_of_them = re.compile("|".join(e.pattern for e in expressions.values())).match
    deepest = max(float("inf") if "**" in p else p.count("/") for p in expressions)
    roots = {globs.fixed_part(pattern) for pattern in expressions}
    pending = [
        root for root in roots if not any(root != other and globs.within(root, other) for other in roots)
    ]
    while pending:
        for entry in _entries(pending.pop()):
            matching = (
                [p for p, e in expressions.items() if e.match(entry.path)] if any_of_them(entry.path) else ()
            )
            for pattern in matching:
                if not _covered(entry.path, found[pattern]):
                    found[pattern].append(entry.path)
                if len(found[pattern]) > MOST_MATCHES:
                    raise SandboxError(
                        f"{pattern} matches over {MOST_MATCHES:,} paths; name their folder instead"
                    )
            if entry.is_dir(follow_symlinks=False) and entry.path.count("/") < deepest:
                pending.append(entry.path)
    return found


def _covered(path: str, matches: list[str]) -> bool:
    return any(globs.within(path, match) for match in reversed(matches))


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        yield from entries


def is_env_file(path: str) -> bool:
    """`path` is relative to the project."""
    *folders, name = path.lower().split("/")
    named = name == ".env" or (name.startswith(".env.") and not name.endswith(_EXAMPLES))
    return named and _NOT_SEARCHED.isdisjoint(folders)


def env_files(folders: Folders, project: str) -> list[str]:
    """Looks at a bounded part of a large project, and takes the rest from the last closing pass."""
    known = _recall(folders, project)
    found, pending, looked_at = set(known or ()), deque([project]), 0
    start = len(project.rstrip("/")) + 1
    while pending and (known is None or looked_at < QUICK_LOOK):
        folder = pending.popleft()
        for entry in _entries(folder):
            looked_at += 1
            if entry.is_dir(follow_symlinks=False):
                if entry.name not in _NOT_SEARCHED and entry.path not in (folders.state, "/proc", "/sys"):
                    pending.append(entry.path)
            elif entry.name[0] == "." and is_env_file(entry.path[start:]):
                found.add(entry.path[start:])
            if known is not None and looked_at >= QUICK_LOOK and folder != project:
                break
    return sorted(filter(os.path.isfile, (os.path.join(project, path) for path in found)))


def remember_env_files(folders: Folders, project: str, paths: Iterable[str]) -> None:
    if (paths := sorted(paths)) != _recall(folders, project):
        folder = folders.made("projects", project_key(project))
        write_atomically(f"{folder}/env-files.json", json.dumps({"version": 1, "paths": paths}).encode())


def _recall(folders: Folders, project: str) -> list[str] | None:
    try:
        with open(f"{folders.of_project(project)}/env-files.json", "rb") as file:
            return list(json.load(file)["paths"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
