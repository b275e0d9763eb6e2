"""Finds the repositories that a restore touches. Each is one unit with its modules and worktrees.

Git's folders are known by their structure, so a bare or a separate one counts too, and they are restored by
their refs (see `git`). We cannot read the folders of other systems, so those go back exactly or not at all.
"""

import os
from collections.abc import Iterator
from contextlib import suppress

from sandbox.changes.restore.draft import RestoreDraft, UnsoundError
from sandbox.changes.restore.git.repository import GitRestore
from sandbox.changes.restore.lock_files import drop_stale_locks, is_lock, refuse_live_locks
from sandbox.changes.versions.state import is_file, is_folder
from sandbox.changes.versions.tree import TOP, join, parents, split
from sandbox.core.git import pointers
from sandbox.core.git.errors import GitFormatError

_OTHER_SYSTEMS = (".jj", ".hg", ".svn", ".sl", ".pijul", "_darcs", ".bzr")
# Files that name, relative to their own folder, another folder of the same repository.
_JUJUTSU_POINTERS = ("repo", "repo/store/git_target")


class _RepositoryFinder:
    def __init__(self, draft: RestoreDraft) -> None:
        self._draft = draft
        self._known: dict[str, tuple[str, ...]] = {TOP: (TOP,) if self._is_git_folder(TOP) else ()}

    def around(self, path: str) -> tuple[str, ...]:
        """The repositories' folders that hold `path` or are it, the outermost first."""
        request = self._draft.requests.get(path)
        is_a_folder = not request or is_folder(request.expected) or is_folder(request.wanted)
        folder = path if is_a_folder else split(path)[0]
        unknown = []
        while folder not in self._known:
            unknown.append(folder)
            folder = split(folder)[0]
        found = self._known[folder]
        for folder in reversed(unknown):
            if split(folder)[1] == "..":
                found = ()
            elif not (found and _is_opaque(found[0])) and self._is_repository(folder, found):
                found = (*found, folder)
            self._known[folder] = found
        return found

    def _is_repository(self, folder: str, outer: tuple[str, ...]) -> bool:
        if not outer:
            return split(folder)[1] in (".git", *_OTHER_SYSTEMS) or self._is_git_folder(folder)
        data = (join(outer[-1], name) for name in ("refs/", "logs/", "objects/"))
        return not folder.startswith(tuple(data)) and self._is_git_folder(folder)

    def _is_git_folder(self, folder: str) -> bool:
        def has(name: str) -> bool:
            return bool(self._draft.states(join(folder, name)))

        return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))


def shape_repositories(draft: RestoreDraft) -> set[str]:
    """Returns the paths that lie in one."""
    finder = _RepositoryFinder(draft)
    # By outermost folder; then by the folder with the objects; then by that of each worktree.
    found: dict[str, dict[str, dict[str, list[str]]]] = {}
    for path, request in draft.requests.items():
        if nested := finder.around(path):
            is_worktree = len(nested) > 1 and split(nested[-1])[0] == join(nested[-2], "worktrees")
            common = nested[-2 if is_worktree else -1]
            found.setdefault(nested[0], {}).setdefault(common, {}).setdefault(nested[-1], []).append(path)
            draft.requests[path] = request._replace(fresh=False)
    members = {
        top: [path for folders in parts.values() for paths in folders.values() for path in paths]
        for top, parts in found.items()
    }
    for holder, target in _links(draft, members):
        draft.join([members.get(holder, [holder])[0], members[target][0]], "repository")
        with suppress(PermissionError):
            if holder in members:
                _refuse_a_part(draft, members[holder] + members[target], f"{holder} and {target}")
    for top, parts in found.items():
        for common, folders in parts.items():
            paths = [path for paths in folders.values() for path in paths]
            if any(draft.requests[path].chosen for path in paths):
                members[top] += _shape(draft, common, folders, paths)
        draft.join(members[top], "repository")
    return {path for paths in members.values() for path in paths}


def _shape(draft: RestoreDraft, common: str, folders: dict[str, list[str]], paths: list[str]) -> list[str]:
    """Returns the paths for which it added requests."""
    asked = {path: draft.requests[path] for path in paths}
    added: list[str] = []
    try:
        drop_stale_locks(draft, paths)
        if _is_opaque(common):
            _shape_opaque(draft, common, paths)
        else:
            GitRestore(draft, common, folders).shape(added)
        return added
    except PermissionError:
        reason = "part of its repository cannot be read"
    except GitFormatError as error:
        reason = f"its repository has changed since and cannot be read: {error}"
    except UnsoundError as error:
        reason = str(error)
    for path in added:
        draft.requests.pop(path, None)
    draft.requests |= asked
    draft.veto(paths, reason)
    return []


def _shape_opaque(draft: RestoreDraft, folder: str, paths: list[str]) -> None:
    _refuse_a_part(draft, paths, folder)
    files = [path for path, state in draft.project.walk(folder) if not is_folder(state)]
    refuse_live_locks(draft, [path for path in filter(is_lock, files) if path in draft.requests])
    for path in files:
        if request := draft.requests.get(path):
            if request.untouched and draft.is_undo and draft.is_foreign(path, draft.span.started):
                draft.requests[path] = request._replace(untouched=False)
        elif draft.is_foreign(path, draft.span.ended or draft.span.started):
            raise UnsoundError(
                f"{folder} has been worked in since; take the session's work back with its own tool"
            )


def _refuse_a_part(draft: RestoreDraft, paths: list[str], what: str) -> None:
    is_part = any(not draft.requests[path].chosen and draft.is_pending(path) for path in paths)
    if is_part:
        draft.veto(paths, f"only part of its repository was chosen; choose all of {what}")


def _links(draft: RestoreDraft, members: dict[str, list[str]]) -> Iterator[tuple[str, str]]:
    """A `.git` file or a `.jj` folder, and the outermost folder of a repository that it points into."""
    named = [(path, path) for path in draft.requests if split(path)[1] == ".git" and path not in members]
    named += [
        (top, f"{top}/{name}") for top in members if split(top)[1] == ".jj" for name in _JUJUTSU_POINTERS
    ]
    project = draft.review.info.project
    for holder, pointer in named if members else ():
        for state in filter(is_file, draft.states(pointer)):
            data = draft.read(pointer, state, pointers.SIZE_LIMIT) or b""
            spelled = os.fsdecode(data.removeprefix(b"gitdir: ").rstrip(b"\r\n"))
            target = os.path.relpath(os.path.join(project, split(pointer)[0], spelled), project)
            top = next((folder for folder in (target, *parents(target)) if folder in members), None)
            if spelled and top and top != holder:
                yield holder, top


def named_repository(path: str) -> str | None:
    """The outermost folder, at or above the path, that has the name of a repository's."""
    names = path.split("/")
    ends = (end for end, name in enumerate(names, 1) if name.endswith(".git") or name in _OTHER_SYSTEMS)
    return "/".join(names[: next(ends, 0)]) or None


def _is_opaque(folder: str) -> bool:
    return split(folder)[1] in _OTHER_SYSTEMS
