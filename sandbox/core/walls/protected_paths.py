"""Gathers all that a run protects, in each place where a file takes effect, and puts up the walls."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sandbox.core import globs
from sandbox.core.errors import SandboxError
from sandbox.core.git.repository import (
    GitSettings,
    Repository,
    find_repository,
    git_dirs_under,
    pointed_at,
    work_tree_of,
)
from sandbox.core.git.visits import Checkout
from sandbox.core.linux import lookup
from sandbox.core.linux.barriers import entries_of
from sandbox.core.linux.links import follow_partly
from sandbox.core.policy.model import Rule
from sandbox.core.policy.protection import FloorPaths, HeldPaths, Protection
from sandbox.core.walls import holding, protecting
from sandbox.core.walls.mounts import View

MOST_NESTED = 50


class ProtectedPaths(NamedTuple):
    protect: list[str]
    git_dirs: list[str]
    held: HeldPaths
    checkouts: list[Checkout]
    notes: list[str]


class ProtectionPlanner:
    """What a user or a team names is `fixed`, and stays read-only. The shipped list can be held."""

    def __init__(self, view: View, project: str, home: str, table: Mapping[str, Any]) -> None:
        self._view, self._project, self._home, self._table = view, project, home, table
        self._tops: dict[str, Repository | None] = {}
        self._notes: list[str] = []

    def add_places(self, repository: Repository | None, cwd: str, found: Sequence[str]) -> None:
        """The project, the granted folders, the repositories in them, and the way down to `cwd`."""
        view = self._view
        self._tops[self._project] = repository
        for mount in list(view.mounts.values()):
            if mount.reason.kind == "write grant" and lookup.is_folder(mount.path):
                self._tops[mount.path] = find_repository(mount.path)
        self._granted = dict(self._tops)
        named = [tree for each in self._granted.values() if each for tree in _work_trees_of(each)]
        nested = [tree for tree in dict.fromkeys([*named, *found]) if tree not in self._tops]
        nested = [tree for tree in nested if view.is_plantable(tree) and view.shows(tree)]
        for tree in nested[:MOST_NESTED]:
            self._tops[tree] = _nested_repository(tree)
        if nested[MOST_NESTED:]:
            self._notes.append(
                f"editors' and agents' settings are protected in the first {MOST_NESTED} nested repositories "
                f"only, and not in {nested[MOST_NESTED]} or {len(nested) - MOST_NESTED - 1:,} others"
            )
        for folder in globs.lineage(cwd):
            if view.is_plantable(folder) and view.shows(folder):
                self._tops.setdefault(folder, None)

    def build(
        self,
        rules: Sequence[Rule],
        fixed: Mapping[str, Sequence[str]],
        ours: Sequence[str],
        unprotect: Sequence[str],
        user: GitSettings,
        holds: bool,
        floor: FloorPaths,
    ) -> ProtectedPaths:
        """`rules` are the shipped, relative ones. `fixed` has the matches of each absolute pattern."""
        view, tops, shipped = self._view, self._tops, [rule.text for rule in rules]
        of_agents = [rule.text for rule in rules if rule.source == "agent-settings"]
        roots = [f"{top.rstrip('/')}/{name}" for top in tops for name in shipped]
        by_git = self._reachable(
            path
            for top, repository in tops.items()
            if repository or top == self._project
            for path in protecting.named_by_git(repository, user, top, self._home)
        )
        # The project's own profile is among ours too, and git must be able to switch it.
        ours = [path for path in self._reachable([*ours, *user.files]) if path not in roots]
        roots = [root for root in dict.fromkeys([*roots, *by_git]) if root not in fixed and root not in ours]
        protect, git_dirs, git_files = [*roots, *fixed, *ours], list[str](), list[str]()
        for top, repository in self._granted.items():
            if repository:
                git_dirs += [repository.common_dir] * (not repository.common_dir.endswith("/.git"))
                for git_dir in protecting.disguised_git_dirs(repository):
                    git_dirs.append(git_dir)
                    protect += protecting.disguises_of(git_dir, repository)
                git_files += protecting.git_files(repository, top, self._table["worktrees"] * holds)
            elif top == self._project:
                git_files.append(f"{top}/.git")

        granted = [top for top in self._granted if top != "/" and not follow_partly(top)[1]]
        worktrees = [(f"{top}/{name}", top) for top in granted for name in self._table["worktrees"] if holds]
        protection = Protection(protect, unprotect, git_dirs, HeldPaths(roots, [], worktrees), floor)
        holding.open_worktrees(view, protection, (folder for folder, _ in worktrees))
        if (opened := [pair for pair in worktrees if pair[0] in view.mounts]) != worktrees:
            worktrees = opened
            protection = Protection(protect, unprotect, git_dirs, HeldPaths(roots, [], worktrees), floor)

        git_hooks = [path for path in git_files if path.endswith("/hooks")]
        named = [path for pattern, paths in fixed.items() for path in paths or [pattern]]
        further = protecting.add_walls(
            view, protection, [*named, *ours, *sorted({*git_files} - {*git_hooks})]
        )
        agents = {f"{top.rstrip('/')}/{name}" for top in tops for name in of_agents}
        present = list(_under_present_names(tops, shipped))
        linked = protecting.add_walls(
            view, protection, [*git_hooks, *by_git, *(p for p in present if p not in agents)]
        )
        agents.update(
            to_agents := protecting.add_walls(view, protection, filter(agents.__contains__, present))
        )
        roots = list(dict.fromkeys([*roots, *linked, *to_agents]))
        held = HeldPaths([root for root in roots if root not in further], sorted(agents), worktrees)
        checkouts = [Checkout(top, each.common_dir) for top, each in tops.items() if each]
        checkouts += (Checkout(top, f"{top}/.git", False) for top, each in tops.items() if not each)
        protect = list(dict.fromkeys([*protect, *further, *linked, *to_agents]))
        return ProtectedPaths(protect, git_dirs, held, checkouts, self._notes)

    def _reachable(self, paths: Iterable[str]) -> list[str]:
        view = self._view
        return [
            path
            for path in dict.fromkeys(paths)
            if not globs.within(self._project, path)
            and (view.is_plantable(path) or view.is_plantable(follow_partly(path)[0].real))
        ]


def _work_trees_of(repository: Repository) -> Iterator[str]:
    for git_dir in git_dirs_under(repository.common_dir):
        pointer = pointed_at(f"{git_dir}/gitdir")
        if (tree := os.path.dirname(pointer) if pointer else work_tree_of(git_dir)) and os.path.isdir(tree):
            yield tree


def _nested_repository(work_tree: str) -> Repository | None:
    """A damaged one, such as a test's fixture, refuses no launch. Its settings are protected all the same."""
    try:
        repository = find_repository(work_tree)
        return repository if repository and repository.settings("/") else None
    except (OSError, SandboxError):
        return None


def _under_present_names(tops: Iterable[str], names: Sequence[str]) -> Iterator[str]:
    """One listing spares a lookup for each of the many names that a folder lacks."""
    for top in tops:
        present = {globs.fold(entry.name) for entry in entries_of(top)}
        yield from (f"{top.rstrip('/')}/{n}" for n in names if n.partition("/")[0].lower() in present)
