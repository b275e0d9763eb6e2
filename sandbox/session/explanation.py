"""Puts the plan that a run would use into words."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from sandbox.core.errors import SandboxError
from sandbox.core.globs import absolute, absolute_pattern, within
from sandbox.core.linux.links import follow
from sandbox.core.policy.commands import judge_text
from sandbox.core.policy.hooks import HOOK
from sandbox.core.policy.hosts import HostRules, apparent_scope, judge_host, parse_target
from sandbox.core.policy.model import Verdict
from sandbox.core.policy.options import Options, given_options
from sandbox.core.policy.protection import Protection
from sandbox.core.policy.reasons import Reason
from sandbox.core.policy.settings import SECTIONS, settings_of
from sandbox.core.policy.trust import PROJECT_FILE
from sandbox.core.supervisor import limits
from sandbox.core.walls.holding import is_held_on_demand
from sandbox.core.walls.mounts import OURS, Mount
from sandbox.core.walls.plan import MountPlan
from sandbox.core.walls.planning import is_plain_shell
from sandbox.session.prepare import Prepared

_GUARDED = ("full", "reads")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*["]""", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"[;&|<>()`\n]|^\s*(\w+=|[!{]\s)")


def overview(prepared: Prepared, plan: MountPlan) -> list[tuple[str, list[str]]]:
    """Titles, each with its lines."""
    policy = prepared.policy
    mounts = [mount for mount in plan.view.ordered() if not within(mount.path, OURS) or mount.source]
    absent = [path for path in plan.protect if path not in plan.view.mounts]
    absent = [os.path.relpath(path, plan.project) if within(path, plan.project) else path for path in absent]
    guard = "moved aside afterwards; this level has no guard"
    guard = "`apply` asks first" if plan.overlay else "held, by a guard" if plan.held else guard
    others = [name for name in SECTIONS if name not in ("commands", "limits")]
    return [
        (
            "Run",
            [
                f"project   {plan.project}",
                f"layers    {', '.join(policy.layers)}",
                f"observe   {policy.session.observe}",
                *_flag_lines(prepared.options),
            ],
        ),
        (
            "Files (wall); the rest of the host is absent",
            [f"{_access(m):9} {m.path}  ({m.reason})" for m in mounts],
        ),
        (
            f"Protected paths that no mount covers ({guard})",
            [", ".join(absent), "git's hooks, config and pointer files"],
        ),
        ("Network (wall)", prepared.network.describe()),
        (
            "System calls (wall)",
            ["no capabilities, no new privileges, no namespaces, and the seccomp deny list"],
        ),
        ("Environment (wall)", [" ".join(sorted(plan.environment))]),
        ("Commands (guard)", list(_setting_lines(policy.commands))),
        ("Agent", list(_agent_lines(prepared, plan))),
        ("Checkpoints", list(_checkpoint_lines(prepared, plan))),
        ("Limits", [*_setting_lines(policy.limits), f"method    {limits.method()}"]),
        ("Other settings", [line for name in others for line in _setting_lines(getattr(policy, name), name)]),
        ("Notes", [*prepared.notes, *plan.notes]),
    ]


def _checkpoint_lines(prepared: Prepared, plan: MountPlan) -> Iterator[str]:
    agent, observe = prepared.policy.agent, prepared.policy.session.observe
    hooks = agent.get("hooks", {})
    prompts = [name for name, hook in hooks.items() if "prompt" in hook]
    replies = [name for name, hook in hooks.items() if "reply" in hook]
    if observe not in _GUARDED:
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


def _flag_lines(options: Options) -> Iterator[str]:
    """Those that set no key. The others show as their keys do."""
    for option, given in given_options(options):
        for value in () if option.setting else given if option.repeatable else [given]:
            yield f"flag      {option.name}" + ("" if value is True else f" {option.kind.show(value)}")


def _setting_lines(section: Any, name: str = "") -> Iterator[str]:
    """A line for each key, or for each layer that gave it rules. An empty list gets none."""
    for key, setting in settings_of(section.__class__).items():
        label, value = f"{f'{name}.{key}':28}" if name else f"{key:9}", getattr(section, setting.field)
        if setting.holds_rules:
            for source in dict.fromkeys(rule.source for rule in value):
                yield f"{label} {', '.join(rule.text for rule in value if rule.source == source)}  ({source})"
        elif isinstance(value, tuple | Mapping):  # of variables only the names, since values may be secret
            yield from [f"{label} {', '.join(map(setting.kind.show, value))}"] if value else []
        elif value is None or isinstance(value, bool):
            yield f"{label} {str(value).lower()}"
        else:
            yield f"{label} {setting.kind.show(value)}"


