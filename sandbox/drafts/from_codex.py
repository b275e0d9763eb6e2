"""Codex's .rules files: the strictest match decides. They are Starlark, which is read and never run."""

import ast
import itertools
import math
import re
import shlex
import warnings
from typing import Any, get_args

from sandbox.core.errors import SandboxError
from sandbox.core.policy.model import Decision
from sandbox.drafts.carried_access import ImportedValue, carry_hosts
from sandbox.drafts.carried_commands import MAX_RULES, TextRule, carry_commands
from sandbox.drafts.draft import DROPPED, STRICTER, Draft

_DECISIONS: dict[str, Decision] = {"allow": "allow", "prompt": "ask", "forbidden": "deny", "deny": "deny"}
_PARAMETERS = {"prefix_rule": ("pattern", "decision"), "network_rule": ("host", "protocol", "decision")}
_PORTS = {"http": ":80", "https": ":443"}


def convert(text: str, draft: Draft) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(text).body
    except (SyntaxError, ValueError, MemoryError) as error:
        # Python's own advice on long numbers would mislead.
        cause = re.sub(r"Exceeds the limit.*(?= \()", "a number is too large", str(error))
        raise SandboxError(f"not a Codex rules file: {cause}".replace("<unknown>, ", "")) from None
    reader = _StarlarkReader(draft)
    for statement in statements:
        try:
            reader.read(statement)
        except ValueError as error:
            # What cannot be read may forbid anything.
            origin = f"line {statement.lineno}"
            draft.note(DROPPED, f"{origin}: {error}; unlisted commands ask, and nothing is allowed")
            reader.commands.append(TextRule("ask", "*", origin))
            reader.denied.append(ImportedValue("*", origin))
    order = get_args(Decision)
    # A blanket ask comes before the other asks and the denials, so that it overrides only the allows.
    rules = sorted(reader.commands, key=lambda rule: (order.index(rule.decision), rule.glob != "*"))
    carry_commands(draft, rules, "allow")
    carry_hosts(draft, reader.allowed, reader.denied)


class _StarlarkReader:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.constants: dict[str, Any] = {}
        self.commands: list[TextRule] = []
        self.allowed: list[ImportedValue] = []
        self.denied: list[ImportedValue] = []

    def read(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Expr(ast.Constant()):
                pass
            case ast.Assign([ast.Name(name)], value):
                self.constants.pop(name, None)
                self.constants[name] = self._value(value)
            case ast.Expr(ast.Call(ast.Name("host_executable"))):
                self.draft.note(DROPPED, f"line {statement.lineno}: host_executable: rules match by name")
            case ast.Expr(ast.Call(ast.Name(name), positional, keywords)) if name in _PARAMETERS:
                nodes: dict[str | None, ast.expr] = dict(zip(_PARAMETERS[name], positional, strict=False))
                nodes |= {keyword.arg: keyword.value for keyword in keywords}
                if None in nodes:
                    raise ValueError("** is not read")
                given = {key: self._value(nodes[key]) for key in _PARAMETERS[name] if key in nodes}
                if not isinstance(spelled := given.get("decision", "allow"), str):
                    raise ValueError("decision must be a string")  # lists of constants can be vast in print
                if (spelled := spelled.lower()) not in _DECISIONS:
                    raise ValueError(f"{spelled!r} is not allow, prompt or forbidden")
                carry = self._prefix_rule if name == "prefix_rule" else self._network_rule
                carry(given, _DECISIONS[spelled], f"line {statement.lineno}, {spelled}")
            case _:
                raise ValueError("only rules and constants are read")

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(str(text)):
                return text
            case ast.List(items) | ast.Tuple(items):
                return [self._value(item) for item in items]
            case ast.Name(name) if name in self.constants:
                return self.constants[name]
        raise ValueError("only strings, lists and constants are read")

    def _prefix_rule(self, given: dict[str, Any], decision: Decision, origin: str) -> None:
        pattern = given.get("pattern")
        if not isinstance(pattern, list) or not pattern:
            raise ValueError("pattern must be a list of words")
        choices = [each if isinstance(each, list) else [each] for each in pattern]
        if len(self.commands) + math.prod(map(len, choices)) > MAX_RULES:
            raise SandboxError(f"more than {MAX_RULES:,} command rules")
        for words in itertools.product(*choices):
            if not all(isinstance(word, str) for word in words):
                raise ValueError("pattern must be a list of words")
            command = shlex.join(words)
            if decision == "allow" and "*" in command:
                self.draft.note(DROPPED, f"{origin} {command}: its * would be a wildcard here")
            else:
                self.commands.append(TextRule(decision, f"{command} *", f"{origin} {command}"))

    def _network_rule(self, given: dict[str, Any], decision: Decision, origin: str) -> None:
        host, protocol = given.get("host"), given.get("protocol")
        if not isinstance(host, str) or not isinstance(protocol, str):
            raise ValueError("network_rule needs a host and a protocol")
        origin = f"{origin} {protocol} {host}"
        if decision != "allow":
            self.denied.append(ImportedValue(host, origin))
            if decision == "ask":
                self.draft.note(STRICTER, f"{origin}: refused, since a single host cannot be set to ask")
        elif port := _PORTS.get(protocol.lower().removesuffix("_connect")):
            self.allowed.append(ImportedValue(host + port, origin))
        else:
            self.draft.note(DROPPED, f"{origin}: a host rule needs a TCP port; add HOST:PORT by hand")
