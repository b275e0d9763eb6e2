"""Declares to typer the options that stand in a table: those of `run`, and those of `grant` and `revoke`."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from sandbox.cli.rule_flags import RULE_FLAGS
from sandbox.cli.run_options import option_value
from sandbox.core.folders import Folders
from sandbox.core.policy import profiles
from sandbox.core.policy.options import RUN_OPTIONS, Options, RunOption

CommandFunction = Callable[..., None]
CommandDecorator = Callable[[CommandFunction], CommandFunction]

_KEYWORD = inspect.Parameter.KEYWORD_ONLY


def with_run_options(but: tuple[str, ...] = ()) -> CommandDecorator:
    """Gives a typer command the options of `run`, gathered in its parameter `options`."""
    shared = {option.field: option for option in RUN_OPTIONS if option.field not in but}

    def build(given: dict[str, Any]) -> Options:
        return Options(**{field: _value(shared[field], words) for field, words in given.items()})

    return _gathering("options", list(map(_parameter, shared.values())), build)


def with_rule_flags() -> CommandDecorator:
    """Gives it the flags of `grant`, gathered in its parameter `rules` by the API's keywords."""
    parameters = []
    for name, flag in RULE_FLAGS.items():
        declaration = typer.Option(name, metavar=flag.metavar, help=f"{flag.help} Repeatable.")
        annotation = Annotated[list[str] | None, declaration]
        parameters.append(inspect.Parameter(flag.keyword, _KEYWORD, default=None, annotation=annotation))
    return _gathering("rules", parameters, dict)


def _gathering(
    name: str, added: list[inspect.Parameter], build: Callable[[dict[str, Any]], object]
) -> CommandDecorator:
    """Typer sees `added` in place of the parameter `name`, which gets what `build` makes of their values."""

    def decorate(command: CommandFunction) -> CommandFunction:
        @functools.wraps(command)
        def gather(**arguments: Any) -> None:
            given = {each.name: value for each in added if (value := arguments.pop(each.name)) is not None}
            command(**arguments, **{name: build(given)})

        own = inspect.signature(command, eval_str=True).parameters.values()
        parameters = [each.replace(kind=_KEYWORD) for each in own if each.name != name] + added
        gather.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gather.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return gather

    return decorate


def _value(option: RunOption, words: Any) -> Any:
    """Typer hands over plain words, so that a mistake reads the same as in `run`."""
    if option.repeatable:
        return tuple(option_value(option, word) for word in words)
    return option_value(option, words)


def _parameter(option: RunOption) -> inspect.Parameter:
    is_profile = option.field == "profile"

    def complete(incomplete: str) -> list[str]:
        words = profiles.available(Folders.of()) if is_profile else option.choices
        return [word for word in words if word.startswith(incomplete)]

    declaration = typer.Option(
        *option.names,
        metavar=option.metavar or None,
        help=option.help,
        rich_help_panel=option.flag.panel,
        show_default=False,
        autocompletion=complete if is_profile or option.choices else None,
    )
    words: Any = list[str] if option.repeatable else str
    kind, default = (bool, False) if option.type is bool else (words | None, None)
    return inspect.Parameter(option.field, _KEYWORD, default=default, annotation=Annotated[kind, declaration])
