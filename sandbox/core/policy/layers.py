"""Stacks the layers into one policy: later over earlier, and lists add up."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders, shipped
from sandbox.core.linux.links import real_path
from sandbox.core.policy import model, profiles, trust
from sandbox.core.policy.options import Options, flag_layers
from sandbox.core.policy.profiles import Layer
from sandbox.core.policy.reasons import FLOOR_FILE, FLOOR_FOLDER
from sandbox.core.policy.settings import SECTIONS, settings_of

_DEEPEST_EXTENDS = 16
_HISTORY_LIMITS = {"max_age", "max_size", "min_age"}


def load_policy(
    options: Options, command: Sequence[str], project: str, cwd: str, folders: Folders
) -> model.Policy:
    flags = list(flag_layers(options, cwd, folders.home))
    user_file = f"{folders.config}/{profiles.USER_FILE}"
    project_file = f"{project}/{trust.PROJECT_FILE}"
    answers_file = f"{folders.of_project(project)}/{model.ANSWERS_FILE}"

    chosen = [profiles.load(folders, "default", cwd), *_agent_profile(command, folders)]
    if floor := read_floor(folders):
        chosen.append(Layer(FLOOR_FILE, FLOOR_FILE, floor.table))
    for path in (user_file, project_file, answers_file):
        data = profiles.read_profile(path)
        if path == project_file:
            trust.require_trust(folders, project, data)
        if data is not None:
            layer = profiles.parse_layer(folders, os.path.basename(path), path, data)
            if path == project_file and _HISTORY_LIMITS & layer.table.get("history", {}).keys():
                raise SandboxError(f"{path}: history limits act on every project, so set them in {user_file}")
            chosen.append(layer)
    chosen += [profiles.load(folders, wanted, cwd) for wanted in options.profile]
    layers = _in_order(chosen, folders, project_file)

    policy = _merge([*layers.values(), *flags], options)
    if floor:
        from sandbox.core.policy.floor import hold_to

        policy = hold_to(floor, policy)
    watched = [
        *(floor.files if floor else [FLOOR_FILE]),
        user_file,
        project_file,
        answers_file,
        trust.record_path(folders, project),
        *filter(None, layers),
    ]
    return policy._replace(
        layers=tuple(layer.name for layer in layers.values()), files=tuple(dict.fromkeys(watched))
    )


def _in_order(chosen: Sequence[Layer], folders: Folders, project_file: str) -> dict[str | None, Layer]:
    """By path, each after those that it extends."""
    layers: dict[str | None, Layer] = {}
    for layer in chosen:
        *bases, _ = _with_bases(layer, folders, project_file, ())
        # A base that is in already keeps its place, so that `extends` never undoes a later layer.
        for base in bases:
            layers.setdefault(base.path, base)
        layers.pop(layer.path, None)
        layers[layer.path] = layer
    return layers


def read_floor(folders: Folders) -> model.Floor | None:
    if (data := profiles.read_profile(FLOOR_FILE)) is None:
        return None
    # The user's profiles replace shipped ones, so the floor looks for a name in its own folder instead.
    teams = folders._replace(config=FLOOR_FOLDER)
    layers = list(_with_bases(profiles.parse_layer(teams, FLOOR_FILE, FLOOR_FILE, data), teams, None, ()))
    table: dict[str, Any] = {}
    for layer in layers:
        if any(wanted.startswith("~") for wanted in layer.table.get("extends", ())):
            raise SandboxError(f"{layer.path}: the team's policy cannot extend a file in a user's home")
        if "agent" in layer.table:
            raise SandboxError(f"{FLOOR_FILE} is for every command, so it can have no [agent] table")
        if not layer.table.get("commands", {}).get("inherit", True):
            table.pop("commands", None)
        _overlay(table, {key: value for key, value in layer.table.items() if isinstance(value, dict)})
    return model.Floor(table, tuple(dict.fromkeys(layer.path or "" for layer in layers)))


def require_enforceable(policy: model.Policy) -> None:
    if policy.floor:
        from sandbox.core.policy.floor import require_level

        require_level(policy.floor, policy.session.observe)
    rules = policy.commands
    if policy.session.observe == "basic" and (rules.ask or rules.deny or rules.default != "allow"):
        raise SandboxError(
            "--observe basic pauses no calls, so the command rules cannot be enforced. "
            "Use --observe light, or go on without them: --profile unguarded"
        )


def _agent_profile(command: Sequence[str], folders: Folders) -> Iterator[Layer]:
    name = os.path.basename(command[0]) if command else ""
    known = profiles.available(folders)
    # A program called PI is not the agent that pi.toml describes.
    if name in known or known.get(profiles.plain(name), "").endswith(f"/{name}.toml"):
        layer = profiles.load(folders, name, "/")
        if any("agent" in each.table for each in _with_bases(layer, folders, None, ())):
            yield layer


def _with_bases(
    layer: Layer, folders: Folders, project_file: str | None, chain: tuple[str, ...]
) -> Iterator[Layer]:
    path = layer.path or ""
    if real_path(path) in chain or len(chain) > _DEEPEST_EXTENDS:
        raise SandboxError(f"{path}: `extends` goes in a circle, or more than {_DEEPEST_EXTENDS} deep")
    for wanted in dict.fromkeys(layer.table.get("extends", ())):
        if path == project_file and profiles.is_file_name(wanted):
            raise SandboxError(
                f"{path}: extends {wanted!r}: trust covers this file alone, so extend a profile by name"
            )
        base = profiles.load(folders, wanted, os.path.dirname(path), extended_by=path)
        yield from _with_bases(base, folders, project_file, (*chain, real_path(path)))
    yield layer


def _merge(layers: list[Layer], options: Options) -> model.Policy:
    merged: dict[str, Any] = {}
    for layer in layers:
        table = {key: dict(value) for key, value in layer.table.items() if isinstance(value, dict)}
        if not table.get("commands", {}).pop("inherit", True):
            merged.pop("commands", None)
        for name in SECTIONS.keys() & table.keys():
            for key, value in table[name].items():
                if settings_of(SECTIONS[name])[key].holds_rules:
                    table[name][key] = [model.Rule(text, layer.name, _origin(layer)) for text in value]
        _overlay(merged, table)

    network = merged.setdefault("network", {})
    wants_hosts = bool(network.get("allow") or network.get("registries") or network.get("unlisted") == "ask")
    if "mode" not in network or (network["mode"] == "none" and options.allow_host and not options.net):
        network["mode"] = "allowlist" if wants_hosts else "none"
    policy = model.Policy(
        **{name: _section(section, merged.get(name, {})) for name, section in SECTIONS.items()},
        credentials=tuple(_credential(*item) for item in merged.get("credentials", {}).items()),
        agent=merged.get("agent", {}),
    )
    return policy._replace(network=policy.network._replace(switched_off=options.net == "none"))


def _section(section: Any, table: dict[str, Any]) -> Any:
    values = {
        key: tuple(dict.fromkeys(each)) if isinstance(each, list) else each for key, each in table.items()
    }
    return section(**{settings_of(section)[key].field: value for key, value in values.items()})


def _origin(layer: Layer) -> model.RuleOrigin:
    named: dict[str, model.RuleOrigin] = {"irreversible": "shipped", model.ANSWERS_FILE: "answer"}
    if layer.name in ("default", "agent-settings") and (layer.path or "").startswith(shipped("profiles")):
        return "shipped"
    return named.get(layer.name, "profile") if layer.path else "flag"


def _overlay(below: dict[str, Any], above: dict[str, Any]) -> None:
    for key, value in above.items():
        earlier = below.get(key)  # an agent's setting may be of another type there
        if isinstance(value, dict):
            below[key] = earlier if isinstance(earlier, dict) else {}
            _overlay(below[key], value)
        elif isinstance(earlier, list) and isinstance(value, list) and key != "from_command":
            below[key] = earlier + value
        else:
            below[key] = value


def _credential(name: str, fields: dict[str, Any]) -> model.CredentialSettings:
    if not fields.get("hosts") and (missing := {"upstream", "header"} - fields.keys()):
        other_way = ", or hosts" * ("upstream" in missing)
        raise SandboxError(f"credentials.{name} needs {' and '.join(sorted(missing))}{other_way}")
    if "base_url_variable" in fields and "upstream" not in fields:
        raise SandboxError(f"credentials.{name}: base_url_variable needs upstream")
    lists: dict[str, Any] = {key: tuple(value) for key, value in fields.items() if isinstance(value, list)}
    return model.CredentialSettings(name, **fields | lists)
