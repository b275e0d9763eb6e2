"""What we know about programs' command lines. The facts are in programs.json, which loads in no time."""

import json
import os
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Any, Literal, NamedTuple


class ProgramOption(NamedTuple):
    name: str  # the last of its spellings
    takes_value: bool


class Program(NamedTuple):
    """One entry of programs.json, where `like` copies another entry and `names` lists other names.

    A string that holds several things separates them by spaces. In a list of options, `|` joins the
    spellings of one option and a final `=` says that it takes a value.
    """

    name: str = ""  # empty for a program that we know nothing about
    options: str = ""
    verb_options: Mapping[str, str] = {}
    options_lead: bool = False  # `options` count before the verb only
    clusters: bool = True  # -rf is -r -f
    abbreviates: bool = False  # --rec is --recursive
    boolean_words: bool = False  # `--flag false` switches a flag off
    implies: Mapping[str, Mapping[str, str]] = {}  # by verb: an operand or flags -> the flags they amount to
    verbs: int = 1  # how many leading words count only in their place
    groups: str = ""  # verbs that are followed by one more
    grant_words: int | None = None  # how many words a lasting yes keeps, if not the verbs
    synonyms: Mapping[str, str] = {}  # verb -> its usual name
    also: Mapping[str, str] = {}  # verb -> another whose work it does
    builtins: str = ""  # verbs that no alias can replace
    skips: str = ""  # leading words that are not the verb
    files: bool = False  # a GNU-style tool whose operands are paths
    dashed: bool = False  # NAME-VERB is NAME VERB
    multicall: bool = False  # argv[0] says which program it is
    # The first operand is a script or program that it runs in its own process, or a child that it executes.
    runs: Literal["script", "program", "child"] | None = None
    inline: str = ""  # options with which the first operand is not run
    module: str | None = None  # the option that names a module to run


UNKNOWN = Program()
_NAME_MAX = 255  # an argument that is read as a name can be 500 times as long
_SCRIPT_ENDINGS = (".js", ".cjs", ".mjs")


@cache
def _by_name() -> dict[str, Program]:
    with open(f"{os.path.dirname(__file__)}/programs.json", "rb") as file:
        entries: dict[str, dict[str, Any]] = json.load(file)["programs"]
    known: dict[str, Program] = {}
    for name, entry in entries.items():
        fields = {**entries.get(entry.pop("like", ""), {}), **entry}
        if fields.get("files"):
            fields |= {"verbs": 0, "abbreviates": True}
        names = fields.pop("names", "").split()
        known |= dict.fromkeys([name, *names], Program(name, **fields))
    return known


def usual_name(name: str) -> str:
    """`python3` is `python`. `python3.9` stays, so that a rule can single out a version."""
    return _by_name().get(name, UNKNOWN).name or name


def program_named(name: str) -> Program:
    """Also finds `python3.12`, `npm-cli.js`, `pnpm@9` and `yarn-4.1.0.cjs`."""
    return _remembered(name) if len(name) <= _NAME_MAX else _find(name)


def _find(name: str) -> Program:
    known = _by_name()
    stem = name.rpartition(".")[0] if name.endswith(_SCRIPT_ENDINGS) else name.partition("@")[0]
    return known.get(stem) or known.get(stem.rstrip("0123456789.").removesuffix("-"), UNKNOWN)


_remembered = lru_cache(maxsize=1024)(_find)


@cache
def option_table(options: str) -> dict[str, ProgramOption]:
    table: dict[str, ProgramOption] = {}
    for entry in options.split():
        spellings = entry.removesuffix("=").split("|")
        table |= dict.fromkeys(spellings, ProgramOption(spellings[-1], entry.endswith("=")))
    return table
