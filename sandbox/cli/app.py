"""Gathers the commands. Each module in `commands/` offers its own as `app`."""

import importlib
import pkgutil

import typer

from sandbox.cli import commands

app = typer.Typer(
    help="Contain a coding agent, record what it really did, and undo it.",
    epilog="Example: sandbox run claude, then sandbox report",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for module in pkgutil.iter_modules(commands.__path__):
    app.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)
