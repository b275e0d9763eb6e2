"""`sandbox log`."""

import json
from typing import Annotated, get_args

import typer

from sandbox.cli.arguments import SessionArgument, find_session
from sandbox.cli.streams import open_output
from sandbox.core.errors import SandboxError
from sandbox.core.ipc.events import EventKind
from sandbox.report.log import log_line

app = typer.Typer()

KINDS = get_args(EventKind)


@app.command(epilog="Example: sandbox log --follow --kind network")
def log(
    session: SessionArgument = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object a line.")] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the session ends.")] = False,
    kind: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND", help=f"Only this kind: {', '.join(KINDS)}. Repeatable."),
    ] = None,
    blocked: Annotated[bool, typer.Option("--blocked", help="Only what the sandbox refused.")] = False,
) -> None:
    """Print a session's events."""
    from sandbox.record.store import Store

    kinds = {word.lower() for word in kind or KINDS}
    if unknown := kinds.difference(KINDS):
        raise SandboxError(f"--kind {min(unknown)}: no such kind; there are {', '.join(KINDS)}")
    folder = find_session(session)
    project = folder.info().project
    # Buffered even where PYTHONUNBUFFERED is set: a write for each of a million lines is slow.
    with Store(folder) as store, open_output() as out:
        for item in store.follow() if follow else store.lines():
            if item is None:
                out.flush()
            elif as_json and not kind and not blocked:
                out.write(item[1] + "\n")
            elif (record := json.loads(item[1]))["kind"] in kinds and (
                not blocked or record["outcome"] == "blocked"
            ):
                out.write((item[1] if as_json else log_line(record, project)) + "\n")
