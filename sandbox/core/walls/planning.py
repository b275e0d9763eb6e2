"""Turns the policy and the facts of the host into a plan. Nothing is mounted here."""

import os
from collections.abc import Mapping, Sequence

from sandbox.core import globs
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders, unresolved_folders
from sandbox.core.git.repository import find_repository
from sandbox.core.git.user import user_settings
from sandbox.core.linux.barriers import remedy
from sandbox.core.linux.links import follow, follow_partly
from sandbox.core.policy.cache import shipped_table
from sandbox.core.policy.model import Rule
from sandbox.core.policy.protection import FloorPaths, Protection
from sandbox.core.policy.reasons import (
    FLOOR_FILE,
    FLOOR_FOLDER,
    OUTSIDE,
    ROOTS_SECRETS,
    UNTRACKED_ENV_FILES,
    Reason,
)
from sandbox.core.walls import git_inside, git_masks, grants, holding, protecting, search, system
from sandbox.core.walls.belongings import add_belongings
from sandbox.core.walls.generated import add_for_broker
from sandbox.core.walls.hiding import Masks
from sandbox.core.walls.mounts import Mount, View
from sandbox.core.walls.own_env_files import still_own
from sandbox.core.walls.plan import MountPlan
from sandbox.core.walls.plan_inputs import PlanInputs
from sandbox.core.walls.protected_paths import ProtectionPlanner
from sandbox.core.walls.spellings import check_spellings

DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"

_GRANTS = ("read grant", "write grant")


def build_plan(request: PlanInputs) -> MountPlan:
    try:
        return _plan(request)
    except OSError as error:
        if not isinstance(error.filename, str):
            raise
        raise SandboxError(
            f"cannot tell what to hide and protect: {error.filename}: {error.strerror}; {remedy(error)}"
        ) from None


