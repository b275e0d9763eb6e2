"""Turns rules on shell text into rules on programs. Where the two differ, the result is the stricter."""

import itertools
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.policy.command_pattern import END, CommandPattern, covers, parse_command_rule
from sandbox.core.policy.invocation import fits
from sandbox.core.policy.model import Decision
from sandbox.drafts.draft import DROPPED, STRICTER, Draft, storable

MAX_RULES = 2000

_LAUNCHERS_HINT = 'Shells may start; what they run is judged. "strict" would let more read-only commands run.'
_OPERATOR = re.compile(r"[|&;<>`\n]|\$\(")
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|\\.""")


class TextRule(NamedTuple):
    decision: Decision
    glob: str  # on the whole command line; a final ` *` also matches nothing
    origin: str  # as the source wrote it


class _CarriedRule(NamedTuple):
    source: TextRule
    text: str
    pattern: CommandPattern


def carry_commands(
    draft: Draft, rules: Sequence[TextRule], default: Decision, built_in: Sequence[str] = ()
) -> None:
    """The last rule that matches decides, and `default` if none does. The source runs `built_in` unasked."""
    if len(rules) > MAX_RULES:
        raise SandboxError(f"more than {MAX_RULES:,} command rules")
    importer = _CommandImporter(draft, default, built_in)
    for rule in rules:
        importer.add(rule)
    importer.write()


class _CommandImporter:
    """In the source a later rule overrides an earlier one. In a profile order counts for nothing.

    So each rule that is added drops the earlier ones that it would have overridden.
    """

    def __init__(self, draft: Draft, default: Decision, built_in: Sequence[str]) -> None:
        self._draft, self._default, self._built_in = draft, default, built_in
        self._carried: list[_CarriedRule] = []

    def add(self, rule: TextRule) -> None:
        glob = rule.glob.replace("\N{NO-BREAK SPACE}", " ").strip()
        if not glob.strip("* "):
            self._default, self._built_in = rule.decision, ()
            others = [each for each in self._carried if each.source.decision != rule.decision]
            self._drop(others, f"{rule.origin} overrides it")
        elif rule.decision == "allow":
            self._add_allow(rule, glob)
        else:
            self._add_restriction(rule, glob)

    def _add_allow(self, rule: TextRule, glob: str) -> None:
        try:
            allowed = _carry(rule, _allowing(glob))
        except ValueError as error:
            self._draft.note(DROPPED, f"{rule.origin}: {error}")
            return
        overridden = [each for each in self._with("ask", "deny") if fits(glob, each.source.glob)]
        self._drop(overridden, f"{rule.origin} overrides it")
        if any(covers(each.pattern, allowed.pattern) for each in self._with("deny")):
            self._draft.note(DROPPED, f"{rule.origin}: a deny rule has no exceptions here")
        else:
            self._carried.append(allowed)

    def _add_restriction(self, rule: TextRule, glob: str) -> None:
        restrictions = list(_restricting(self._draft, rule, glob))
        covered = [a for a in self._with("allow") if any(covers(r.pattern, a.pattern) for r in restrictions)]
        self._drop(covered, f"{rule.origin} overrides it")
        if (start := _unnamed_start(glob, bool(restrictions))) is not None:
            in_doubt = [each for each in self._with("allow") if each.text.startswith(start)]
            self._drop(in_doubt, f"{rule.origin} may override it")
            self._default = "deny" if self._default == "deny" else "ask"
            self._built_in = [text for text in self._built_in if not text.startswith(start)]
            self._draft.note(DROPPED, f"{rule.origin}: a rule names one program; others it may match now ask")
        self._carried += restrictions

    def _with(self, *decisions: Decision) -> list[_CarriedRule]:
        return [each for each in self._carried if each.source.decision in decisions]

    def _drop(self, rules: list[_CarriedRule], reason: str) -> None:
        for each in rules:
            self._carried.remove(each)
            self._draft.note(DROPPED, f"{each.source.origin}: {reason}")

    def write(self) -> None:
        draft, default = self._draft, self._default
        if default != "allow":
            draft.add("extends", "launchers", _LAUNCHERS_HINT)
            draft.set("commands.default", default)
            for text in self._built_in:
                if not any(covers(each.pattern, parse_command_rule(text)) for each in self._carried):
                    draft.add("commands.shallow", text)
                    if text == "find":
                        draft.add(f"commands.{default}", "find -delete")
        for each in sorted(self._carried, key=lambda each: each.source.decision):
            draft.add(f"commands.{each.source.decision}", each.text)


def _carry(rule: TextRule, text: str) -> _CarriedRule:
    return _CarriedRule(rule, text, parse_command_rule(storable(text)))


def _first_command(glob: str) -> str:
    masked = _QUOTED.sub(lambda quoted: "_" * len(quoted[0]), glob)
    operator = _OPERATOR.search(masked)
    return glob[: operator.start()] if operator else glob


def _joined(tokens: Sequence[str], exact: bool) -> str:
    quoted = (token if re.fullmatch(r"[^\s'\"\\$|&;<>]+", token) else shlex.quote(token) for token in tokens)
    return " ".join([*quoted, END] if exact else quoted)


def _allowing(glob: str) -> str:
    if _first_command(glob) != glob:
        raise ValueError("it is shell syntax, and a rule judges one program")
    tokens = shlex.split(glob)
    if tokens[-1] == "*" and glob.endswith("*"):
        tokens.pop()
    elif tokens[-1].endswith("*") and (len(tokens) == 1 or tokens[-1].startswith("-")):
        tokens[-1] = tokens[-1].rstrip("*")
    if tokens and "*" in tokens[0]:
        raise ValueError("a rule names one program")
    if tokens[-1:] == ["--"]:
        raise ValueError("a rule cannot require `--`")
    return _joined(tokens, exact=not glob.endswith("*"))


def _restricting(draft: Draft, rule: TextRule, glob: str) -> Iterator[_CarriedRule]:
    """Rules that together match all that the glob does, as far as it names a program."""
    command = _first_command(glob).lstrip("* ")
    try:
        tokens = shlex.split(command)
    except ValueError:
        tokens = command.replace("'", " ").replace('"', " ").split()
    tokens = list(itertools.dropwhile(lambda token: re.match(r"\w+=", token), tokens))
    if not tokens:
        return
    # A variable's value is unknown, so the rule stops before it.
    arguments = list(itertools.takewhile(lambda token: "$" not in token, tokens[1:]))
    widened = _first_command(glob) != glob or len(arguments) < len(tokens) - 1
    # The source's * runs across words: it may stand for options alone, or end in the middle of a flag.
    words = [tokens[0].partition("*")[0], *map(_flag_without_stars, arguments)]
    while words[-1] == "*":
        words.pop()
    exact = "*" not in glob and not widened
    for variant in dict.fromkeys((tuple(word for word in words if word != "*"), tuple(words))):
        try:
            carried = _carry(rule, _joined(variant, exact))
        except ValueError:
            continue
        if widened:
            draft.note(STRICTER, f"{rule.origin}: rules do not see shell syntax, so it is `{carried.text}`")
        yield carried


def _flag_without_stars(token: str) -> str:
    bare = token.strip("*")
    if not bare.startswith("-") or not bare.strip("-"):
        return "*" if bare.startswith("-") else token
    return token.lstrip("*") if bare.startswith("--") else bare


def _unnamed_start(glob: str, carried: bool) -> str | None:
    """How the programs begin that a restriction may match and its carried form does not."""
    program = glob.split()[0]
    if "*" in program:
        return program.partition("*")[0]
    return None if carried else ""
