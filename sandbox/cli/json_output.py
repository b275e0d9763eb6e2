"""The --json of every view."""

import json
from typing import Annotated

import typer

JsonOption = Annotated[bool, typer.Option("--json", help="Print it as JSON.")]
JsonArrayOption = Annotated[bool, typer.Option("--json", help="One JSON array.")]


def print_json(value: object) -> None:
    print(json.dumps(value, indent=1), flush=True)
