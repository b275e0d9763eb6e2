"""Gathers the commands. Each module in `commands/` offers its own as `app`."""

import functools
import importlib
import pkgutil
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from sandbox.cli import commands
from sandbox.cli.topics import EXAMPLES
from sandbox.core.errors import SandboxError


class _CommandGroup(TyperGroup):
    """Lays out the help: commands by task, and no Python types beside the options. Checks every value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _check_values(self, ctx)
        return super().parse_args(ctx, args)

    def list_commands(self, ctx: Any) -> list[str]:
        return list(dict.fromkeys([*EXAMPLES, *self.commands]))

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if isinstance(command := super().get_command(ctx, cmd_name), TyperCommand):
            vars(command)["format_help"] = functools.partial(_format_command_help, command)
            _hide_types(command, ctx)
            _check_values(command, ctx)
        return command

    def format_help(self, ctx: Any, formatter: Any) -> None:
        from sandbox.cli.help_page import print_topics

        # Typer's list of commands has no room for examples, so it is given only the options.
        top = TyperGroup(params=self.params, help=self.help, rich_markup_mode=self.rich_markup_mode)
        _hide_types(top, ctx)
        top.format_help(ctx, formatter)
        print_topics(self.commands)


def _format_command_help(command: TyperCommand, ctx: Any, formatter: Any) -> None:
    from sandbox.cli.help_page import print_examples

    type(command).format_help(command, ctx, formatter)
    print_examples(str(command.name))


def _check_values(command: TyperCommand | TyperGroup, ctx: Any) -> None:
    for parameter in command.get_params(ctx):
        vars(parameter)["process_value"] = functools.partial(_checked_value, parameter)


def _checked_value(parameter: Any, ctx: Any, given: Any) -> Any:
    """An unset shell variable gives an empty string, which must never pass for "all" or "the default"."""
    name = (
        max(parameter.opts, key=len)
        if isinstance(parameter, TyperOption)
        else parameter.metavar or parameter.name.upper()
    )
    is_a_command = parameter.nargs == -1  # whose own arguments may be anything
    if not is_a_command and "" in (given if isinstance(given, list | tuple) else [given]):
        raise SandboxError(f"{name}: cannot be empty")
    if _needs_no_conversion(parameter, given):
        return () if given is None and (parameter.multiple or is_a_command) else given
    too_large = SandboxError(f"{name}: the number is too large")
    try:
        value = type(parameter).process_value(parameter, ctx, given)
    except typer.BadParameter:
        if isinstance(given, str) and given.isdecimal() and len(given) > len(str(sys.maxsize)):
            raise too_large from None
        raise
    if isinstance(value, int) and abs(value) > sys.maxsize:
        raise too_large
    return value


def _needs_no_conversion(parameter: Any, given: Any) -> bool:
    """Typer would import pydantic for it, which takes a third of a command's time."""
    if isinstance(parameter, TyperOption) and parameter.is_flag and not given:
        return True
    if parameter.callback or (parameter.required and not given):
        return False
    return given is None or parameter.type_descriptor.annotation in (str, list[str])


def _hide_types(command: TyperCommand | TyperGroup, ctx: Any) -> None:
    for parameter in command.get_params(ctx):
        if isinstance(parameter, TyperArgument):
            # Typer has no setting for these. Its braces around a required argument look like a bug.
            usage = [piece.replace("{", "").replace("}", "") for piece in parameter.get_usage_pieces(ctx)]
            vars(parameter)["get_usage_pieces"] = lambda ctx, usage=usage: usage
            vars(parameter)["display_type_rich"] = lambda ctx: None
        elif isinstance(parameter, TyperOption) and parameter.metavar is None:
            parameter.metavar = "" if parameter.is_flag else str(parameter.name).upper()


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("sandbox", version("sandbox-supervisor"))
        raise typer.Exit


app = typer.Typer(
    cls=_CommandGroup,
    help="Contain a coding agent, record what it really did, and undo it.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


for module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)
