"""Claude Code's settings.json: deny, then ask, then allow, however specific the rules are."""

import os
import re
from typing import Any, NamedTuple, get_args

from sandbox.core.policy.model import Decision
from sandbox.drafts.carried_access import ImportedValue, PathImporter, carry_hosts
from sandbox.drafts.carried_commands import TextRule, carry_commands
from sandbox.drafts.draft import DROPPED, STRICTER
from sandbox.drafts.from_srt import carry_sandbox
from sandbox.drafts.settings_json import strings, table

_DEFAULTS: dict[str, Decision] = {"bypasspermissions": "allow", "auto": "allow", "dontask": "deny"}
_MODES = ("default", "acceptedits", "plan", *_DEFAULTS)
# It runs these without a prompt in every mode.
_READ_ONLY = (
    "cat", "diff", "du", "echo", "find", "grep", "head", "ls", "pwd", "stat", "tail", "wc", "which",
    "git diff", "git log", "git show", "git status",
)  # fmt: skip
_READERS = ("read", "grep", "glob")
_WRITERS = ("edit", "write", "multiedit", "notebookedit")


class _ClaudeRule(NamedTuple):
    decision: Decision
    tool: str
    detail: str  # `*` for the whole tool
    origin: str


def convert(settings: dict[str, Any], paths: PathImporter, file: str) -> None:
    draft = paths.draft
    permissions = dict(table(settings.get("permissions"), "permissions"))
    given = str(permissions.pop("defaultMode", None) or "default")
    if (mode := given.strip().lower()) not in _MODES:
        draft.note(DROPPED, f"defaultMode {given}: not a mode known here, so unlisted commands ask")
    folders = strings(permissions.pop("additionalDirectories", None), "permissions.additionalDirectories")
    rules = [
        rule
        for decision in get_args(Decision)
        for text in strings(permissions.pop(decision, None), f"permissions.{decision}")
        for rule in _parse(decision, text)
    ]
    commands = [
        TextRule(rule.decision, re.sub(r":\*$", " *", rule.detail), rule.origin)
        for rule in rules
        if rule.tool == "bash"
    ]
    sandbox = table(settings.get("sandbox"), "sandbox")
    is_unprompted = sandbox.get("enabled") is True and sandbox.get("autoAllowBashIfSandboxed") is True
    default = "allow" if is_unprompted and mode != "plan" else _DEFAULTS.get(mode, "ask")
    carry_commands(draft, commands, default, _READ_ONLY)

    if mode == "auto":
        draft.note(
            DROPPED, f"defaultMode {given}: its classifier stays with the agent, so unlisted commands run"
        )
    if mode == "plan":
        paths.make_read_only("defaultMode plan")
    # In the user's own settings, /x starts at the settings' folder and not at the project.
    root = "~/.claude" if os.path.dirname(os.path.abspath(file)) == f"{paths.home}/.claude" else "."
    for rule in sorted(rules, key=lambda rule: rule.decision == "allow"):
        if rule.tool in _READERS + _WRITERS:
            _carry_path(rule, paths, root)
        elif rule.tool not in ("bash", "webfetch"):
            draft.note(DROPPED, f"{rule.origin}: a tool of the agent's own, which the sandbox does not see")
    edits_freely = mode in ("acceptedits", "bypasspermissions", "auto") and not paths.read_only
    for folder in folders:
        paths.grant("write" if edits_freely else "read", folder, f"additionalDirectories {folder}")

    allowed, denied = carry_sandbox(sandbox, paths)
    for rule in rules:
        if rule.tool == "webfetch":
            host = ImportedValue(rule.detail.removeprefix("domain:").strip(), rule.origin)
            (allowed if rule.decision == "allow" else denied).append(host)
            if rule.decision == "ask":
                draft.note(STRICTER, f"{rule.origin}: refused, since a single host cannot be set to ask")
    carry_hosts(draft, allowed, denied)

    for key in permissions:
        draft.note(DROPPED, f"permissions.{key}: no such setting here")
    if settings.get("hooks"):
        draft.note(DROPPED, "hooks: they are programs, and stay with the agent")


def _parse(decision: Decision, text: str) -> list[_ClaudeRule]:
    parts = re.fullmatch(r"([^(]*)\((.*)\)", text, re.DOTALL)
    tool, detail = (parts[1].strip(), parts[2].strip()) if parts else (text, "*")
    if parts and not detail:
        detail = "*" if decision != "allow" else "''"
    tools = ("bash", "read", "edit", "webfetch") if tool == "*" and decision != "allow" else (tool.lower(),)
    return [_ClaudeRule(decision, name, detail, f"{decision} {text}") for name in tools]


def _carry_path(rule: _ClaudeRule, paths: PathImporter, root: str) -> None:
    path = "." if rule.detail == "*" else rule.detail
    if path.startswith("!"):
        paths.draft.note(DROPPED, f"{rule.origin}: a path rule has no exceptions here")
        return
    if path.startswith("/"):
        path = path[1:] if path.startswith("//") else root + path
    elif rule.decision != "allow" and re.fullmatch(r"(?!\.\.?(/|$)|~(/|$)|\*\*)[^/]+(/|/\*\*)?", path):
        path = f"**/{path}"  # as in .gitignore, a bare name matches at any depth
    reads = rule.tool in _READERS
    if rule.decision == "allow":
        if reads or not paths.read_only:
            paths.grant("read" if reads else "write", path, rule.origin)
        else:
            paths.draft.note(DROPPED, f"{rule.origin}: another rule forbids every edit")
        return
    paths.restrict("hide" if reads else "protect", path, rule.origin)
    if rule.decision == "ask":
        paths.draft.note(STRICTER, f"{rule.origin}: refused, since the sandbox does not ask about files")
