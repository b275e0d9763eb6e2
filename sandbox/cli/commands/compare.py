"""`sandbox compare`."""

import json
import os
import sys
from typing import Annotated

import typer

from sandbox.cli.page_file import write_page
from sandbox.cli.streams import require_output
from sandbox.cli.typer_options import with_run_options
from sandbox.core.errors import SandboxError
from sandbox.core.policy.options import Options
from sandbox.core.text import printable

app = typer.Typer()


@app.command()
@with_run_options(but=("stage", "in_stage", "auto", "observe", "detach", "name", "acp"))
def compare(
    options: Options,
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="The task that every agent gets.")],
    agent: Annotated[
        list[str],
        typer.Option(metavar="AGENT", help="An agent's command, with arguments if you like. Repeatable."),
    ],
    check: Annotated[str, typer.Option(metavar="CMD", help="A shell command that judges each result.")],
    require: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="Exit 0 if this many pass. Default: all.")
    ] = None,
    jobs: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="How many run at once. Default: all.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of the table.")] = False,
    html: Annotated[str | None, typer.Option(metavar="FILE", help="Also write one HTML page.")] = None,
) -> None:
    """Give one task to several agents, each in its own stage, and check each result."""
    from sandbox.compare import comparison
    from sandbox.compare.table import render_table
    from sandbox.compare.trial import TrialResult

    def announce(outcome: TrialResult) -> None:
        if not options.quiet:
            print(f"sandbox: {printable(outcome.agent)}: {outcome.result}", file=sys.stderr)

    # Found out now, and not after an hour's work.
    if html is not None and (
        html == "-" or os.path.isdir(html) or not os.access(os.path.dirname(html) or ".", os.W_OK)
    ):
        raise SandboxError(f"--html {html}: cannot write a file there")
    require_output()
    result = comparison.compare(agent, prompt, check, options, require, jobs, announce)
    print(json.dumps(result.as_json(), indent=2) if as_json else render_table(result), flush=True)
    if html is not None:
        from sandbox.compare.page import render_page

        write_page(html, options.project and os.path.realpath(options.project), [render_page(result)])
    raise typer.Exit(0 if result.ok else 1)
