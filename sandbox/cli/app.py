"""Gathers the commands. Each module in `commands/` offers its own as `app`."""

import importlib
import pkgutil
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from sandbox.cli import commands

_PANELS = {
    "Run": ("run", "attach", "stop", "compare"),
    "Review": ("report", "diff", "undo", "apply", "discard"),
    "Answer requests": ("pending", "approve", "reject", "grant", "revoke"),
    "Policy": ("explain", "init", "trust", "profiles", "learn", "import"),
    "Records and upkeep": ("ls", "log", "verify", "gc", "doctor"),
}
_PANEL_OF = {name: panel for panel, names in _PANELS.items() for name in names}


class _Commands(TyperGroup):
    """Lays out the help: commands by topic, and no Python types beside the options."""

    def list_commands(self, ctx: Any) -> list[str]:
        return list(dict.fromkeys([*_PANEL_OF, *self.commands]))

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if isinstance(command := super().get_command(ctx, cmd_name), TyperCommand):
            command.rich_help_panel = _PANEL_OF.get(cmd_name)
            _hide_types(command, ctx)
        return command

    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_types(self, ctx)
        super().format_help(ctx, formatter)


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
    cls=_Commands,
    help="Contain a coding agent, record what it really did, and undo it.",
    epilog="Example: sandbox run claude, then sandbox report",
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
