"""Gathers all that a run protects, in each place where a file takes effect, and puts up the walls.

A protected path is of one of two kinds:

- fixed: a user or a team names it, or it is our own. It stays read-only.
- held: the shipped list or git's config names it. A write goes to a copy, and waits for a yes.

What a link leads to is protected as the link is. So if `.envrc` is a link to `tools/rc`, both are held.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sandbox.core import globs
from sandbox.core.errors import SandboxError
from sandbox.core.folders import unresolved_folders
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
from sandbox.core.linux.links import follow, follow_partly, real_path_so_far
from sandbox.core.policy.model import PAUSING_FILE_CALLS, Rule
from sandbox.core.policy.protection import FloorPaths, HeldPaths, Protection
from sandbox.core.walls import holding, protecting
from sandbox.core.walls.mounts import View
from sandbox.core.walls.plan_inputs import PlanInputs

MOST_NESTED = 50


class ProtectedPaths(NamedTuple):
    protect: list[str]
    unprotect: list[str]
    git_dirs: list[str]
    held: HeldPaths | None
    floor: FloorPaths
    checkouts: list[Checkout]
    notes: list[str]

    def protection(self) -> Protection:
        return Protection(self.protect, self.unprotect, self.git_dirs, self.held, self.floor)


class _GitPaths(NamedTuple):
    dirs: list[str]  # git folders that no name shows to be one
    disguises: list[str]
    hooks: list[str]
    files: set[str]  # config files and pointers


class ProtectionPlanner:
    def __init__(
        self,
        view: View,
        inputs: PlanInputs,
        table: Mapping[str, Any],
        repository: Repository | None,
        work_trees: Sequence[str],
    ) -> None:
        """`work_trees` are the nested ones that a search of the project has found."""
        self._view, self._inputs, self._table = view, inputs, table
        self._project, self._home = inputs.project, inputs.folders.home
        self._can_hold = not inputs.overlay and inputs.policy.session.observe in PAUSING_FILE_CALLS
        self._worktree_folders: list[str] = table["worktrees"] if self._can_hold else []
        self._notes: list[str] = []
        self._granted = {self._project: repository}
        for mount in view.mounts.values():
            if mount.reason.kind == "write grant" and lookup.is_folder(mount.path):
                self._granted[mount.path] = find_repository(mount.path)
        self._tops = self._find_tops(work_trees)

    def _find_tops(self, found: Sequence[str]) -> dict[str, Repository | None]:
        """The project, the granted folders, the repositories in them, and the way down to `cwd`."""
        view, tops = self._view, dict(self._granted)
        named = [tree for each in tops.values() if each for tree in _work_trees_of(each)]
        nested = [tree for tree in dict.fromkeys([*named, *found]) if tree not in tops]
        nested = [tree for tree in nested if view.is_plantable(tree) and view.shows(tree)]
        for tree in nested[:MOST_NESTED]:
            tops[tree] = _nested_repository(tree)
        if nested[MOST_NESTED:]:
            self._notes.append(
                f"editors' and agents' settings are protected in the first {MOST_NESTED} nested repositories "
                f"only, and not in {nested[MOST_NESTED]} or {len(nested) - MOST_NESTED - 1:,} others"
            )
        for folder in globs.lineage(self._inputs.cwd):
            if view.is_plantable(folder) and view.shows(folder):
                tops.setdefault(folder, None)
        return tops

    def build(self, user: GitSettings, floor: FloorPaths, also_fixed: Sequence[str]) -> ProtectedPaths:
        view, rules = self._view, self._inputs.policy.filesystem
        unprotect = list(dict.fromkeys([*self._inputs.patterns_of(rules.unprotect), *floor.unprotect]))
        shipped = [rule for rule in rules.protect if rule.origin == "shipped"]
        fixed, by_git, git = self._fixed_matches(floor), self._named_by_git(user), self._git_paths()
        roots = self._in_every_top(shipped)
        # The project's own profile is among ours too, and git must be able to switch it.
        ours = self._reachable([*also_fixed, *self._own_paths(), *user.files])
        ours = [path for path in ours if path not in roots]
        roots = [root for root in dict.fromkeys([*roots, *by_git]) if root not in fixed and root not in ours]
        protect = [*roots, *fixed, *ours, *git.disguises]

        def protection_with(worktrees: list[tuple[str, str]]) -> Protection:
            return Protection(protect, unprotect, git.dirs, HeldPaths(roots, [], worktrees), floor)

        granted = [top for top in self._granted if top != "/" and not follow_partly(top)[1]]
        wanted = [(f"{top}/{name}", top) for top in granted for name in self._worktree_folders]
        protection = protection_with(wanted)
        holding.open_worktrees(view, protection, (folder for folder, _ in wanted))
        if (worktrees := [pair for pair in wanted if pair[0] in view.mounts]) != wanted:
            protection = protection_with(worktrees)

        named = [path for pattern, paths in fixed.items() for path in paths or [pattern]]
        agents = set(self._in_every_top([rule for rule in shipped if rule.source == "agent-settings"]))
        present = list(_under_present_names(self._tops, [rule.text for rule in shipped]))
        not_agents = [path for path in present if path not in agents]
        fixed_links = protecting.add_walls(view, protection, [*named, *ours, *sorted(git.files)])
        held_links = protecting.add_walls(view, protection, [*git.hooks, *by_git, *not_agents])
        agent_links = protecting.add_walls(view, protection, [path for path in present if path in agents])

        held = [
            root for root in dict.fromkeys([*roots, *held_links, *agent_links]) if root not in fixed_links
        ]
        return ProtectedPaths(
            protect=list(dict.fromkeys([*protect, *fixed_links, *held_links, *agent_links])),
            unprotect=unprotect,
            git_dirs=git.dirs,
            held=HeldPaths(held, sorted({*agents, *agent_links}), worktrees) if self._can_hold else None,
            floor=floor,
            checkouts=self._checkouts(),
            notes=self._notes,
        )

    def _fixed_matches(self, floor: FloorPaths) -> dict[str, list[str]]:
        """By absolute pattern. The floor has put up its own walls, so its patterns get no matches."""
        rules = self._inputs.policy.filesystem.protect
        patterns = self._inputs.patterns_of(r for r in rules if r.origin != "shipped" and not r.is_floor)
        return {pattern: [] for pattern in floor.protect} | protecting.matches_of(patterns, self._view)

    def _in_every_top(self, rules: Sequence[Rule]) -> list[str]:
        return [f"{top.rstrip('/')}/{rule.text}" for top in self._tops for rule in rules]

    def _own_paths(self) -> Iterator[str]:
        """Our installation, what decides the next launch's policy, and the user's own settings."""
        yield from protecting.our_installation()
        yield from self._inputs.policy.files
        # A swapped link would give the next launch other profiles or other trust records.
        for folder in unresolved_folders(self._inputs.environ, self._home):
            yield from (link for link, _ in follow(folder).links)
        yield from protecting.user_settings(self._table["user_settings"], self._home)

    def _named_by_git(self, user: GitSettings) -> list[str]:
        return self._reachable(
            path
            for top, repository in self._tops.items()
            if repository or top == self._project
            for path in protecting.named_by_git(repository, user, top, self._home)
        )

    def _git_paths(self) -> _GitPaths:
        found = _GitPaths([], [], [], set())
        for top, repository in self._granted.items():
            if not repository:
                if top == self._project:
                    found.files.add(f"{top}/.git")
                continue
            if not repository.common_dir.endswith("/.git"):
                found.dirs.append(repository.common_dir)
            for git_dir in protecting.disguised_git_dirs(repository):
                found.dirs.append(git_dir)
                found.disguises.extend(protecting.disguises_of(git_dir, repository))
            for path in protecting.git_files(repository, top, self._worktree_folders):
                if path.endswith("/hooks"):
                    found.hooks.append(path)
                else:
                    found.files.add(path)
        return found

    def _checkouts(self) -> list[Checkout]:
        checkouts = [Checkout(top, each.common_dir) for top, each in self._tops.items() if each]
        return checkouts + [
            Checkout(top, f"{top}/.git", False) for top, each in self._tops.items() if not each
        ]

    def _reachable(self, paths: Iterable[str]) -> list[str]:
        view = self._view
        return [
            path
            for path in dict.fromkeys(paths)
            if not globs.within(self._project, path)
            and (view.is_plantable(path) or view.is_plantable(real_path_so_far(path)))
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