def _plan(request: PlanInputs) -> MountPlan:
    policy, command, project, cwd, environ, folders, private_home, overlay, *_ = request
    rules, home, view = policy.filesystem, folders.home, View()
    table = shipped_table(folders, "mounts.toml")
    repository = find_repository(project)
    git_settings = user_settings(home, environ)
    environment = _environment(request)

    system.add_system(view, table, rules.gpu)
    view.add(Mount(home, "write", Reason("private home"), private_home, "home"))
    view.add_links(follow(environ.get("HOME") or home))
    grants.refuse_ours(project, "the project", folders)
    grants.add_project(
        view, project, repository, "overlay" if overlay and rules.project == "write" else rules.project
    )
    notes = grants.add_grants(view, rules, project, folders)
    if os.path.lexists(f"{project}/.git") and not (repository and view.shows(repository.common_dir)):
        notes.append(".git names a folder that does not point back here; if it is yours, add: --write FOLDER")
    if rules.private:
        from sandbox.core.walls.private import add_private_folders

        add_private_folders(view, rules.private, project, repository, folders)
    if rules.ssh_agent:
        grants.add_ssh_agent(view, environ.get("SSH_AUTH_SOCK"))
    fixed_in_shared: Sequence[str]
    shared, fixed_in_shared, variables = None, [], dict[str, str]()
    if has_jujutsu := os.path.isdir(f"{project}/.jj"):
        from sandbox.core.walls import jujutsu

        shared, fixed_in_shared, problems = jujutsu.add_shared_repository(view, project, folders)
        variables, notes = jujutsu.add_settings(view, project, folders, environ), [*notes, *problems]
    env_files = search.env_files(folders, project)
    needs = [*request.needs, *git_inside.needs_of(git_settings, home)]
    if repository:
        needs += git_inside.hooks_out_of_view(view, repository, project, home)
    warnings = git_inside.signing_notes(git_settings) if repository and not policy.git.sign else []
    brought, left = add_belongings(view, request, environment["PATH"], env_files.environments, needs)
    environment, notes = variables | brought | environment, notes + left
    grants.make_parent_read_only(view, project)
    system.add_generated(view, table, home)
    trust_stores = add_for_broker(view, request.for_broker, request.trust_folder)
    if rules.ssh_agent:
        from sandbox.core.walls.ssh_inside import add_ssh_settings

        add_ssh_settings(view, home)

    def patterns(given: Sequence[Rule]) -> list[str]:
        return [globs.absolute_pattern(rule.text, project, home) for rule in given]

    floor, floor_walls = FloorPaths([], [], []), None
    if (
        policy.floor
        or view.is_plantable(FLOOR_FOLDER)
        or view.is_plantable(follow_partly(FLOOR_FOLDER)[0].real)
    ):
        from sandbox.core.walls.floor import FloorWalls

        floor_walls = FloorWalls(view, request, env_files.work_trees)
        floor, notes = floor_walls.paths, notes + floor_walls.protect()

    shipped = [rule for rule in rules.protect if rule.origin == "shipped"]
    fixed = patterns([rule for rule in rules.protect if rule.origin != "shipped" and not rule.is_floor])
    own = [rule for rule in (*rules.hide, *_in_every_grant(rules.hide_everywhere, view)) if not rule.is_floor]
    hiding = [*(Rule(pattern, FLOOR_FILE) for pattern in floor.hide), *own]
    hide, unprotect = patterns(hiding), list(dict.fromkeys([*patterns(rules.unprotect), *floor.unprotect]))
    matches = search.expand(fixed, view, lambda mount: mount.is_host and mount.writable)
    secrets = search.expand(hide, view, lambda mount: mount.is_host)
    protecting.require_search(view, (error for pattern in fixed for error in matches[pattern].errors))

    ours = [
        *fixed_in_shared,
        *protecting.our_installation(),
        *policy.files,
        *_links_to_our_folders(environ, home),
    ]
    ours += protecting.user_settings(table["user_settings"], home)
    holds = not overlay and policy.session.observe in ("full", "reads")
    planner = ProtectionPlanner(view, project, home, table)
    planner.add_places(repository or shared, cwd, env_files.work_trees)
    fixed_matches = {pattern: matches[pattern].paths for pattern in fixed}
    fixed_matches = {pattern: list[str]() for pattern in floor.protect} | fixed_matches
    protected = planner.build(shipped, fixed_matches, ours, unprotect, git_settings, holds, floor)
    held = protected.held if holds else None
    protection = Protection(protected.protect, unprotect, protected.git_dirs, held, floor)
    notes += [*protected.notes, *protecting.open_exceptions(view, protection, unprotect)]
    _refuse_private_protected(view, protection)

    hidden = {rule: secrets[pattern] for rule, pattern in zip(hiding, hide, strict=True)}
    own_env_files = still_own(folders, project, env_files.paths) if env_files.paths else []
    to_hide = env_files._replace(paths=[path for path in env_files.paths if path not in own_env_files])
    notes += floor_walls.before_hiding(hidden) if floor_walls else ()
    notes += _add_masks(view, request, hidden, to_hide if rules.hide_env_files else None)
    for top in request.searched_grants if rules.hide_env_files else ():
        notes += _hide_env_files_in(view, top, folders, _env_files_reason(request))
    if floor_walls and policy.session.observe in ("basic", "light"):
        floor_walls.require_guard()
    notes += [*check_spellings(view), *holding.hold_walls(view, protection)]
    mask_rules = git_masks.rules_for(view, project)
    git_inside.GitInside(view, git_settings, mask_rules, home).add(environ, request.for_broker.git_config)
    notes += git_masks.outrank_the_project(view, mask_rules, project, repository, home) if repository else []
    notes += jujutsu.mask_notes(view, project) if has_jujutsu else []
    _add_hooks(view, request, environment)
    if request.terminal:
        environment = _with_desktop(view, request, environment)
    return MountPlan(
        command=command,
        project=project,
        cwd=cwd if view.shows(cwd) else project,
        home=home,
        private_home=private_home,
        overlay=overlay,
        view=view,
        pins=pins_of(view),
        protect=protected.protect,
        unprotect=unprotect,
        git_dirs=protected.git_dirs,
        protection=protection,
        hide=hide,
        environment=environment,
        env_files_found=env_files.paths if rules.hide_env_files and env_files.is_partial else None,
        notes=[*notes, *warnings],
        held=held,
        checkouts=protected.checkouts,
        copies=request.copies,
        floor=floor,
        own_env_files=own_env_files,
        trust_stores=trust_stores,
        trust_folder=request.trust_folder,
        warnings=warnings,
    )


def _in_every_grant(rules: Sequence[Rule], view: View) -> list[Rule]:
    tops = [m.path for m in view.mounts.values() if m.reason.kind in _GRANTS or m.area == "project"]
    return [rule._replace(text=globs.absolute_pattern(rule.text, top, "/")) for rule in rules for top in tops]


def _refuse_private_protected(view: View, protection: Protection) -> None:
    for mount in view.mounts.values():
        if mount.is_private_folder and protection.reason_for(mount.path):
            _, text, source = mount.reason
            raise SandboxError(f"{source}: {text} cannot be private: it is protected")


