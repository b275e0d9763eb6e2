"""`sandbox doctor`."""

import typer

from sandbox.cli.json_output import JsonOption, print_json
from sandbox.core.text import printable

app = typer.Typer()

_COLOURS = {"ok": "green", "note": "yellow", "FAIL": "red"}


@app.command()
def doctor(as_json: JsonOption = False) -> None:
    """Try real launches on this machine, and print the narrowest fix for each failure.

    The status is 1 if a wall or a guard cannot work here, and 0 if only an optional feature is missing.
    """
    from sandbox.cli.checkup import check_up

    findings = []
    for finding in check_up():
        findings.append(finding)
        if not as_json:
            mark = typer.style(f"{finding.verdict:4}", fg=_COLOURS[finding.verdict])
            first, *rest = map(printable, finding.detail.split("\n"))
            typer.echo("\n      ".join([f"{mark}  {finding.subject}{first and ': ' + first}", *rest]))
    if as_json:
        print_json([each._asdict() for each in findings])
    raise typer.Exit(any(each.verdict == "FAIL" for each in findings))
