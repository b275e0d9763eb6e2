"""The plan that a run would use: as data, and that data in words."""

import os
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from sandbox.core.globs import within
from sandbox.core.policy.floor import binding
from sandbox.core.policy.hooks import HOOK
from sandbox.core.policy.model import PAUSING_FILE_CALLS
from sandbox.core.policy.options import Options, given_options
from sandbox.core.policy.reasons import FLOOR_FILE
from sandbox.core.policy.settings import SECTIONS, Setting, settings_of
from sandbox.core.supervisor import limits
from sandbox.core.walls.mounts import OURS, Mount
from sandbox.core.walls.plan import MountPlan
from sandbox.core.walls.planning import is_plain_shell
from sandbox.session.prepare import Prepared, make_plan, private_home

_GUARDS = {
    "staged": "`apply` asks first",
    "held": "held, by a guard",
    "moved aside": "moved aside afterwards; this level has no guard",
}


def plan_to_explain(prepared: Prepared) -> MountPlan:
    overlay = ("", "") if prepared.options.stage or prepared.options.in_stage else None
    return make_plan(prepared, private_home(prepared), overlay, terminal=False)


def describe(prepared: Prepared, plan: MountPlan) -> dict[str, Any]:
    """What `explain --json` prints. Of variables it has only the names, since values may be secret."""
    policy, floor = prepared.policy, prepared.policy.floor
    mounts = [mount for mount in plan.view.ordered() if not within(mount.path, OURS) or mount.source]
    return {
        "project": plan.project,
        "layers": list(policy.layers),
        "flags": list(_flags(prepared.options)),
        "floor": floor and {"path": FLOOR_FILE, "files": list(floor.files), "binds": binding(floor)},
        "mounts": [
            {
                "path": mount.path,
                "access": _access(mount),
                "rule": mount.reason.without_source,
                "source": mount.reason.source or None,
            }
            for mount in mounts
        ],
        "guarded": {
            "how": "staged" if plan.overlay else "held" if plan.held else "moved aside",
            "paths": [path for path in plan.protect if path not in plan.view.mounts],
        },
        "network": prepared.network.describe(),
        "environment": sorted(plan.environment),
        "agent": list(_agent_lines(prepared, plan)),
        "checkpoints": list(_checkpoint_lines(prepared, plan)),
        "limits_method": limits.method(),
        "settings": {name: _settings(getattr(policy, name)) for name in SECTIONS},
        "notes": [*prepared.notes, *plan.notes],
    }


def overview(described: Mapping[str, Any]) -> list[tuple[str, list[str]]]:
    """Titles, each with its lines."""
    project, settings, guarded = described["project"], described["settings"], described["guarded"]
    absent = [os.path.relpath(path, project) if within(path, project) else path for path in guarded["paths"]]
    others = [name for name in SECTIONS if name not in ("commands", "limits")]
    return [
        (
            "Run",
            [
                f"project   {project}",
                f"layers    {', '.join(described['layers'])}",
                f"observe   {settings['session']['observe']}",
                *(f"flag      {flag}" for flag in described["flags"]),
            ],
        ),
        (
            f"The team's floor ({FLOOR_FILE}); no profile or flag lifts it",
            list(_floor_lines(described["floor"])),
        ),
        ("Files (wall); the rest of the host is absent", list(map(_mount_line, described["mounts"]))),
        (
            f"Protected paths that no mount covers ({_GUARDS[guarded['how']]})",
            [", ".join(absent), "git's hooks, config and pointer files"],
        ),
        ("Network (wall)", described["network"]),
        (
            "System calls (wall)",
            ["no capabilities, no new privileges, no namespaces, and the seccomp deny list"],
        ),
        ("Environment (wall)", [" ".join(described["environment"])]),
        ("Commands (guard)", list(_setting_lines(settings, "commands"))),
        ("Agent", described["agent"]),
        ("Checkpoints", described["checkpoints"]),
        ("Limits", [*_setting_lines(settings, "limits"), f"method    {described['limits_method']}"]),
        (
            "Other settings",
            [line for name in others for line in _setting_lines(settings, name, in_full=True)],
        ),
        ("Notes", described["notes"]),
    ]


