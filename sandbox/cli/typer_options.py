"""Declares the options of `run` to typer, for its help and for the commands that share them."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from sandbox.cli.run_options import TABLE, Option
from sandbox.core.folders import Folders
from sandbox.core.policy import profiles
from sandbox.core.policy.options import Options

Command = Callable[..., None]

_KEYWORD = inspect.Parameter.KEYWORD_ONLY


def with_run_options(but: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Gives a typer command the options of `run`, gathered in its parameter `options`."""
    shared = [option for option in TABLE if option.field not in but]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gather(**arguments: Any) -> None:
            given = {option.field: arguments.pop(option.field) for option in shared}
            fields: dict[str, Any] = {
                field: tuple(value) if isinstance(value, list) else value
                for field, value in given.items()
                if value is not None
            }
            command(options=Options(**fields), **arguments)

        own = inspect.signature(command, eval_str=True).parameters.values()
        parameters = [each.replace(kind=_KEYWORD) for each in own if each.name != "options"]
        parameters += map(_parameter, shared)
        gather.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gather.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return gather

    return decorate


def _parameter(option: Option) -> inspect.Parameter:
    def complete(incomplete: str) -> list[str]:
        words = (
            profiles.available(Folders.of()) if option.field == "profile" else str(option.metavar).split("|")
        )
        return [word for word in words if word.startswith(incomplete)]

    declaration = typer.Option(
        *option.names,
        metavar=option.metavar,
        help=option.help,
        rich_help_panel=option.panel,
        show_default=False,
        autocompletion=complete if option.field in ("profile", "net", "observe") else None,
    )
    each: Any = option.type
    value = list[each] if option.repeatable else each
    kind, default = (value | None, None) if option.metavar else (bool, False)
    return inspect.Parameter(option.field, _KEYWORD, default=default, annotation=Annotated[kind, declaration])