def _environment(request: PlanInputs) -> dict[str, str]:
    policy, environ = request.policy, request.environ
    names = {rule.text for rule in policy.environment.passed}
    prefixes = tuple(name[:-1] for name in names if name.endswith("*"))
    brokered = {credential.name for credential in policy.credentials}
    passed = {
        name: value
        for name, value in environ.items()
        if (name in names or name.startswith(prefixes)) and name not in brokered
    }
    fixed = {"HOME": request.folders.home, "GIT_CONFIG_SYSTEM": git_inside.CONFIG, "SANDBOX": "1"}
    if policy.filesystem.ssh_agent:
        fixed["SSH_AUTH_SOCK"] = grants.SSH_AGENT
    return {"PATH": DEFAULT_PATH, **passed, **fixed, **policy.environment.set, **request.also_set}


def is_plain_shell(command: Sequence[str]) -> bool:
    if not command or not command[0].endswith("sh") or "-c" in command[1:2]:  # spares most launches an import
        return False
    from sandbox.core.policy.hooks import reads_commands

    return reads_commands(command)


def _add_hooks(view: View, request: PlanInputs, environment: dict[str, str]) -> None:
    """What tells the observer of each prompt or command line, for its checkpoint."""
    if request.policy.agent.get("hooks"):
        from sandbox.core.policy.hooks import HOOK, HOOK_SCRIPT

        view.add(Mount(HOOK, "data", OUTSIDE, data=HOOK_SCRIPT, mode=0o755))
    if request.terminal and is_plain_shell(request.command):
        from sandbox.core.policy.hooks import shell_hook

        hook = shell_hook(request.command[0], environment)
        environment |= hook.variables
        for path, text in hook.files.items():
            view.add(Mount(path, "data", OUTSIDE, data=os.fsencode(text)))


def _with_desktop(view: View, request: PlanInputs, environment: dict[str, str]) -> dict[str, str]:
    from sandbox.core.walls.desktop_inside import add_doors, editor_variables

    settings, search_path = request.policy.desktop, environment["PATH"]
    if not environment.keys() & {"VISUAL", "EDITOR"}:
        environment = editor_variables(view, request.environ, search_path) | environment
    if settings.links or settings.paste:
        doors = add_doors(view, settings, request.desktop_folder, search_path)
        environment = doors | environment | {"PATH": doors["PATH"]}
    return environment


def _links_to_our_folders(environ: Mapping[str, str], home: str) -> list[str]:
    """A swapped link would give the next launch other profiles or other trust records."""
    return [link for path in unresolved_folders(environ, home) for link, _ in follow(path).links]


def _add_masks(
    view: View,
    request: PlanInputs,
    hidden: Mapping[Rule, search.SearchResult],
    env_files: search.SearchResult | None,
) -> list[str]:
    folders, project, rules = request.folders, request.project, request.policy.filesystem
    masks = Masks(view, project)
    for ours in (folders.state, folders.config):
        if view.shows(ours):
            os.makedirs(ours, 0o700, exist_ok=True)
            masks.hide(ours, Reason("hidden", "the sandbox's own folders"))
    for rule, found in hidden.items():
        for path in found.paths:
            masks.hide(path, Reason("hidden", rule.text, rule.source))
    unsearched = [error for found in hidden.values() for error in found.errors]
    if env_files:
        wanted = {globs.absolute(rule.text, project, folders.home) for rule in (*rules.read, *rules.write)}
        reason = _env_files_reason(request)
        unsearched += env_files.errors
        masks.notes += search.note_on_quick_look(folders, project) if env_files.is_partial else []
        for path in env_files.paths:
            if (reason.is_floor or path not in wanted) and not masks.is_in_git(path):
                masks.hide(path, reason)
    for error in unsearched:
        masks.cover_unsearched(error)
    for path in system.root_secrets() if os.geteuid() == 0 else ():
        masks.hide(path, ROOTS_SECRETS)
    return masks.notes


def _env_files_reason(request: PlanInputs) -> Reason:
    is_floors = (floor := request.policy.floor) and floor.value("filesystem", "hide_env_files")
    return UNTRACKED_ENV_FILES._replace(source=FLOOR_FILE if is_floors else "")


def _hide_env_files_in(view: View, top: str, folders: Folders, reason: Reason) -> list[str]:
    masks, found = Masks(view, top), search.every_env_file(folders, top)
    for path in found.paths:
        if not (view.at(path).area == "project" or masks.is_in_git(path)):
            masks.hide(path, reason)
    for error in found.errors:
        masks.cover_unsearched(error)
    return masks.notes


def pins_of(view: View) -> set[str]:
    pins: set[str] = set()
    for mount in view.mounts.values():
        parent = os.path.dirname(mount.path)
        if mount.kind != "link" and not mount.is_deferred and view.lets_write(parent):
            holder = view.at(parent).path
            pins.update(folder for folder in globs.lineage(parent) if len(folder) > len(holder))
    return pins
