"""Reads the options of `run` from a command line. It is much quicker to load than typer."""

from typing import Any, NoReturn

from sandbox.core.errors import SandboxError
from sandbox.core.policy.options import RUN_OPTIONS, Options, RunOption
from sandbox.core.text import shorten

_BY_NAME = {name: option for option in RUN_OPTIONS for name in option.names}


def parse(words: list[str]) -> tuple[Options, list[str]] | None:
    """The options and the command, or None if help is wanted. A mistake has status 125, like any refusal."""
    given: dict[str, Any] = {}
    rest = list(words)
    while rest and rest[0].startswith("-") and (word := rest.pop(0)) != "--":
        name, separator, text = (
            word.partition("=") if word.startswith("--") else (word[:2], word[2:], word[2:])
        )
        if name in ("-h", "--help"):
            return None
        option = _BY_NAME.get(name) or _refuse_unknown(name)
        if option.type is not bool:
            if not separator and not rest:
                raise SandboxError(f"{name} needs a value: {option.metavar}")
            value = option_value(option, text if separator else rest.pop(0))
            given[option.field] = (*given.get(option.field, ()), value) if option.repeatable else value
            continue
        given[option.field] = True
        if separator and name != option.flag.short:
            raise SandboxError(f"{name} takes no value")
        if separator:
            rest.insert(0, f"-{text}")  # as in -dq
    if not rest:
        raise SandboxError("run needs a command, as in `sandbox run claude`; see `sandbox run --help`")
    if given.get("detach"):
        from sandbox.cli.streams import require_output

        require_output()  # for the session's id
    return Options(**given), rest


def option_value(option: RunOption, text: str) -> object:
    try:
        return text if option.kind.may_be_pair and ":" in text else option.type(text)
    except ValueError:
        problem = (
            "the number is too large" if text.isdecimal() else f"{shorten(text, 60)!r} is not a whole number"
        )
        raise SandboxError(f"{option.name}: {problem}") from None


def _refuse_unknown(name: str) -> NoReturn:
    import difflib

    nearest = difflib.get_close_matches(name, _BY_NAME, 1) if name.startswith("--") else []
    advice = f"did you mean {nearest[0]}?" if nearest else "see `sandbox run --help`"
    raise SandboxError(f"run has no option {name} ({advice})")
