"""The walls of the team's floor, and those around its own files.

An ordinary `hide` or `protect` trusts the user's other choices: it moves with --project and with HOME, and
yields to `unprotect`, or to a project inside it. Each of those would be a way to lift a floor.
"""

import contextlib
import os
import pwd
from collections.abc import Iterator, Mapping, Sequence

from sandbox.core import globs
from sandbox.core.errors import SandboxError
from sandbox.core.linux.links import real_path_so_far
from sandbox.core.policy.model import Rule
from sandbox.core.policy.project import find_project
from sandbox.core.policy.protection import FloorPaths, Protection
from sandbox.core.policy.reasons import FLOOR_FILE, FLOOR_FOLDER
from sandbox.core.walls import protecting, search
from sandbox.core.walls.grants import SSH_AGENT
from sandbox.core.walls.mounts import Mount, View
from sandbox.core.walls.plan_inputs import PlanInputs

_GIVEN = ("read grant", "write grant", "repository")


class FloorWalls:
    def __init__(self, view: View, inputs: PlanInputs, work_trees: Sequence[str]) -> None:
        self._view, self._inputs, self._rules = view, inputs, inputs.policy.filesystem
        self._homes = [inputs.folders.home]
        with contextlib.suppress(KeyError):
            self._homes.append(pwd.getpwuid(os.getuid()).pw_dir)
        tops = [inputs.project, *(m.path for m in view.mounts.values() if m.reason.kind in _GIVEN)]
        around = [find_project(top, inputs.folders.home) for top in (inputs.cwd, *tops)]
        self._tops = list(dict.fromkeys([*tops, *filter(view.shows, around[:1]), *around[1:], *work_trees]))
        own = [FLOOR_FOLDER, *(inputs.policy.floor.files if inputs.policy.floor else ())]
        self.paths = FloorPaths(
            list(dict.fromkeys([*self._patterns(self._rules.protect), *filter(self._is_in_reach, own)])),
            self._patterns(self._rules.unprotect),
            self._patterns([*self._rules.hide, *self._rules.hide_everywhere]),
        )

    def _patterns(self, rules: Sequence[Rule]) -> list[str]:
        found = []
        for text in (rule.text for rule in rules if rule.is_floor):
            tops = self._tops
            if text.startswith("**/"):
                tops = [a for a in tops if not any(a != b and globs.within(a, b) for b in self._tops)]
            found += [globs.absolute_pattern(text, top, home) for top in tops for home in self._homes]
        return list(dict.fromkeys(found))

    def _is_in_reach(self, path: str) -> bool:
        return any(map(self._may_be_written, (path, real_path_so_far(path))))

    def _may_be_written(self, top: str) -> bool:
        view = self._view
        return view.is_plantable(top) or any(
            globs.within(p, top) and view.is_plantable(p) for p in view.mounts
        )

    def protect(self) -> list[str]:
        """Puts up the walls, and returns notes. What links lead to is added to `paths`."""
        view, patterns = self._view, self.paths.protect
        matches = protecting.matches_of(patterns, view)
        named = [path for pattern, paths in matches.items() for path in paths or [pattern]]
        patterns += [real for path in named if (real := real_path_so_far(path)) != path]
        protection, notes = Protection((), (), floor=self.paths), []
        for mount in list(view.mounts.values()):
            if mount.is_host and mount.writable and (reason := protection.floor_reason(mount.path)):
                view.add(mount._replace(kind="read", reason=reason))
                notes.append(f"{mount.path} stays read-only: {FLOOR_FILE} protects it")
        patterns += protecting.add_walls(view, protection, named)
        return notes

    def require_guard(self) -> None:
        """For a level that pauses no file calls. Comes after the masks, which are walls too."""
        view = self._view
        for pattern in self._patterns(self._rules.protect):
            top = globs.fixed_part(pattern)
            below = (path for path in view.mounts if globs.is_glob(pattern) and globs.within(path, top))
            if any(map(view.lets_write, (top, *below))):
                raise SandboxError(
                    f"--observe {self._inputs.policy.session.observe} has no guard for {pattern}, which "
                    f"{FLOOR_FILE} protects and which could be created. Use --observe full"
                )

    def before_hiding(self, hidden: Mapping[Rule, search.SearchResult]) -> Iterator[str]:
        """Deals with what no mask would cover, and yields notes."""
        reals = [
            real_path_so_far(path) for rule, found in hidden.items() if rule.is_floor for path in found.paths
        ]
        for mount in list(self._view.mounts.values()):
            is_inside = any(globs.within(mount.source, real) for real in reals) and mount.kind != "link"
            if is_inside and mount.path == self._inputs.project:
                raise SandboxError(f"{mount.path} cannot be the project: {FLOOR_FILE} hides it")
            if is_inside and mount.reason.kind in _GIVEN:
                yield f"{mount.source} is not shown: {FLOOR_FILE} hides it"
            overlaps = is_inside or any(globs.within(real, mount.source) for real in reals)
            if overlaps and _is_shown_elsewhere(mount):
                del self._view.mounts[mount.path]
                yield f"{mount.source} is not shown: {FLOOR_FILE} hides it, or a part of it"


def _is_shown_elsewhere(mount: Mount) -> bool:
    return mount.kind == "cache" or mount.path == SSH_AGENT
