"""`sandbox export`."""

import os
from typing import TYPE_CHECKING, Annotated

import typer

from sandbox.cli.arguments import UnsentArgument, find_session
from sandbox.cli.json_output import JsonArrayOption, print_json
from sandbox.cli.progress import progress
from sandbox.cli.streams import require_output
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.text import plural, printable

if TYPE_CHECKING:
    from sandbox.export.on_demand import ExportResult

app = typer.Typer()


@app.command()
def export(
    session: UnsentArgument = None,
    again: Annotated[
        bool, typer.Option("--again", help="From the first event, also what was taken or refused.")
    ] = False,
    redirect: Annotated[
        bool, typer.Option("--redirect", help="What was meant for another collector goes to this one.")
    ] = False,
    as_json: JsonArrayOption = False,
) -> None:
    """Send the OpenTelemetry collector what it has not yet taken. Exits 1 if that fails."""
    from sandbox.export.settings import require_extra

    require_extra("export")
    from sandbox.export.on_demand import export_sessions

    named = None if session is None else find_session(session)
    require_output()
    with progress("Sending events") as show:
        results = export_sessions(Folders.of(), named, os.environ, again, redirect, show)
    if again and not (named or results):
        raise SandboxError(
            "nothing waits to be sent; to send a session again, name it: export SESSION --again"
        )
    if as_json:
        print_json(results)
    else:
        print("\n".join(map(_described, results)) or "Nothing waits to be sent.")
    if any(result["error"] for result in results):
        raise typer.Exit(1)


def _described(result: "ExportResult") -> str:
    parts = [f"sent {plural(result['sent'], 'event')}"]
    if (endpoint := result["endpoint"]) and endpoint not in (result["error"] or ""):
        parts[0] += f" to {endpoint}"
    if result["unsent"]:
        parts.append(f"{result['unsent']:,} still to send")
    if result["refused"]:
        parts.append(f"{result['refused']:,} refused (--again starts over)")
    remarks = filter(None, (result["error"], result["warning"]))
    return printable(": ".join([f"session {result['session']}", ", ".join(parts), *remarks]))
