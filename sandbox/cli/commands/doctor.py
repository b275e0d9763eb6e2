"""doctor."""

import typer

from sandbox.cli.json_output import JsonOption, print_json
from sandbox.core.text import printable

app = typer.Typer()


@app.command()
def doctor(as_json: JsonOption = False) -> None:
    """Try real launches on this machine, and print the narrowest fix for each failure.

    The status is 1 if a wall or a guard cannot work here, and 0 if only an optional feature is missing.
    """
    from sandbox.cli.checkup import check_up

    if as_json:
        findings = list(check_up())
        print_json([each._asdict() for each in findings])
        raise typer.Exit(any(each.verdict == "FAIL" for each in findings))
    failed = False
    for verdict, subject, detail in check_up():
        failed = failed or verdict == "FAIL"
        mark = typer.style(f"{verdict:4}", fg={"ok": "green", "note": "yellow", "FAIL": "red"}[verdict])
        first, *rest = map(printable, detail.split("\n"))
        typer.echo("\n      ".join([f"{mark}  {subject}{first and ': ' + first}", *rest]))
    raise typer.Exit(failed)
