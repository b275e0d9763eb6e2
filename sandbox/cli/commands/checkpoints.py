"""`checkpoints` and `checkpoint`."""

import json
import sys
from typing import Annotated

import typer

from sandbox.cli.arguments import NoPagerOption, SessionArgument, find_session
from sandbox.cli.json_output import JsonArrayOption

app = typer.Typer()


@app.command()
def checkpoints(
    session: SessionArgument = None,
    as_json: JsonArrayOption = False,
    no_pager: NoPagerOption = False,
) -> None:
    """List the moments that a session can go back to, with what changed after each."""
    from sandbox.changes.diff import listing
    from sandbox.changes.timeline.timeline import Timeline

    folder = find_session(session)
    rows = listing.list_checkpoints(Timeline(folder))
    if folder.info().stage:
        print(
            f"sandbox: session {folder.id} is staged, and a stage keeps only its latest state: the project's"
            " changes are not listed here and cannot be rewound; `sandbox diff` shows them all",
            file=sys.stderr,
        )
    if as_json:
        print(json.dumps([listing.as_json(*row) for row in rows]))
    else:
        from sandbox.cli.checkpoint_view import table
        from sandbox.cli.pager import page

        page(table(rows), not no_pager)


@app.command()
def checkpoint(
    session: SessionArgument = None,
    label: Annotated[str | None, typer.Option(metavar="TEXT", help="A name to find it by.")] = None,
) -> None:
    """Mark this moment of a running session, and print its number."""
    from sandbox import api

    print(api.find(session, prefer_running=True).checkpoint(label or ""))
