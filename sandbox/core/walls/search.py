"""Finds the files that globs name, and the project's `.env` files. It also says where it could not look."""

import contextlib
import os
import re
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from sandbox.core import globs, versioned
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders, project_key, write_atomically
from sandbox.core.linux import lookup
from sandbox.core.linux.beneath import folder_on_host
from sandbox.core.linux.links import real_path_so_far
from sandbox.core.walls.mounts import Mount, View

MOST_MATCHES = 1000
QUICK_LOOK = 5000  # folder entries

_LIST_VERSION = 1
_MOST_ENVIRONMENTS = 50
_MOST_IN_A_GRANT = 500_000
_NOT_SEARCHED = frozenset({".git", "node_modules", "site-packages", "__pycache__"})
_EXAMPLES = (".example", ".sample", ".template", ".dist")


class SearchResult(NamedTuple):
    paths: list[str]
    errors: list[OSError]  # one for each folder that may hold more, and could not be listed
    is_partial: bool = False  # it stopped at QUICK_LOOK
    work_trees: Sequence[str] = ()  # the folders with a `.git` that it passed
    environments: Sequence[str] = ()  # and those with a `pyvenv.cfg`


class _EnvFileList(NamedTuple):
    paths: list[str]  # relative to the project


def expand(
    patterns: Iterable[str], view: View, matters: Callable[[Mount], bool] | None = None
) -> dict[str, SearchResult]:
    """Each pattern's matches, in one walk. A folder that matches is one match.

    A pattern that starts above the mounts, as `~/**` does, is followed only into those that `matters` picks.
    """
    found = {pattern: SearchResult([pattern] * _may_exist(pattern), []) for pattern in patterns}
    expressions = {p: re.compile(globs.regex(p)) for p in found if globs.is_glob(p)}
    if not expressions:
        return found
    any_of_them = re.compile("|".join(e.pattern for e in expressions.values())).match
    deepest = max(map(_depth, expressions))
    roots = {globs.fixed_part(pattern) for pattern in expressions}
    ways = {way for m in view.mounts.values() if matters and matters(m) for way in globs.lineage(m.path)}
    narrow = roots - ways
    ways |= {way for root in narrow for way in globs.lineage(root)}
    pending = [
        root for root in roots if not any(root != other and globs.within(root, other) for other in roots)
    ]

    def listing(folder: str) -> Iterator[tuple[str, bool]]:
        try:
            yield from ((entry.name, entry.is_dir(follow_symlinks=False)) for entry in _entries(folder))
        except OSError as error:
            if not view.shows(real_path_so_far(folder)):
                yield from _ways_to_mounts(folder, view)
                return
            for pattern in expressions:
                if _reaches(pattern, folder) and not _covered(folder, found[pattern].paths):
                    found[pattern].errors.append(error)

    while pending:
        start = (folder := pending.pop()).rstrip("/") + "/"
        is_whole = not matters or matters(view.at(folder)) or any(globs.within(folder, r) for r in narrow)
        for name, is_folder in listing(folder):
            path = start + name
            for pattern in [p for p, e in expressions.items() if e.match(path)] if any_of_them(path) else ():
                if not _covered(path, matches := found[pattern].paths):
                    matches.append(path)
                if len(matches) > MOST_MATCHES:
                    raise SandboxError(
                        f"{pattern} matches over {MOST_MATCHES:,} paths; name their folder instead"
                    )
            if is_folder and path.count("/") < deepest and (is_whole or path in ways):
                pending.append(path)
    return found


def _depth(pattern: str) -> float:
    return float("inf") if "**" in pattern else pattern.count("/")


def _reaches(pattern: str, folder: str) -> bool:
    root = globs.fixed_part(pattern)
    return globs.within(root, folder) or (globs.within(folder, root) and folder.count("/") < _depth(pattern))


def _covered(path: str, matches: list[str]) -> bool:
    return any(globs.within(path, match) for match in reversed(matches))


def _ways_to_mounts(folder: str, view: View) -> set[tuple[str, bool]]:
    """Of a folder that is not shown, such as a /home of mode 0711, only these entries matter."""
    start = folder.rstrip("/") + "/"
    shown = (path for path, mount in view.mounts.items() if mount.is_host and path.startswith(start))
    return {(path[len(start) :].partition("/")[0], True) for path in shown}


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    """Of a folder at any depth. Only their names and types can be used."""
    try:
        if len(os.fsencode(folder)) < lookup.PATH_MAX:
            with os.scandir(folder) as entries:
                yield from entries
        else:
            with folder_on_host(folder) as fd, os.scandir(f"/proc/self/fd/{fd}") as entries:
                yield from entries
    except OSError as error:
        if not lookup.is_absence(error):
            raise OSError(error.errno, error.strerror, folder) from None


def _mode(path: str, follow: bool) -> int | None:
    """0 where there is nothing, and None where that cannot be told."""
    try:
        if len(os.fsencode(path)) < lookup.PATH_MAX:
            return lookup.mode_of(path, follow)
        with folder_on_host(os.path.dirname(path)) as fd:
            return lookup.mode_of(f"/proc/self/fd/{fd}/{os.path.basename(path)}", follow)
    except OSError as error:
        return 0 if lookup.is_absence(error) else None


