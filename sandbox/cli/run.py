"""`sandbox run` without typer, whose import would double its start-up time."""

from sandbox.cli.run_options import parse
from sandbox.session.launch import run_here


def run_fast(argv: list[str]) -> int | None:
    """`argv` is the words after `run`. None leaves them to typer, which prints the help."""
    if (parsed := parse(argv)) is None:
        return None
    options, command = parsed
    return run_here(command, options)
