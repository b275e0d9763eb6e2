"""Judges each exec by the command rules. A guard: the kernel reads the arguments again afterwards."""

import os
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from sandbox.core.policy.commands import BY_DEFAULT, Match, RuleBook, grant_after, grant_for
from sandbox.core.policy.invocation import MAX_DEPTH, Invocation, inner_command, read_command, spellings
from sandbox.core.policy.model import CommandSettings, Verdict
from sandbox.core.policy.reasons import Reason

# What a command that went ahead settles for the execs that follow from it.
Cleared = frozenset[Hashable]

MAX_REMEMBERED = 1024  # programs that no rule names
MAX_REMEMBERED_LENGTH = 1024  # of one's names together: argv[0] alone can take 128 kB

_TOO_DEEP = Verdict("deny", Reason("limit", f"{MAX_DEPTH} interpreters that run each other"))
_UNJUDGED = Verdict("allow", BY_DEFAULT)


class Judgement(NamedTuple):
    verdict: Verdict
    grant: str  # the rule that a lasting yes adds to `commands.allow`
    vouches: bool  # a rule allowed it, so `commands.default` does not judge what it starts
    clears: Cleared = frozenset()  # if it goes ahead: `cleared` for the execs of its process and forks
    left_to: Reason | None = None  # the remote whose broker judges this push, in place of a rule


class CommandGuard:
    """For one set of rules. A change of rules takes a new guard, and so forgets what this one remembers."""

    def __init__(self, commands: CommandSettings, brokered_remotes: Sequence[str] = ()) -> None:
        self._book, self._brokered_remotes = RuleBook(commands), brokered_remotes
        self._unnamed: set[tuple[str, str, str]] = set()

    def judge(
        self,
        program: str,
        named: str,
        argv: list[str],
        cwd: str,
        vouched: bool,
        environ: Callable[[], dict[str, str]],
        read: Callable[[str], bytes | None],
        cleared: Cleared = frozenset(),
    ) -> Judgement:
        """`program` is the real path, `named` the one given to execve; `read` reads a small file inside."""
        book = self._book
        names = (program, named or program, argv[0] if argv else "")
        if names in self._unnamed or self._no_rule_names(names):
            if book.default.decision == "allow":
                return Judgement(_UNJUDGED, "", False, cleared)
            if vouched:
                return Judgement(_UNJUDGED, "", False, cleared | {_absolute(named, cwd)})

        readings = [
            reading._replace(path=_absolute(reading.path, cwd))
            for path in spellings(*names)
            for reading in read_command(path, argv[1:])
        ]
        for reading in list(readings):
            if _may_be_alias(reading):
                from sandbox.core.guards.git_aliases import expand_alias

                readings += expand_alias(reading, cwd, environ(), read)
        if any(map(_hides_more, readings)):
            return Judgement(_TOO_DEEP, "", False)
        ruling = book.rule_on(readings)
        if ruling.deny:
            return Judgement(ruling.deny.verdict, "", False)

        clears = cleared.union(*(_marks(ask, cwd) for ask in ruling.asks + ruling.overruled))
        asks = [ask for ask in ruling.asks if _mark(ask, cwd) not in cleared]
        if self._brokered_remotes and asks and all(ask.entry.rule.origin == "shipped" for ask in asks):
            from sandbox.core.guards.push_targets import brokered_target

            if target := brokered_target(
                [ask.reading for ask in asks], self._brokered_remotes, cwd, environ(), read
            ):
                reason = Reason("remote", target)
                return Judgement(Verdict("allow", reason), "", True, clears, reason)
        if asks:
            return Judgement(asks[0].entry.verdict, grant_after(asks[0]), False, clears)
        if ruling.allows:
            vouches = any(allow.entry.vouches for allow in ruling.allows)
            return Judgement(ruling.allows[0].entry.verdict, "", vouches, clears)
        if ruling.asks:
            return Judgement(ruling.asks[0].entry.verdict._replace(decision="allow"), "", False, clears)
        if book.default.decision == "allow":
            return Judgement(_UNJUDGED, "", False, clears)
        # `#!/usr/bin/env node` makes a second exec, of the interpreter, for what is still one command.
        if vouched or any(reading.depth and reading.path in cleared for reading in readings):
            return Judgement(_UNJUDGED, "", False, clears | {_absolute(named, cwd)})
        return Judgement(book.default, grant_for(readings), False, clears)

    def _no_rule_names(self, names: tuple[str, str, str]) -> bool:
        if any(map(self._book.concerns, spellings(*names))):
            return False
        if len(self._unnamed) >= MAX_REMEMBERED:
            self._unnamed.clear()
        if sum(map(len, names)) <= MAX_REMEMBERED_LENGTH:
            self._unnamed.add(names)
        return True


def _absolute(path: str, cwd: str) -> str:
    return os.path.normpath(os.path.join(cwd, path)) if "/" in path else path


def _hides_more(reading: Invocation) -> bool:
    return (
        reading.depth >= MAX_DEPTH
        and reading.program.runs in ("script", "program")
        and bool(inner_command(reading))
    )


def _may_be_alias(reading: Invocation) -> bool:
    builtins = reading.program.builtins
    return bool(builtins and reading.words) and f" {reading.words[0].text} " not in f" {builtins} "


def _mark(ask: Match, cwd: str) -> Hashable:
    """Equal for the same command in the same folder, also through a shim, an interpreter or an alias."""
    reading = ask.reading
    if reading.indirect:
        return ask.entry.pattern
    return ask.entry.pattern, reading.texts, reading.verb_flags, cwd


def _marks(ask: Match, cwd: str) -> tuple[Hashable, ...]:
    """An answer covers the command itself, and its program's helpers, such as `git send-pack`."""
    return _mark(ask, cwd), ask.entry.pattern
