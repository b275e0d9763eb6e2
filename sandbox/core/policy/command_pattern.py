"""One command rule: a program, words and flags.

Where a command line can be read in two ways, a rule that restricts matches either (`may_match`),
and a rule that allows matches only what is certain (`surely_matches`).
"""

import os
import shlex
from functools import lru_cache
from typing import NamedTuple

from sandbox.core.policy.invocation import Invocation, Word, fits, read_command
from sandbox.core.policy.programs import UNKNOWN, program_named, usual_name

MAX_RULE_LENGTH = 4096
END = "$"
_SHELL_SYNTAX = frozenset(("|", "||", "&", "&&", ";", "<"))


class CommandPattern(NamedTuple):
    name: str
    folder: str  # empty for any folder; absolute, or the end of a path
    words: tuple[str, ...]
    flags: frozenset[str]
    exact: bool  # no further words or flags
    via: str  # the interpreter that the rule names

    @property
    def size(self) -> int:
        return len(self.words) + len(self.flags) + self.exact + bool(self.folder)


def parse_command_rule(text: str) -> CommandPattern:
    return _parse(text) if "~" in text else _remembered(text)  # the home can change


def _parse(text: str) -> CommandPattern:
    if len(text) > MAX_RULE_LENGTH:
        raise ValueError(f"a command rule has at most {MAX_RULE_LENGTH} characters")
    try:
        tokens = shlex.split(text) if any(quote in text for quote in "'\"\\") else text.split()
    except ValueError as error:
        raise ValueError(f"command rule {text!r}: {str(error).lower()}") from None
    exact = text.split()[-1:] == [END] and tokens[-1] == END
    if exact or (len(tokens) > 1 and tokens[-1] == "*"):
        tokens.pop()
    if problem := _problem(text, tokens):
        raise ValueError(f"command rule {text!r}: {problem}")
    tokens = [os.path.expanduser(token) if token.partition("/")[0] == "~" else token for token in tokens]
    reading = [r for r in read_command(tokens[0], tokens[1:]) if not r.indirect][-1]
    folder = os.path.dirname(os.path.normpath(reading.path))
    if reading.via and reading.program is not UNKNOWN:
        reading, folder = reading._replace(path=reading.program.name, via=""), ""
    return CommandPattern(usual_name(reading.name), folder, reading.texts, reading.flags, exact, reading.via)


_remembered = lru_cache(maxsize=1024)(_parse)


def _problem(text: str, tokens: list[str]) -> str | None:
    if not tokens or not os.path.basename(tokens[0]) or tokens[0].startswith("-"):
        return "it must start with a program, as in 'git push'"
    if "\0" in text:
        return "it holds a NUL character"
    if "(" in tokens[0] and text.rstrip().endswith(")"):
        return "write the command alone, as in 'git push'; `sandbox import` converts an agent's settings"
    if "*" in tokens[0]:
        return "the program's name cannot hold *; commands.default judges what no rule names"
    if "=" in tokens[0]:
        return "rules do not see variables; start with the program"
    unquoted = set(tokens).intersection(text.split())
    # Within an argument these signs may be meant as they are, as in 'curl https://example.com/?a&b'.
    found = [word for word in unquoted if word in _SHELL_SYNTAX or word.lstrip("12").startswith(">")]
    found += [sign for sign in "|&;<>" if tokens[0] in unquoted and sign in os.path.basename(tokens[0])]
    if found:
        return f"{min(found)} is shell syntax, and a rule judges one program; write a rule for each"
    return None


def may_match(pattern: CommandPattern, invocation: Invocation) -> bool:
    if not _names(pattern, invocation) or not _has_flags(pattern, invocation.flags | invocation.implied):
        return False
    if pattern.exact and not _nothing_more(pattern, invocation):
        return False
    wanted, placed = pattern.words, verb_count(pattern.name, pattern.words)
    matched = {0}  # how many of the wanted words each way of reading has found so far
    for word in invocation.words:
        if not matched or len(wanted) in matched:
            break
        passing = {count for count in matched if count >= placed or word.after}
        matched = passing | {count + 1 for count in matched if fits(wanted[count], word.text)}
    return len(wanted) in matched


def surely_matches(pattern: CommandPattern, invocation: Invocation) -> bool:
    if not _names(pattern, invocation) or not _has_flags(pattern, invocation.flags):
        return False
    if pattern.via not in ("", invocation.via) or (pattern.exact and not _nothing_more(pattern, invocation)):
        return False
    words = [word for word in invocation.words if not word.attached]
    # The last word cannot hide a verb behind it, even if it is an option's value.
    return len(words) >= len(pattern.words) and all(
        fits(wanted, word.text) and (not word.after or word.after in pattern.flags or word is words[-1])
        for wanted, word in zip(pattern.words, words, strict=False)
    )


def covers(wide: CommandPattern, narrow: CommandPattern) -> bool:
    """Whether `narrow` says all that `wide` says."""
    if wide.exact and not narrow.exact:
        return False
    path = os.path.join("/" if narrow.folder else "", narrow.folder, narrow.name)
    words = tuple(map(Word, narrow.words))
    example = Invocation(path, program_named(narrow.name), words, narrow.flags, frozenset(), (), ())
    return may_match(wide, example)


def verb_count(name: str, words: tuple[str, ...]) -> int:
    program = program_named(name)
    return program.verbs + (bool(words) and words[0] in program.groups.split())


def _names(pattern: CommandPattern, invocation: Invocation) -> bool:
    if pattern.name not in (invocation.name, invocation.program.name):
        return False
    if not pattern.folder:
        return True
    folder = os.path.dirname(invocation.path)
    if os.path.isabs(pattern.folder):
        return folder == pattern.folder
    return f"/{folder}".endswith("/" + pattern.folder.replace("../", "").removeprefix(".."))


def _has_flags(pattern: CommandPattern, flags: frozenset[str]) -> bool:
    return all(
        wanted in flags or ("*" in wanted and any(fits(wanted, flag) for flag in flags))
        for wanted in pattern.flags
    )


def _nothing_more(pattern: CommandPattern, invocation: Invocation) -> bool:
    return len(invocation.texts) == len(pattern.words) and all(
        any(fits(wanted, flag) for wanted in pattern.flags) for flag in invocation.verb_flags
    )