def profile_note(prepared: Prepared) -> str | None:
    if not prepared.command or prepared.policy.agent:
        return None
    return f"no agent profile was picked for {prepared.command[0]!r}; `sandbox profiles` lists them"


def _checkpoint_lines(prepared: Prepared, plan: MountPlan) -> Iterator[str]:
    agent, observe = prepared.policy.agent, prepared.policy.session.observe
    hooks = agent.get("hooks", {})
    prompts = [name for name, hook in hooks.items() if "prompt" in hook]
    replies = [name for name, hook in hooks.items() if "reply" in hook]
    if observe not in PAUSING_FILE_CALLS:
        yield f"none: the level {observe} keeps no versions"
        return
    yield "at the start, and by `sandbox checkpoint`"
    if is_plain_shell(plan.command):
        yield "at each command line"
    if prompts:
        yield f"at each prompt  (hook: {', '.join(prompts)})"
    if agent.get("shell_tool"):
        yield "at each shell command of the model's"
    if replies:
        yield f"the model is told of a rewind  (hook: {', '.join(replies)})"
    elif agent:
        yield "the model is not told of a rewind"


def _agent_lines(prepared: Prepared, plan: MountPlan) -> Iterator[str]:
    if agent := prepared.policy.agent:
        yield from [f"command   {shlex.join(plan.command)}"] if plan.command else []
        yield from (f"writes    ~/{path}  (in the private home)" for path in agent.get("files", ()))
        yield from (f"hook      {HOOK} {name}" for name in agent.get("hooks", ()))


def _access(mount: Mount) -> str:
    if mount.hidden:
        return "hidden"
    if mount.kind in ("scratch", "proc", "dev") or mount.area == "home" or mount.is_private_folder:
        return "private"
    return {"data": "generated", "overlay": "staged"}.get(mount.kind, mount.kind)


def _mount_line(mount: Mapping[str, Any]) -> str:
    source = f" ({mount['source']})" if mount["source"] else ""
    return f"{mount['access']:9} {mount['path']}  ({mount['rule']}{source})"


def _flags(options: Options) -> Iterator[str]:
    """Those that set no key. The others show as their keys do."""
    for option, given in given_options(options):
        for value in () if option.setting else given if option.repeatable else [given]:
            yield option.name + ("" if value is True else f" {option.kind.show(value)}")


def _settings(section: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, setting in settings_of(section.__class__).items():
        value = getattr(section, setting.field)
        if setting.holds_rules:
            value = [{"rule": rule.text, "source": rule.source} for rule in value]
        found[key] = list(value) if isinstance(value, tuple | Mapping) else value
    return found


def _floor_lines(floor: Mapping[str, Any] | None) -> Iterator[str]:
    for name, value in floor["binds"].items() if floor else ():
        section, _, key = name.partition(".")
        yield f"{name:28} {_shown(settings_of(SECTIONS[section])[key], value)}"


def _setting_lines(settings: Mapping[str, Any], name: str, in_full: bool = False) -> Iterator[str]:
    """A line for each key, or for each layer that gave it rules. An empty list gets none."""
    for key, setting in settings_of(SECTIONS[name]).items():
        label, value = f"{f'{name}.{key}':28}" if in_full else f"{key:9}", settings[name][key]
        if setting.holds_rules:
            for source in dict.fromkeys(each["source"] for each in value):
                rules = (each["rule"] for each in value if each["source"] == source)
                yield f"{label} {', '.join(rules)}  ({source})"
        elif value != []:
            yield f"{label} {_shown(setting, value)}"


def _shown(setting: Setting, value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(setting.kind.show, value))
    return str(value).lower() if value is None or isinstance(value, bool) else setting.kind.show(value)
