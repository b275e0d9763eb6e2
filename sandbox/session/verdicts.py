"""What a run would do about one path, host or command, and by which rule."""

import os
import re
import shlex
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.globs import absolute, absolute_pattern
from sandbox.core.linux.links import follow
from sandbox.core.policy.commands import judge_text
from sandbox.core.policy.hosts import HostRules, apparent_scope, judge_host, parse_target
from sandbox.core.policy.model import PAUSING_FILE_CALLS
from sandbox.core.policy.protection import Protection
from sandbox.core.policy.reasons import Reason
from sandbox.core.policy.trust import PROJECT_FILE
from sandbox.core.walls.holding import is_held_on_demand
from sandbox.core.walls.plan import MountPlan
from sandbox.session.prepare import Prepared

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*["]""", re.DOTALL)
_SHELL_SYNTAX = re.compile(r"[;&|<>()`\n]|^\s*(\w+=|[!{]\s)")


class ExplainedVerdict(NamedTuple):
    kind: Literal["path", "host", "command"]
    subject: str
    decision: str
    by: Literal["wall", "guard"] | None
    reason: Reason
    words: str  # the decision, for a person
    remark: str = ""

    def __str__(self) -> str:
        by = f", by a {self.by}" if self.by else ""
        return f"{self.subject}: {self.words}{by}. Rule: {self.reason.with_source}{self.remark}"

    def as_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "subject": self.subject,
            "decision": self.decision,
            "by": self.by,
            "rule": self.reason.without_source,
            "source": self.reason.source or None,
            "text": str(self),
        }


def verdicts_on(
    prepared: Prepared, plan: MountPlan, paths: Sequence[str], hosts: Sequence[str], commands: Sequence[str]
) -> list[ExplainedVerdict]:
    return [
        *(_path_verdict(prepared, plan, each) for each in paths),
        *(_host_verdict(prepared, each) for each in hosts),
        *(_command_verdict(prepared, each) for each in commands),
    ]


def _path_verdict(prepared: Prepared, plan: MountPlan, named: str) -> ExplainedVerdict:
    path = follow(absolute(named, prepared.cwd, plan.home)).real
    mount, rules = plan.view.at(path), prepared.policy.filesystem
    protected = plan.protection.reason_for(path)

    def verdict(
        decision: str, words: str, by: Literal["wall", "guard"] | None, rule: Reason
    ) -> ExplainedVerdict:
        sources = (
            each.source
            for each in rules.hide + rules.protect
            if rule.pattern in (each.text, absolute_pattern(each.text, plan.project, plan.home))
        )
        source = rule.source or next(sources, "")
        return ExplainedVerdict("path", path, decision, by, rule._replace(source=source), words)

    if mount.hidden:
        return verdict("hidden", "hidden", "wall", mount.reason)
    if mount.is_private_folder:
        return verdict("private", "a folder of the sandbox's own", "wall", mount.reason)
    if (root := _held_root(plan, path)) and protected:
        what = "read-only, except to git" if root.endswith(f"/{PROJECT_FILE}") else "writable inside"
        return verdict(
            "held", f"{what}, and held", "wall" if root in plan.view.mounts else "guard", protected
        )
    if not mount.is_host:
        rule = plan.floor.refusal(path, writes=False) or mount.reason
        if mount.writable:
            place = "the private home" if mount.area == "home" else "scratch space"
            return verdict("private", f"the host's is absent, and writes go to {place}", "wall", rule)
        if mount.kind == "data":
            return verdict("generated", "generated, read-only", "wall", rule)
        return verdict("absent", "absent", "wall", rule)
    if not mount.writable:
        return verdict("read", "read-only", "wall", plan.protection.floor_reason(path) or mount.reason)
    if pattern := Protection(plan.hide, ()).pattern_for(path):
        return verdict("hidden", "cannot be created", "guard", plan.hidden_by(pattern))
    if plan.overlay and mount.kind == "overlay":
        if protected and protected.is_floor:
            return verdict("staged", "writable in the stage, and never applied", None, protected)
        return verdict("staged", "writable, in the stage", None, mount.reason)
    if protected and not (path.endswith("/.git") and os.path.isdir(path)):
        if prepared.policy.session.observe in PAUSING_FILE_CALLS:
            return verdict("read", "not writable", "guard", protected)
        return verdict("moved aside", "moved aside if it appears", None, protected)
    return verdict("write", "writable", None, mount.reason)


def _held_root(plan: MountPlan, path: str) -> str | None:
    mount, root = plan.view.at(path), plan.protection.held_root(path)
    if not (root and mount.is_host):
        return None
    is_read_only = mount.kind == "read" and not (
        mount.path == root and is_held_on_demand(root, plan.protection)
    )
    return None if is_read_only else root


def _host_verdict(prepared: Prepared, target: str) -> ExplainedVerdict:
    network = prepared.network.network
    try:
        (decision, reason), (host, port) = judge_host(network, target), parse_target(target)
    except ValueError as error:
        raise SandboxError(f"--host: {error}") from None
    remark = ""
    if decision == "allow" and isinstance(host, str) and apparent_scope(host) == "public":
        remark += ". The address that it resolves to is judged too, and may be refused"
    for each in prepared.network.brokered:
        if any((url.host, url.port) == (host, port) for url in each.destinations):
            reaches = "is refused too" if HostRules(network).denial(host, port) else "reaches it"
            remark += f". That is for a direct connection; the broker for {each.name} {reaches}"
    return ExplainedVerdict("host", target, decision, "wall", reason, decision, remark)


def _command_verdict(prepared: Prepared, text: str) -> ExplainedVerdict:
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
    decision, reason = judge_text(prepared.policy.commands, argv)
    return ExplainedVerdict("command", text, decision, "guard", reason, decision)


def _unless_substituting(quoted: re.Match[str]) -> str:
    """A shell runs commands inside double quotes too."""
    return quoted[0] if quoted[0][0] == '"' and re.search(r"(?<!\\)(`|\$\()", quoted[0]) else "''"
