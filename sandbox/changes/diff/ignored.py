"""Which changed paths git ignores. A granted folder has rules of its own, and a repository is all git's."""

import os
from collections.abc import Callable
from functools import cached_property

from sandbox.changes.versions.tree import is_outside, parents
from sandbox.core.git.ignore import Ignores
from sandbox.core.globs import is_in_git_folder
from sandbox.core.policy.reasons import Reason
from sandbox.record.sessions import SessionFolder
from sandbox.record.store import start_event


class IgnoredPaths:
    def __init__(
        self, folder: SessionFolder, read: Callable[[str, int], bytes | None], excludes: bytes
    ) -> None:
        self._folder, self._project = folder, folder.info().project
        self._read, self._excludes = read, excludes
        self._in_project = Ignores(read, self._project, excludes)

    def covers(self, path: str, is_folder: bool) -> bool:
        if not is_outside(path):
            return self._in_project.covers(path, is_folder)
        top = next((top for top in parents(path) if top in self._granted), None)
        if top is None:
            return is_in_git_folder(path)
        rules = self._granted[top]
        return rules is None or rules.covers(path[len(top) + 1 :], is_folder)

    @cached_property
    def _granted(self) -> dict[str, Ignores | None]:
        found: dict[str, Ignores | None] = {}
        for mount in start_event(self._folder).get("plan", {}).get("mounts", ()):
            kind = Reason.read(mount["rule"]).kind
            if mount["kind"] == "write" and kind in ("repository", "write grant"):
                top = os.path.relpath(mount["path"], self._project)
                found[top] = None if kind == "repository" else self._rules_at(top, mount["path"])
        return found

    def _rules_at(self, top: str, real: str) -> Ignores:
        return Ignores(lambda path, limit: self._read(f"{top}/{path}", limit), real, self._excludes)
