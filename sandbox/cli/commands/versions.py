"""`sandbox versions`."""

import os
import sys
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from sandbox.cli.json_output import JsonArrayOption, print_json
from sandbox.cli.table import print_table
from sandbox.core.errors import INCOMPLETE, SandboxError
from sandbox.core.folders import Folders
from sandbox.core.text import printable, shorten, size

if TYPE_CHECKING:
    from sandbox.changes.path_history import SavedVersion
    from sandbox.changes.versions.file_slice import Content

app = typer.Typer()


@app.command()
def versions(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A file, which need not exist any more.")],
    as_json: JsonArrayOption = False,
    show: Annotated[int | None, typer.Option(metavar="N", help="Print the version with this number.")] = None,
) -> None:
    """List every saved version of a file, from all of the project's sessions."""
    from sandbox.changes.path_history import SavedVersions

    if as_json and show is not None:
        raise SandboxError("give only one of --json and --show")
    history = SavedVersions(Folders.of(), os.getcwd(), path)
    for problem in history.problems:
        print(f"sandbox: {printable(problem)}", file=sys.stderr)
    if show is not None:
        with history.open(show) as content:
            _print_content(content)
        return
    if as_json:
        print_json([version._asdict() for version in history.versions])
    elif history.versions:
        print_table([_cells(version) for version in history.versions])
    else:
        print(f"No version of {printable(path)} is saved.")
    raise typer.Exit(INCOMPLETE if history.problems else 0)


def _cells(version: "SavedVersion") -> dict[str, str]:
    process = shorten(version.command or "the session", 60)
    writers = {
        "session": process,
        "shared": f"{process}, or someone outside",
        "outside": "someone outside",
        "restore": "a restore",
    }
    return {
        "N": str(version.number),
        "WRITTEN": f"{datetime.fromisoformat(version.time).astimezone():%Y-%m-%d %H:%M:%S}",
        "SESSION": printable(version.session),
        "CHECKPOINT": "" if version.checkpoint is None else str(version.checkpoint),
        "SIZE": size(version.size),
        "BY": writers[version.author] + " (in a stage)" * version.staged,
    }


def _print_content(content: "Content") -> None:
    """Byte for byte into a pipe or a file, and as inert text on a terminal."""
    from sandbox.changes.diff import lines
    from sandbox.cli.pager import page, printable_with_tabs

    if not sys.stdout.isatty():
        sys.stdout.buffer.writelines(content.chunks())
    elif content.size > lines.LARGEST_TEXT or not lines.is_text(data := content.read()):
        raise SandboxError("that version is binary or too large for a terminal; redirect it with `> FILE`")
    else:
        rows = os.fsdecode(data).removesuffix("\n").split("\n") if data else []
        page(map(printable_with_tabs, rows))
