"""`sandbox report` and `sandbox verify`."""

import contextlib
import re
import sys
from collections.abc import Iterable
from typing import Annotated

import typer

from sandbox.cli.arguments import SessionArgument, find_session
from sandbox.cli.json_output import JsonOption, print_json
from sandbox.cli.page_file import write_page
from sandbox.cli.progress import progress
from sandbox.core.errors import SandboxError
from sandbox.core.text import plural, printable

app = typer.Typer()


@app.command()
def report(
    session: SessionArgument = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object.")] = False,
    html: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write one self-contained page; - for standard output.")
    ] = None,
    brief: Annotated[bool, typer.Option("--brief", help="At most 40 lines of Markdown.")] = False,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="For a pull request or a CI job's summary.")
    ] = False,
    everything: Annotated[bool, typer.Option("--all", help="Do not shorten the lists.")] = False,
    fail_on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND",
            help="Exit 1 if the report holds this: blocked, held, gap, secret or attention. Repeatable.",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Say what happened in a session, most important first."""
    from sandbox.changes.reporting import read_session
    from sandbox.report import gate
    from sandbox.report import text as report_text
    from sandbox.report.markdown import brief_report, markdown_report
    from sandbox.report.reading import PROCESSES_LISTED

    if as_json + brief + markdown + (html is not None) > 1:
        raise SandboxError("--json, --html, --markdown and --brief each choose the form; give one of them")
    kinds = gate.kinds_in(fail_on or ())
    folder = find_session(session)
    with progress("Reading events", folder.info().events) as show:
        reading = read_session(folder, show)
    with contextlib.closing(reading):
        if html is not None:
            from sandbox.changes.diff.patch import SpanPatches
            from sandbox.report.page.rendering import render_page

            if session is None and re.fullmatch("[0-9a-f]{12}", html):
                print(f"sandbox: {html} is taken as the page's file, and not as a session", file=sys.stderr)
            page = render_page(reading, SpanPatches(folder))
            write_page(html, reading.info.project, [page])
        elif as_json:
            print_json(reading.report())
        elif brief or markdown:
            _print((brief_report if brief else markdown_report)(reading.report(0)))
        else:
            layout = report_text.Layout.of(sys.stdout, everything)
            shown = PROCESSES_LISTED if everything else report_text.PROCESSES_SHOWN
            _print(report_text.text_report(reading.report(shown), layout))
    if reading.damage:
        raise reading.damage
    if failures := gate.failures(reading, kinds):
        raise SandboxError(f"--fail-on, session {folder.id}: {'; '.join(failures)}", 1)


@app.command()
def verify(
    session: SessionArgument = None,
    head: Annotated[
        str | None, typer.Option(metavar="HEX", help="The head from the closing summary, to compare with.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Check that no event was edited, removed or reordered. Exits 1 if one was."""
    from sandbox.report import kept_digest

    if head is not None and not re.fullmatch("[0-9a-fA-F]{16,64}", head):
        raise SandboxError(f"--head {head!r}: give 16 to 64 hex digits, as the closing summary shows them")
    folder = find_session(session)
    with progress("Checking events", folder.info().events) as show:
        result = kept_digest.verify(folder, head and head.lower(), show)
    if as_json:
        print_json(result.as_json(folder))
        raise typer.Exit(bool(result.problems))
    if result.problems:
        _print([f"session {folder.id}: NOT intact", *(f"  {printable(text)}" for text in result.problems)])
        raise typer.Exit(1)
    print(f"session {folder.id}: {plural(result.events, 'event')} intact, head {result.head}")
    if not result.sealed:
        print(f"  The session is {folder.state()} and has saved no head, so a cut tail would not show.")


def _print(lines: Iterable[str]) -> None:
    print("\n".join(lines))
