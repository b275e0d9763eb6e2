"""Which of the command rules decides, and what a lasting yes adds to them.

A matching deny always wins. An ask wins over an allow, unless the allow is more specific, or is equal and
of a stronger origin: with `git push` asking, an allowed `git push origin dev` runs. If none matches,
`commands.default` decides.
"""

import os
import shlex
from collections.abc import Iterable, Sequence
from typing import NamedTuple, get_args

from sandbox.core.policy.command_pattern import (
    CommandPattern,
    covers,
    may_match,
    parse_command_rule,
    surely_matches,
    verb_count,
)
from sandbox.core.policy.invocation import MAX_DEPTH, Invocation, dashed_verb, inner_command, read_command
from sandbox.core.policy.model import CommandSettings, Decision, Rule, RuleOrigin, Verdict
from sandbox.core.policy.plain_pushes import drastic_flags, is_push, reaches
from sandbox.core.policy.programs import UNKNOWN, program_named
from sandbox.core.policy.reasons import Reason

GRANTED = "granted in this session"  # the source of a rule that an answer or `sandbox grant` added
BY_DEFAULT = Reason("default")


class RuleEntry(NamedTuple):
    decision: Decision
    rule: Rule
    pattern: CommandPattern
    vouches: bool = False  # what the command starts is allowed too, unless a rule names it
    lifts: Rule | None = None  # an equal rule that asked. This stands in for it, and matches all that it did

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.decision, Reason("rule", self.rule.text, self.rule.source))


class Match(NamedTuple):
    entry: RuleEntry
    reading: Invocation


class Ruling(NamedTuple):
    deny: RuleEntry | None
    asks: list[Match]  # that no allow overrules, the most specific first
    overruled: list[Match]
    allows: list[Match]  # the most specific first


def _origin_rank(rule: Rule) -> int:
    """An allow lifts an equal ask only if it ranks higher. Between two of the user's profiles, a tie asks."""
    return get_args(RuleOrigin).index(rule.origin)


class RuleBook:
    def __init__(self, commands: CommandSettings) -> None:
        self.default = Verdict(commands.default, BY_DEFAULT)
        self._entries: dict[str, list[RuleEntry]] = {}
        for rule in commands.deny:
            self._add(RuleEntry("deny", rule, parse_command_rule(rule.text)))
        allows = [RuleEntry("allow", rule, parse_command_rule(rule.text), True) for rule in commands.allow]
        allows += [RuleEntry("allow", rule, parse_command_rule(rule.text)) for rule in commands.shallow]
        highest = {entry.pattern: entry for entry in sorted(allows, key=lambda e: _origin_rank(e.rule))}
        for rule in commands.ask:
            pattern = parse_command_rule(rule.text)
            equal = highest.get(pattern)
            lifted = equal and not rule.is_floor and _origin_rank(equal.rule) > _origin_rank(rule)
            self._add(equal._replace(lifts=rule) if equal and lifted else RuleEntry("ask", rule, pattern))
        for entry in allows:
            self._add(entry)

    def _add(self, entry: RuleEntry) -> None:
        self._entries.setdefault(entry.pattern.name, []).append(entry)

    def concerns(self, path: str) -> bool:
        """False if no rule can match this program, whatever its arguments."""
        name = os.path.basename(path)
        program = program_named(name)
        if name in self._entries or program.name in self._entries or dashed_verb(name):
            return True
        return program.runs in ("script", "program")

    def rule_on(self, readings: Sequence[Invocation]) -> Ruling:
        found: dict[Decision, list[Match]] = {"allow": [], "ask": [], "deny": []}
        for reading in readings:
            for name in dict.fromkeys((reading.name, reading.program.name)):
                for entry in self._entries.get(name, ()):
                    if fitting := _fitting(entry, reading):
                        found[fitting.decision].append(Match(fitting, reading))
        for matches in found.values():
            matches.sort(key=_precedence, reverse=True)
        ruling = Ruling(found["deny"][0].entry if found["deny"] else None, [], [], found["allow"])
        for ask in found["ask"]:
            # Only the floor itself can make an exception to one of its rules.
            allows = (
                each for each in ruling.allows if each.entry.rule.is_floor or not ask.entry.rule.is_floor
            )
            overruled = any(_more_specific(allow, ask) for allow in allows)
            (ruling.overruled if overruled else ruling.asks).append(ask)
        return ruling

    def verdict(self, readings: Sequence[Invocation]) -> Verdict:
        ruling = self.rule_on(readings)
        if ruling.deny:
            return ruling.deny.verdict
        deciding = ruling.asks or ruling.allows
        return deciding[0].entry.verdict if deciding else self.default