def _may_exist(path: str) -> bool:
    return _mode(path, follow=False) != 0


def _may_be_file(path: str) -> bool:
    return (mode := _mode(path, follow=True)) is None or stat.S_ISREG(mode)


def _can_be_listed(folder: str) -> bool:
    return os.access(folder, os.R_OK | os.X_OK)


def is_env_file(path: str) -> bool:
    """`path` is relative to the project."""
    *folders, name = path.lower().split("/")
    named = name == ".env" or (name.startswith(".env.") and not name.endswith(_EXAMPLES))
    return named and _NOT_SEARCHED.isdisjoint(folders)


def env_files(folders: Folders, project: str) -> SearchResult:
    """Looks at a bounded part of a large project, and takes the rest from a list.

    The list holds each `.env` file that a launch or a closing pass has found, and with a final slash each
    folder that one could not list. All is searched again when one of those has gone or has opened.
    """
    top, known = project.rstrip("/") + "/", _recall(folders, project)
    locked = [path for path in known or () if path.endswith("/")]
    is_stale = known is None or not all(_may_exist(top + path) for path in known)
    is_bounded = not is_stale and not any(_can_be_listed(top + path) for path in locked)
    found = {path for path in known or () if not path.endswith("/")}
    errors: dict[str, OSError] = {}
    pending, looked_at, work_trees, environments = deque(["", *locked]), 0, [], list[str]()
    while pending and not (is_bounded and looked_at >= QUICK_LOOK and pending[0] not in locked):
        folder = pending.popleft()
        try:
            for entry in _entries((top + folder)[:-1] or "/"):
                looked_at += 1
                if entry.name == ".git" and folder:
                    work_trees.append(top + folder[:-1])
                elif entry.name == "pyvenv.cfg" and len(environments) < _MOST_ENVIRONMENTS:
                    environments.append((top + folder)[:-1])
                if entry.is_dir(follow_symlinks=False):
                    path = folder + entry.name
                    if entry.name not in _NOT_SEARCHED and top + path not in (folders.state, "/proc", "/sys"):
                        pending.append(path + "/")
                elif entry.name[0] == "." and is_env_file(folder + entry.name):
                    found.add(folder + entry.name)
                if is_bounded and looked_at >= QUICK_LOOK and folder:
                    break
        except OSError as error:
            errors[folder] = error
    with contextlib.suppress(OSError):  # then the next launch searches as this one did
        _store(folders, project, found | (errors.keys() - {""}), known)
    paths = sorted(filter(_may_be_file, (top + path for path in found)))
    return SearchResult(
        paths, list(errors.values()), is_bounded and looked_at >= QUICK_LOOK, work_trees, environments
    )


def every_env_file(folders: Folders, top: str) -> SearchResult:
    """In a folder that is granted while a session runs. Raises SandboxError."""
    found, pending, room = SearchResult([], []), [top], _MOST_IN_A_GRANT
    while pending:
        try:
            for entry in _entries(folder := pending.pop()):
                if (room := room - 1) < 0:
                    raise SandboxError(
                        f"{top} has over {_MOST_IN_A_GRANT:,} entries to search for .env files; "
                        "grant a part of it"
                    )
                path = f"{folder}/{entry.name}"
                if entry.is_dir(follow_symlinks=False):
                    if entry.name not in _NOT_SEARCHED and path != folders.state:
                        pending.append(path)
                elif entry.name[0] == "." and is_env_file(entry.name) and _may_be_file(path):
                    found.paths.append(path)
        except OSError as error:
            found.errors.append(error)
    return found


def remember_env_files(folders: Folders, project: str, paths: Iterable[str]) -> None:
    """Adds what a closing pass found, and with a final slash the folders that it could not list.

    The pass may have missed some, so only a path that is certainly gone is forgotten.
    """
    if (known := _recall(folders, project)) is not None:  # only a complete search starts the list
        _store(folders, project, {*paths, *known}, known)


def note_on_quick_look(folders: Folders, project: str) -> list[str]:
    """Said once for a project, since it holds for every later launch."""
    marker = f"{folders.of_project(project)}/env-files.noted"
    if os.path.exists(marker):
        return []
    with contextlib.suppress(OSError):
        write_atomically(marker, b"")
    return [
        f"this project is large, so from now on a launch looks for new .env files in its top {QUICK_LOOK:,} "
        "entries only. One that you add deeper is readable for one session, unless you name it with --hide"
    ]


def _store(folders: Folders, project: str, paths: Iterable[str], known: list[str] | None) -> None:
    if (paths := sorted(path for path in paths if _may_exist(os.path.join(project, path)))) != known:
        folders.made("projects", project_key(project))
        versioned.save(_list_path(folders, project), _LIST_VERSION, _EnvFileList(paths)._asdict())


def _recall(folders: Folders, project: str) -> list[str] | None:
    try:
        return versioned.load(_list_path(folders, project), _LIST_VERSION, _EnvFileList).paths
    except SandboxError:  # then the whole project is searched
        return None


def _list_path(folders: Folders, project: str) -> str:
    return f"{folders.of_project(project)}/env-files.json"
