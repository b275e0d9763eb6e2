"""The top of `--help` is typer's. This prints the rest: the commands by task, and examples."""

from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from sandbox.cli.topics import EXAMPLES, TOPICS

_EXAMPLE_STYLE = "green"


def print_topics(commands: Mapping[str, Any]) -> None:
    console = Console()
    for title, names in TOPICS.items():
        table = Table.grid(padding=(0, 2))
        table.add_column(style="bold cyan", width=max(map(len, EXAMPLES)))
        for name in names:
            summary = " ".join(commands[name].help.partition("\n\n")[0].split())
            table.add_row(name, Text.assemble(summary, "\n  ", (EXAMPLES[name][0], _EXAMPLE_STYLE)))
        console.print(Panel(table, title=title, title_align="left", border_style="dim"))
    console.print(" For a command's options: sandbox COMMAND --help, or man sandbox", highlight=False)


def print_examples(name: str) -> None:
    """With no frame and no wrapping, so that a line can be copied."""
    lines = ((f"\n   {example}", _EXAMPLE_STYLE) for example in EXAMPLES[name])
    Console().print(Text.assemble(" Examples:", *lines), soft_wrap=True)
