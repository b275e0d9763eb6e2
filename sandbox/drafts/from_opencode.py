"""OpenCode's opencode.json: the last rule that matches decides."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, get_args

from sandbox.core.errors import SandboxError
from sandbox.core.policy.invocation import fits
from sandbox.core.policy.model import Decision
from sandbox.drafts.carried_access import PathImporter
from sandbox.drafts.carried_commands import TextRule, carry_commands
from sandbox.drafts.draft import DROPPED, STRICTER
from sandbox.drafts.settings_json import table

_SAME_TOOL = {"shell": "bash", "write": "edit", "patch": "edit"}
_CARRIED_TOOLS = ("bash", "read", "edit", "external_directory")


class _OpenCodeRule(NamedTuple):
    decision: Decision
    tool: str  # may hold wildcards
    glob: str
    origin: str


def convert(settings: dict[str, Any], paths: PathImporter) -> None:
    draft = paths.draft
    rules = list(_rules(settings))
    commands = [TextRule(r.decision, r.glob, r.origin) for r in rules if fits(r.tool, "bash")]
    # Version 2, which has the list, asks when nothing matches.
    carry_commands(draft, commands, "ask" if "permissions" in settings else "allow")

    edits = _in_force(rules, "edit")
    _restrict(paths, "hide", _in_force(rules, "read"))
    _restrict(paths, "protect", edits)
    for rule in _in_force(rules, "external_directory"):
        if rule.glob == "*" and rule.decision == "allow":
            draft.note(DROPPED, f"{rule.origin}: folders outside the project are granted one by one")
        elif rule.decision == "allow":
            edits_freely = all(each.decision == "allow" or each.glob != "*" for each in edits)
            paths.grant("write" if edits_freely else "read", _path(rule.glob), rule.origin)
        elif rule.glob != "*":
            paths.restrict("hide", _across_folders(_path(rule.glob)), rule.origin)

    for rule in rules:
        if not any(fits(rule.tool, tool) for tool in _CARRIED_TOOLS):
            draft.note(DROPPED, f"{rule.origin}: a tool of the agent's own, which the sandbox does not see")
    for key in ("agent", "agents", "mode"):
        for name, agent in table(settings.get(key), key).items():
            if table(agent, f"{key}.{name}").keys() & {"permission", "permissions", "tools"}:
                draft.note(DROPPED, f"{key}.{name}: the sandbox cannot tell OpenCode's agents apart")


def _rules(settings: dict[str, Any]) -> Iterator[_OpenCodeRule]:
    for tool, enabled in table(settings.get("tools"), "tools").items():
        yield _rule(tool, "*", "allow" if enabled is True else "deny")
    permission = settings.get("permission")
    by_tool = table({"*": permission} if isinstance(permission, str) else permission, "permission")
    for tool, value in by_tool.items():
        for glob, decision in table({"*": value} if isinstance(value, str) else value, tool).items():
            yield _rule(tool, glob, decision)
    listed = settings.get("permissions", [])
    if not isinstance(listed, list):
        raise SandboxError("permissions must be a list; the table's key is `permission`")
    for entry in listed:
        fields = table(entry, "each of permissions")
        yield _rule(str(fields.get("action")), str(fields.get("resource", "*")), fields.get("effect"))


def _rule(tool: str, glob: str, given: object) -> _OpenCodeRule:
    for decision in get_args(Decision):
        if str(given).strip().lower() == decision:
            origin = f"{decision} {tool} {json.dumps(glob, ensure_ascii=False)}"
            wide = glob if decision == "allow" else glob.replace("?", "*")
            return _OpenCodeRule(decision, _SAME_TOOL.get(tool.lower(), tool.lower()), wide or "''", origin)
    raise SandboxError(f"{tool} {glob!r}: {json.dumps(given):.60} is not allow, ask or deny")


def _in_force(rules: list[_OpenCodeRule], tool: str) -> list[_OpenCodeRule]:
    """From the last rule that matches everything."""
    own = [rule for rule in rules if fits(rule.tool, tool)]
    return own[max((index for index, rule in enumerate(own) if rule.glob == "*"), default=0) :]


def _restrict(paths: PathImporter, key: Literal["hide", "protect"], rules: list[_OpenCodeRule]) -> None:
    draft, restricted = paths.draft, False
    for rule in rules:
        if rule.decision == "allow":
            if restricted:
                draft.note(DROPPED, f"{rule.origin}: a path rule has no exceptions here")
        elif rule.decision == "ask" and rule.tool == rule.glob == "*":
            draft.note(DROPPED, f"{rule.origin}: files are not asked about; --stage holds edits for review")
        else:
            restricted = True
            paths.restrict(key, _across_folders(_path(rule.glob)), rule.origin)
            if rule.decision == "ask":
                draft.note(STRICTER, f"{rule.origin}: refused, since the sandbox does not ask about files")


def _path(glob: str) -> str:
    """OpenCode's * runs across folders."""
    parts = ["**" if part == "*" else part for part in glob.split("/")]
    return "/".join(f"**/{part}" if part.startswith("*") and part != "**" else part for part in parts)


def _across_folders(path: str) -> str:
    """Also for a * in the middle of a name: `prod*.yml` matches `prod/db.yml`."""
    return re.sub(r"(?<=[^/*])\*(?=[^*])", "{*,*/**/*}", path)
