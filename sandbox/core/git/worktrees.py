"""Keeps `git worktree prune` off the worktrees that a sandbox is not shown, which it takes for gone."""

import os
import re
from collections.abc import Callable
from contextlib import suppress

from sandbox.core.errors import SandboxError
from sandbox.core.git.repository import find_repository, pointed_at, read_git_file

_IN_A_WORKTREES_FOLDER = re.compile(r"(.*\.git/worktrees/[^/]+)/(.+)", re.DOTALL)
_TABLES = "reftable/tables.list"
_LARGEST_LIST = 1 << 20


def serves_unseen_worktree(path: str, is_shown: Callable[[str], bool]) -> bool:
    """Such as its HEAD, index or log. Not the locks and old tables that `git gc` makes and removes there."""
    if path.endswith(".lock") or not (match := _IN_A_WORKTREES_FOLDER.fullmatch(path)):
        return False
    git_dir, inside = match.groups()
    with suppress(OSError, SandboxError):  # then git cannot use that worktree either
        if not (dot_git := pointed_at(f"{git_dir}/gitdir")) or is_shown(dot_git):
            return False
        if inside.startswith("reftable/") and inside != _TABLES:
            listed = read_git_file(f"{git_dir}/{_TABLES}", _LARGEST_LIST).split()
            if os.fsencode(os.path.basename(inside)) not in listed:
                return False
        repository = find_repository(os.path.dirname(dot_git))
        return repository is not None and repository.git_dir == git_dir
    return False
