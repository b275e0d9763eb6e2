"""Declares the options of `run` to typer, for its help and for the commands that share them."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from sandbox.cli.run_options import option_value
from sandbox.core.folders import Folders
from sandbox.core.policy import profiles
from sandbox.core.policy.options import RUN_OPTIONS, Options, RunOption

CommandFunction = Callable[..., None]

_KEYWORD = inspect.Parameter.KEYWORD_ONLY


def with_run_options(but: tuple[str, ...] = ()) -> Callable[[CommandFunction], CommandFunction]:
    """Gives a typer command the options of `run`, gathered in its parameter `options`."""
    shared = [option for option in RUN_OPTIONS if option.field not in but]

    def decorate(command: CommandFunction) -> CommandFunction:
        @functools.wraps(command)
        def gather(**arguments: Any) -> None:
            given = ((option, arguments.pop(option.field)) for option in shared)
            fields = {option.field: _value(option, words) for option, words in given if words is not None}
            command(options=Options(**fields), **arguments)

        own = inspect.signature(command, eval_str=True).parameters.values()
        parameters = [each.replace(kind=_KEYWORD) for each in own if each.name != "options"]
        parameters += map(_parameter, shared)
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
