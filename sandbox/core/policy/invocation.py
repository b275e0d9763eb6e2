"""Reads an argument list as its program would: which program, which words, which flags."""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sandbox.core.policy.programs import Program, ProgramOption, option_table, program_named

MAX_DEPTH = 4  # of interpreters running interpreters


class Word(NamedTuple):
    text: str
    after: str | None = None  # an option that we do not know, whose value this word may be
    attached: bool = False  # it is that option's value for certain, as in --name=word


class Invocation(NamedTuple):
    """One way to read a command. `python -m pip install` is read both as python and as pip."""

    path: str  # as given; a bare name for a module or an applet
    program: Program
    words: tuple[Word, ...]
    flags: frozenset[str]  # by usual name; one with a value is there as `--name` and as `--name=value`
    implied: frozenset[str]  # flags that it amounts to, or may: they count against it, never for it
    leading: tuple[tuple[str, str], ...]  # options before the verb, where those are a class of their own
    rest: Sequence[str]  # the arguments from the first word on
    depth: int = 0
    via: str = ""  # the interpreter that runs it
    indirect: bool = False  # read as another verb, whose work it does

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(word.text for word in self.words if not word.attached)

    @property
    def verb_flags(self) -> frozenset[str]:
        """Without those that only say where and how the program runs, such as git's `-C`."""
        leading = {flag for name, value in self.leading for flag in (name, f"{name}={value}")}
        return self.flags - leading if self.words else self.flags


def fits(pattern: str, text: str) -> bool:
    """`*` stands for any characters. Nothing else is special, and nothing backtracks."""
    if "*" not in pattern:
        return pattern == text
    first, *middle, last = pattern.split("*")
    position, end = len(first), len(text) - len(last)
    if position > end or not text.startswith(first) or not text.endswith(last):
        return False
    for part in middle:
        if (found := text.find(part, position, end)) < 0:
            return False
        position = found + len(part)
    return True


def dashed_verb(name: str) -> tuple[str, str] | None:
    """`git-push` is (git, push)."""
    family, _, verb = name.partition("-")
    return (family, verb) if verb and program_named(family).dashed else None


def spellings(program: str, named: str, argv0: str) -> list[str]:
    """The paths that a program goes by: its own, a link's, and argv[0] where the program heeds that."""
    paths = [named] if named == program else [named, program]
    real = os.path.basename(program)
    called = os.path.basename(argv0).removeprefix("-")
    if family := dashed_verb(real):
        real = family[0]
    known = program_named(real)
    if known.dashed and dashed_verb(called):
        return [path for path in paths if os.path.basename(path) == called] or [called]
    if known.multicall and called and called != real:
        return [called]
    if family and called == real:
        return [*paths, called]
    return paths


def read_command(path: str, arguments: Sequence[str], depth: int = 0, via: str = "") -> list[Invocation]:
    """Every reading, outermost first."""
    name = os.path.basename(path)
    if dashed := dashed_verb(name):
        path, name, arguments = path.removesuffix(f"-{dashed[1]}"), dashed[0], [dashed[1], *arguments]
    program = program_named(name)
    reader = _ArgumentReader(program, arguments)
    own = reader.invocation(path)._replace(depth=depth, via=via)
    readings = [own, *_other_verbs(own)]
    if program.runs in ("script", "program") and depth < MAX_DEPTH and (inner := inner_command(own)):
        readings += read_command(inner[0], inner[1:], depth + 1, program.name)
    return readings


def inner_command(invocation: Invocation) -> list[str]:
    """The script, module or command that an interpreter or a wrapper was told to run, if any."""
    program, rest = invocation.program, invocation.rest
    if not program.runs or not rest or rest[0] == "-" or invocation.flags & set(program.inline.split()):
        return []
    target = rest[0].removesuffix("/__main__.py").removesuffix(".__main__").rstrip("/")
    return [target, *rest[1:]] if target else []


def _other_verbs(invocation: Invocation) -> Iterator[Invocation]:
    for verbs, other in invocation.program.also.items():
        count = verbs.count(" ") + 1
        if [word.text for word in invocation.words[:count]] == verbs.split():
            words = (*map(Word, other.split()), *invocation.words[count:])
            yield invocation._replace(words=words, indirect=True)