def path_verdict(prepared: Prepared, plan: MountPlan, named: str) -> str:
    path = follow(absolute(named, prepared.cwd, plan.home)).real
    mount, rules = plan.view.at(path), prepared.policy.filesystem

    def with_source(rule: Reason) -> str:
        texts = (
            (r.text, absolute_pattern(r.text, plan.project, plan.home), r.source)
            for r in rules.hide + rules.protect
        )
        source = next((source for *spellings, source in texts if rule.pattern in spellings), None)
        return f"{rule} ({source})" if source else str(rule)

    if mount.hidden:
        return f"{path}: hidden, by a wall. Rule: {with_source(mount.reason)}"
    if mount.is_private_folder:
        return (
            f"{path}: a folder of the sandbox's own, by a wall. Rule: {mount.reason} ({mount.reason.source})"
        )
    if (held := _as_held(plan, path)) and (rule := plan.protection.reason_for(path)):
        return f"{path}: {held}. Rule: {with_source(rule)}"
    if not mount.is_host:
        place = "the private home" if mount.area == "home" else "scratch space"
        what = f"the host's is absent, and writes go to {place}"
        what = what if mount.writable else "generated, read-only" if mount.kind == "data" else "absent"
        return f"{path}: {what}, by a wall. Rule: {mount.reason}"
    if not mount.writable:
        return f"{path}: read-only, by a wall. Rule: {with_source(mount.reason)}"
    if pattern := Protection(plan.hide, ()).pattern_for(path):
        return f"{path}: cannot be created, by a guard. Rule: {with_source(Reason('hidden', pattern))}"
    if plan.overlay and mount.kind == "overlay":
        return f"{path}: writable, in the stage. Rule: {mount.reason}"
    if (rule := plan.protection.reason_for(path)) and not (path.endswith("/.git") and os.path.isdir(path)):
        guarded = prepared.policy.session.observe in _GUARDED
        how = "not writable, by a guard" if guarded else "moved aside if it appears"
        return f"{path}: {how}. Rule: {with_source(rule)}"
    return f"{path}: writable. Rule: {mount.reason}"


def _as_held(plan: MountPlan, path: str) -> str | None:
    mount, root = plan.view.at(path), plan.protection.held_root(path)
    if not (root and mount.is_host):
        return None
    if mount.kind == "read" and not (mount.path == root and is_held_on_demand(root, plan.protection)):
        return None
    what = "read-only, except to git" if root.endswith(f"/{PROJECT_FILE}") else "writable inside"
    return f"{what}, and held, by a {'wall' if root in plan.view.mounts else 'guard'}"


def host_verdict(prepared: Prepared, target: str) -> str:
    network = prepared.network.network
    try:
        verdict, (host, port) = judge_host(network, target), parse_target(target)
    except ValueError as error:
        raise SandboxError(f"--host: {error}") from None
    text = _worded(target, verdict, "wall")
    if verdict.decision == "allow" and isinstance(host, str) and apparent_scope(host) == "public":
        text += ". The address that it resolves to is judged too, and may be refused"
    for each in prepared.network.brokered:
        if any((url.host, url.port) == (host, port) for url in each.destinations):
            reaches = "is refused too" if HostRules(network).denial(host, port) else "reaches it"
            text += f". That is for a direct connection; the broker for {each.name} {reaches}"
    return text


def profile_note(prepared: Prepared) -> str | None:
    if not prepared.command or prepared.policy.agent:
        return None
    return f"no agent profile was picked for {prepared.command[0]!r}; `sandbox profiles` lists them"


def command_verdict(prepared: Prepared, text: str) -> str:
    try:
        argv = shlex.split(text)
    except ValueError as error:
        raise SandboxError(f"--command: {error}") from None
    if not argv:
        raise SandboxError("--command needs a command, such as 'git push'")
    if syntax := _SHELL_SYNTAX.search(_QUOTED.sub(_unless_substituting, text.strip())):
        raise SandboxError(
            f"--command takes one program with its arguments, and {syntax[0].strip(' ')!r} is shell syntax. "
            "Rules judge each program that a shell starts, so give each its own --command"
        )
    return _worded(text, judge_text(prepared.policy.commands, argv), "guard")


def _unless_substituting(quoted: re.Match[str]) -> str:
    """A shell runs commands inside double quotes too."""
    return quoted[0] if quoted[0][0] == '"' and re.search(r"(?<!\\)(`|\$\()", quoted[0]) else "''"


def _worded(subject: str, verdict: Verdict, kind: str) -> str:
    source = f" ({verdict.reason.source})" if verdict.reason.source else ""
    return f"{subject}: {verdict.decision}, by a {kind}. Rule: {verdict.reason}{source}"
