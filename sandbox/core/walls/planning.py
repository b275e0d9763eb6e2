"""Turns the policy and the facts of the host into a plan. Nothing is mounted here.

The view starts empty, and each step adds mounts to it. A step asks the view what the earlier ones show, and
a later mount replaces an earlier one at the same path. So the order matters: first all that is shown, then
the read-only walls, and then the masks, which win over both.
"""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from sandbox.core import globs
from sandbox.core.errors import SandboxError
from sandbox.core.git.repository import Repository, find_repository
from sandbox.core.git.user import user_settings
from sandbox.core.linux.barriers import remedy
from sandbox.core.linux.links import follow, real_path_so_far
from sandbox.core.policy.cache import shipped_table
from sandbox.core.policy.model import PAUSING_FILE_CALLS, Rule
from sandbox.core.policy.protection import FloorPaths, Protection
from sandbox.core.policy.reasons import FLOOR_FILE, FLOOR_FOLDER, OUTSIDE, Reason
from sandbox.core.walls import git_inside, git_masks, grants, holding, protecting, search, system
from sandbox.core.walls.broker_inside import add_for_broker
from sandbox.core.walls.hiding import add_masks
from sandbox.core.walls.host_tools import add_host_tools
from sandbox.core.walls.mounts import Mount, View
from sandbox.core.walls.own_env_files import still_own
from sandbox.core.walls.plan import MountPlan
from sandbox.core.walls.plan_inputs import PlanInputs
from sandbox.core.walls.protected_paths import ProtectionPlanner
from sandbox.core.walls.spellings import check_spellings

if TYPE_CHECKING:
    from sandbox.core.walls.floor import FloorWalls

DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"


def build_plan(inputs: PlanInputs) -> MountPlan:
    try:
        return _MountPlanner(inputs).plan()
    except OSError as error:
        if not isinstance(error.filename, str):
            raise
        raise SandboxError(
            f"cannot tell what to hide and protect: {error.filename}: {error.strerror}; {remedy(error)}"
        ) from None