class _ArgumentReader:
    """One pass over the arguments."""

    def __init__(self, program: Program, arguments: Sequence[str]) -> None:
        self.program = program
        self.arguments = arguments
        self.position = 0
        self.options = option_table(program.options)
        self.verb: str | None = None
        self.words: list[Word] = []
        self.flags: set[str] = set()
        self.implied: set[str] = set()
        self.leading: list[tuple[str, str]] = []
        self.rest: Sequence[str] = ()
        self.options_ended = False
        self.unknown_option: str | None = None

    def invocation(self, path: str) -> Invocation:
        while (argument := self._next()) is not None:
            after, self.unknown_option = self.unknown_option, None
            if self.options_ended or len(argument) < 2 or argument[0] != "-":
                self._word(argument, after)
            elif argument == "--":
                self.options_ended = True
            elif argument[1] == "-" or not self.program.clusters:
                self._long_option(argument)
            else:
                self._cluster(argument)
        self._add_implied()
        flags, implied = frozenset(self.flags), frozenset(self.implied)
        return Invocation(path, self.program, (*self.words,), flags, implied, (*self.leading,), self.rest)

    def _next(self) -> str | None:
        self.position += 1
        return self.arguments[self.position - 1] if self.position <= len(self.arguments) else None

    def _word(self, text: str, after: str | None) -> None:
        program = self.program
        if not self.rest:
            if any(fits(pattern, text) for pattern in program.skips.split()):
                return
            self.rest = self.arguments[self.position - 1 :]
            self.options_ended |= program.runs is not None
        if program.files and text:
            text = os.path.normpath(text).replace("//", "/")
        if self.verb is None:
            text = program.synonyms.get(text, text)
            if after is None or text in program.verb_options:
                self.verb = text
                shared = "" if program.options_lead else program.options
                self.options = option_table(f"{shared} {program.verb_options.get(text, '')}")
        elif self.words[-1].text == self.verb and (usual := program.synonyms.get(f"{self.verb} {text}")):
            text = usual.split()[-1]
        self.words.append(Word(text, after))

    def _long_option(self, argument: str) -> None:
        spelled, equals, attached = argument.partition("=")
        option = self.options.get(spelled) or self._abbreviated(spelled)
        value = attached if equals else None
        if spelled.startswith("--no-"):
            positive = f"--{spelled[5:]}"
            if negated := self.options.get(positive) or self._abbreviated(positive):
                self._switch_off(negated.name)
        if option is None:
            self._unknown(spelled, value)
            return
        if value is None and (option.takes_value or self._boolean_follows()):
            value = self._next()
        self._set(option.name, spelled, value)
        if not option.takes_value and value in ("false", "0", "null"):
            self._switch_off(option.name)

    def _boolean_follows(self) -> bool:
        following = self.arguments[self.position : self.position + 1]
        return self.program.boolean_words and any(word in ("true", "false") for word in following)

    def _abbreviated(self, spelled: str) -> ProgramOption | None:
        if not self.program.abbreviates or len(spelled) < 3:
            return None
        candidates = {option for full, option in self.options.items() if full.startswith(spelled)}
        if len(candidates) == 1:
            return candidates.pop()
        self.implied.update(option.name for option in candidates)
        return None

    def _cluster(self, argument: str) -> None:
        for index in range(1, len(argument)):
            spelled = f"-{argument[index]}"
            option = self.options.get(spelled)
            if option and option.takes_value:
                self._set(option.name, spelled, argument[index + 1 :] or self._next())
                return
            if index > 1 and not option and not argument[index].isalpha():
                self.flags.add(argument)  # such as -j4 or -I/usr/include
                self.unknown_option = None
                return
            if option:
                self._set(option.name, spelled, None)
            else:
                self._unknown(spelled, None)

    def _unknown(self, spelled: str, value: str | None) -> None:
        self._set(spelled, spelled, value)
        if value is None:
            self.unknown_option = spelled
        elif not self.program.options_lead:
            self.words.append(Word(value, spelled, attached=True))

    def _set(self, name: str, spelled: str, value: str | None) -> None:
        self.unknown_option = None
        if name == self.program.module and value is not None:
            self.rest = [value, *self.arguments[self.position :]]
            self.options_ended = True
        elif value is not None and name in self.program.inline.split():
            self.options_ended = True
        is_repeat = value is None and name in self.flags  # one argument can hold 130,000 flags
        self.flags.add(name)
        self.implied.add(spelled)
        if value is not None:
            self.flags.add(f"{name}={value}")
        if self.program.options_lead and not self.words and not is_repeat:
            self.leading.append((name, value or ""))

    def _switch_off(self, name: str) -> None:
        if name in self.flags:
            self.flags.remove(name)
            self.implied.add(name)

    def _add_implied(self) -> None:
        for cause, effect in self.program.implies.get(self.verb or "", {}).items():
            if self.flags.issuperset(cause.split()) or any(fits(cause, word.text) for word in self.words):
                self.implied.update(effect.split())