def _precedence(match: Match) -> tuple[bool, int, int]:
    entry = match.entry
    return entry.rule.is_floor and entry.decision != "allow", match.reading.depth, entry.pattern.size


def _fitting(entry: RuleEntry, reading: Invocation) -> RuleEntry | None:
    """The entry, if it matches. Where an allow does not reach, the rule that it lifted asks again."""
    pattern = entry.pattern
    if entry.decision != "allow":
        return entry if may_match(pattern, reading) else None
    if is_push(pattern.name, pattern.words) and is_push(reading.program.name, reading.texts):
        if "--dry-run" not in pattern.flags and not reaches(pattern, entry.rule.origin == "answer", reading):
            if entry.lifts and may_match(pattern, reading):
                return RuleEntry("ask", entry.lifts, pattern)
            return None
        reading = reading._replace(flags=reading.flags | drastic_flags(reading) & pattern.flags)
    return entry if (may_match if entry.lifts else surely_matches)(pattern, reading) else None


def grant_after(ask: Match) -> str:
    """The rule that a lasting yes to this question adds. There is none for a rule of the floor."""
    if ask.entry.rule.is_floor:
        return ""
    pattern, text = ask.entry.pattern, ask.entry.rule.text
    if pattern.exact or not is_push(pattern.name, pattern.words):
        return text
    return " ".join([text.removesuffix(" *"), *sorted(drastic_flags(ask.reading) - pattern.flags)])


def _more_specific(allow: Match, ask: Match) -> bool:
    """It says all that the ask says, and more. Rules that each say something else are a tie."""
    narrow, wide = allow.entry.pattern, ask.entry.pattern
    if allow.reading.depth > ask.reading.depth:
        return wide.size == 0  # `pytest` over `python`, for `python -m pytest`
    return covers(wide, narrow) and not covers(narrow, wide)


def grant_for(readings: Iterable[Invocation]) -> str:
    """The rule for a command that no rule names: its program and verbs, such as `npm run build`."""
    direct = [reading for reading in readings if not reading.indirect]
    reading = max(direct, key=lambda reading: reading.depth)
    program = reading.program
    count = 0
    if program is not UNKNOWN and not program.runs:
        count = program.grant_words or verb_count(program.name, reading.texts)
    tokens = [program.name or reading.name]
    for word in [word for word in reading.words if not word.attached][:count]:
        if not word.text or word.text[0] in "-~" or "*" in word.text:
            break
        tokens += filter(None, (word.after, word.text))
    if is_push(program.name, reading.texts):
        tokens += sorted(drastic_flags(reading))
    # A name that is no rule, such as `a=b`, is answered for this once only.
    for text in (shlex.join(tokens), shlex.quote(tokens[0])):
        try:
            pattern = parse_command_rule(text)
            if surely_matches(pattern, reading._replace(flags=reading.flags | pattern.flags)):
                return text
        except ValueError:
            continue
    return ""


def judge_text(commands: CommandSettings, argv: list[str]) -> Verdict:
    """The verdict on a command as typed, and on what a wrapper such as `env` would go on to execute."""
    book = RuleBook(commands)
    verdict = book.default
    for depth in range(MAX_DEPTH):
        if not argv:
            break
        readings = read_command(argv[0], argv[1:])
        own = book.verdict(readings)
        if depth == 0 or verdict.decision == "allow" or own.decision == "deny":
            verdict = own
        if verdict.decision == "deny" or readings[0].program.runs != "child":
            break
        if verdict.decision == "ask" or any(m.entry.vouches for m in book.rule_on(readings).allows):
            book.default = verdict
        argv = inner_command(readings[0])
    return verdict