class _MountPlanner:
    def __init__(self, inputs: PlanInputs) -> None:
        self._inputs, self._rules = inputs, inputs.policy.filesystem
        self._project, self._home = inputs.project, inputs.folders.home
        self._table = shipped_table(inputs.folders, "mounts.toml")
        self._repository = find_repository(inputs.project)
        self._git_settings = user_settings(self._home, inputs.environ)
        self._has_jujutsu = os.path.isdir(f"{inputs.project}/.jj")
        self._view = View(inputs.folders)
        self._environment = _environment(inputs)
        self._notes: list[str] = []

    def plan(self) -> MountPlan:
        inputs, view = self._inputs, self._view

        self._show_project_and_grants()
        shared_repository, also_fixed = self._show_jujutsu() if self._has_jujutsu else (None, ())
        found = search.env_files(inputs.folders, self._project)
        self._show_tools(found.environments)
        grants.make_parent_read_only(view, self._project)
        system.add_generated(view, self._table, self._home)
        trust_stores = add_for_broker(view, inputs.for_broker, inputs.trust_folder)
        self._add_ssh_settings()

        floor_walls = self._add_floor_walls(found.work_trees)
        floor = floor_walls.paths if floor_walls else FloorPaths([], [], [])
        hide_rules = self._hide_rules(floor)  # before the walls, each of which would count as a grant
        hide = inputs.patterns_of(hide_rules)
        matches = search.expand(hide, view, lambda mount: mount.is_host)
        repository = self._repository or shared_repository
        planner = ProtectionPlanner(view, inputs, self._table, repository, found.work_trees)
        protected = planner.build(self._git_settings, floor, also_fixed)
        protection = protected.protection()
        self._notes += [*protected.notes, *protecting.open_exceptions(view, protection, protected.unprotect)]
        _refuse_private_protected(view, protection)

        hidden = {rule: matches[pattern] for rule, pattern in zip(hide_rules, hide, strict=True)}
        own_env_files = still_own(inputs.folders, self._project, found.paths) if found.paths else []
        to_hide = found._replace(paths=[path for path in found.paths if path not in own_env_files])
        self._hide(hidden, to_hide, floor_walls)
        self._notes += [*check_spellings(view), *holding.hold_walls(view, protection)]

        self._add_version_control_settings()
        self._add_hooks()
        if inputs.terminal:
            self._add_desktop()
        is_unsigned = self._repository and not inputs.policy.git.sign
        warnings = git_inside.signing_notes(self._git_settings) if is_unsigned else []
        return MountPlan(
            command=inputs.command,
            project=self._project,
            cwd=inputs.cwd if view.shows(inputs.cwd) else self._project,
            home=self._home,
            private_home=inputs.private_home,
            overlay=inputs.overlay,
            view=view,
            pins=_pins_of(view),
            protect=protected.protect,
            unprotect=protected.unprotect,
            git_dirs=protected.git_dirs,
            protection=protection,
            hide=hide,
            environment=self._environment,
            env_files_found=found.paths if self._rules.hide_env_files and found.is_partial else None,
            notes=[*self._notes, *warnings],
            held=protected.held,
            checkouts=protected.checkouts,
            copies=inputs.copies,
            floor=floor,
            own_env_files=own_env_files,
            trust_stores=trust_stores,
            trust_folder=inputs.trust_folder,
            warnings=warnings,
        )

    def _show_project_and_grants(self) -> None:
        inputs, view, rules = self._inputs, self._view, self._rules
        project, repository = self._project, self._repository
        system.add_system(view, self._table, rules.gpu)
        view.add(Mount(self._home, "write", Reason("private home"), inputs.private_home, "home"))
        view.add_links(follow(inputs.environ.get("HOME") or self._home))
        grants.refuse_ours(project, "the project", inputs.folders)
        is_staged = inputs.overlay and rules.project == "write"
        grants.add_project(view, project, repository, "overlay" if is_staged else rules.project)
        self._notes += grants.add_grants(view, rules, project, inputs.folders)
        if os.path.lexists(f"{project}/.git") and not (repository and view.shows(repository.common_dir)):
            self._notes.append(
                ".git names a folder that does not point back here; if it is yours, add: --write FOLDER"
            )
        if rules.private:
            from sandbox.core.walls.private import add_private_folders

            add_private_folders(view, rules.private, project, repository, inputs.folders)
        if rules.ssh_agent:
            grants.add_ssh_agent(view, inputs.environ.get("SSH_AUTH_SOCK"))

    def _show_jujutsu(self) -> tuple[Repository | None, Sequence[str]]:
        """Returns a second workspace's repository, and the files in it that must stay read-only."""
        from sandbox.core.walls import jujutsu

        view, folders = self._view, self._inputs.folders
        shared = jujutsu.add_shared_repository(view, self._project, folders)
        self._add_defaults(jujutsu.add_settings(view, self._project, folders, self._inputs.environ))
        self._notes += shared.notes
        return shared.git, shared.fixed

    def _show_tools(self, python_environments: Sequence[str]) -> None:
        view, search_path = self._view, self._environment["PATH"]
        needs = [*self._inputs.needs, *git_inside.needs_of(self._git_settings, self._home)]
        if self._repository:
            needs += git_inside.hooks_out_of_view(view, self._repository, self._project, self._home)
        variables, notes = add_host_tools(view, self._inputs, search_path, python_environments, needs)
        self._add_defaults(variables)
        self._notes += notes

    def _add_ssh_settings(self) -> None:
        if self._rules.ssh_agent:
            from sandbox.core.walls.ssh_inside import add_ssh_settings

            add_ssh_settings(self._view, self._home)

    def _add_floor_walls(self, work_trees: Sequence[str]) -> "FloorWalls | None":
        """Also with no floor, where the sandbox could write one."""
        places = (FLOOR_FOLDER, real_path_so_far(FLOOR_FOLDER))
        if not (self._inputs.policy.floor or any(map(self._view.is_plantable, places))):
            return None
        from sandbox.core.walls.floor import FloorWalls

        walls = FloorWalls(self._view, self._inputs, work_trees)
        self._notes += walls.protect()
        return walls

    def _hide_rules(self, floor: FloorPaths) -> list[Rule]:
        """The floor's come first. A rule of `hide_everywhere` becomes one for each granted folder."""
        tops = [m.path for m in self._view.mounts.values() if m.reason.is_grant or m.area == "project"]
        everywhere = [
            rule._replace(text=globs.absolute_pattern(rule.text, top, "/"))
            for rule in self._rules.hide_everywhere
            for top in tops
        ]
        own = [rule for rule in (*self._rules.hide, *everywhere) if not rule.is_floor]
        return [*(Rule(pattern, FLOOR_FILE) for pattern in floor.hide), *own]

    def _hide(
        self,
        hidden: Mapping[Rule, search.SearchResult],
        env_files: search.SearchResult,
        floor_walls: "FloorWalls | None",
    ) -> None:
        if floor_walls:
            self._notes += floor_walls.before_hiding(hidden)
        self._notes += add_masks(self._view, self._inputs, hidden, env_files)
        if floor_walls and self._inputs.policy.session.observe not in PAUSING_FILE_CALLS:
            floor_walls.require_guard()

    def _add_version_control_settings(self) -> None:
        """The user's own, and the rules that keep the masks out of commits."""
        view, project, home = self._view, self._project, self._home
        mask_rules = git_masks.rules_for(view, project)
        settings = git_inside.GitInside(view, self._git_settings, mask_rules, home)
        settings.add(self._inputs.environ, self._inputs.for_broker.git_config)
        if self._repository:
            self._notes += git_masks.override_attributes(view, mask_rules, project, self._repository, home)
        if self._has_jujutsu:
            from sandbox.core.walls.jujutsu import mask_notes

            self._notes += mask_notes(view, project)

    def _add_hooks(self) -> None:
        """What tells the observer of each prompt or command line, for its checkpoint."""
        inputs = self._inputs
        if inputs.policy.agent.get("hooks"):
            from sandbox.core.policy.hooks import HOOK, HOOK_SCRIPT

            self._view.add(Mount(HOOK, "data", OUTSIDE, data=HOOK_SCRIPT, mode=0o755))
        if inputs.terminal and is_plain_shell(inputs.command):
            from sandbox.core.policy.hooks import shell_hook

            hook = shell_hook(inputs.command[0], self._environment)
            self._environment |= hook.variables
            for path, text in hook.files.items():
                self._view.add(Mount(path, "data", OUTSIDE, data=os.fsencode(text)))

    def _add_desktop(self) -> None:
        from sandbox.core.walls.desktop_inside import add_clients, editor_variables

        settings, search_path = self._inputs.policy.desktop, self._environment["PATH"]
        if not self._environment.keys() & {"VISUAL", "EDITOR"}:
            self._add_defaults(editor_variables(self._view, self._inputs.environ, search_path))
        if settings.links or settings.paste:
            variables = add_clients(self._view, settings, self._inputs.desktop_folder, search_path)
            self._add_defaults(variables)
            self._environment["PATH"] = variables["PATH"]

    def _add_defaults(self, variables: dict[str, str]) -> None:
        """A variable that the user passes or sets wins."""
        self._environment = variables | self._environment


def _refuse_private_protected(view: View, protection: Protection) -> None:
    for mount in view.mounts.values():
        if mount.is_private_folder and protection.reason_for(mount.path):
            _, text, source = mount.reason
            raise SandboxError(f"{source}: {text} cannot be private: it is protected")


def _environment(inputs: PlanInputs) -> dict[str, str]:
    policy, environ = inputs.policy, inputs.environ
    names = {rule.text for rule in policy.environment.passed}
    prefixes = tuple(name[:-1] for name in names if name.endswith("*"))
    brokered = {credential.name for credential in policy.credentials}
    passed = {
        name: value
        for name, value in environ.items()
        if (name in names or name.startswith(prefixes)) and name not in brokered
    }
    fixed = {"HOME": inputs.folders.home, "GIT_CONFIG_SYSTEM": git_inside.CONFIG, "SANDBOX": "1"}
    if policy.filesystem.ssh_agent:
        fixed["SSH_AUTH_SOCK"] = grants.SSH_AGENT
    return {"PATH": DEFAULT_PATH, **passed, **fixed, **policy.environment.set, **inputs.also_set}


def is_plain_shell(command: Sequence[str]) -> bool:
    if not command or not command[0].endswith("sh") or "-c" in command[1:2]:  # spares most launches an import
        return False
    from sandbox.core.policy.hooks import reads_commands

    return reads_commands(command)


def _pins_of(view: View) -> set[str]:
    """The writable folders above each mount. Renaming one would move the mount away from its path."""
    pins: set[str] = set()
    for mount in view.mounts.values():
        parent = os.path.dirname(mount.path)
        if mount.kind != "link" and not mount.is_deferred and view.lets_write(parent):
            holder = view.at(parent).path
            pins.update(folder for folder in globs.lineage(parent) if len(folder) > len(holder))
    return pins
