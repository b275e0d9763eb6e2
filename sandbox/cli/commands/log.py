"""`sandbox log`."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from sandbox.cli.arguments import SessionArgument, find_session
from sandbox.cli.progress import progress
from sandbox.cli.streams import open_output
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.ipc.events import EventKind
from sandbox.core.policy.project import find_project
from sandbox.core.text import plural, printable
from sandbox.record.sessions import SessionFolder

if TYPE_CHECKING:
    from sandbox.search.filters import EventFilter

app = typer.Typer()


def _repeatable(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=f"{help} Repeatable.")


@app.command()
def log(
    session: SessionArgument = None,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object a line.")] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the session ends.")] = False,
    kind: Annotated[
        list[str] | None, _repeatable("KIND", f"Only this kind: {', '.join(get_args(EventKind))}.")
    ] = None,
    blocked: Annotated[bool, typer.Option("--blocked", help="Only what the sandbox refused.")] = False,
    everywhere: Annotated[bool, typer.Option("--all", "-a", help="Search every stored session.")] = False,
    path: Annotated[list[str] | None, _repeatable("GLOB", "Only this file, or below this folder.")] = None,
    host: Annotated[list[str] | None, _repeatable("NAME", "Only this host, or '*.example.com'.")] = None,
    program: Annotated[list[str] | None, _repeatable("NAME", "Only what this program did.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only from then on: 2h, yesterday, 2026-12-25.")
    ] = None,
) -> None:
    """Print a session's events, or search all sessions."""
    from sandbox.search.filters import EventFilter

    if everywhere and session is not None:
        raise SandboxError("--all searches every session; give it or a SESSION, not both")
    folders = Folders.of()
    wanted = EventFilter.parse(
        path or [], host or [], program or [], since, kind or [], blocked, os.getcwd(), folders.home
    )
    if everywhere:
        _print_history(folders, wanted, as_json, follow)
        return
    folder = find_session(session)
    if not _print_session(folder, wanted, as_json, follow) and (path or host or program or since):
        _say(f"no event matches in session {folder.id}; --all searches every session")


def _print_session(folder: SessionFolder, wanted: "EventFilter", as_json: bool, follow: bool) -> bool:
    """Returns whether there was anything to print."""
    from sandbox.record.parallel_reading import rendered
    from sandbox.record.store import Store
    from sandbox.report.bulk_log import log_lines

    project, has_printed = folder.info().project, False
    sift = wanted.sieve(project)

    def render(lines: Sequence[bytes]) -> str:
        if not (lines := sift(lines)):
            return ""
        return (b"\n".join(lines).decode() if as_json else "\n".join(log_lines(lines, project))) + "\n"

    def in_turn() -> Iterator[str]:
        with Store(folder) as store:
            batches = store.follow_batches() if follow else store.batches()
            yield from (render(batch.lines) for batch in filter(None, batches))

    with open_output(buffered=False) as out:
        for text in in_turn() if follow or wanted.needs_earlier_events else rendered(folder, render):
            out.write(text)
            has_printed |= bool(text)
    return has_printed


def _print_history(folders: Folders, wanted: "EventFilter", as_json: bool, follow: bool) -> None:
    from sandbox.report.bulk_log import log_lines
    from sandbox.report.log import DATE_AND_TIME
    from sandbox.search.history_search import HistorySearch

    search, has_printed = HistorySearch(folders, wanted, _say), False
    here = find_project(os.getcwd(), folders.home)
    with open_output() as out, ExitStack() as indexing:
        show = indexing.enter_context(progress("Searching sessions"))
        for found in search.matches(follow, show):
            indexing.close()
            if found is None:
                out.flush()
                continue
            if as_json:
                ending = f',"session":{json.dumps(found.session)}}}\n'
                out.writelines(line[:-1].decode() + ending for line in found.lines)
            else:
                start = printable(found.session)
                out.writelines(f"{start} {text}\n" for text in log_lines(found.lines, here, DATE_AND_TIME))
            has_printed = True
    if not has_printed:
        _say(f"no event matches in {plural(search.searched, 'session')}")


def _say(text: str) -> None:
    over_progress = "\r\x1b[K" if sys.stderr.isatty() else ""
    print(f"{over_progress}sandbox: {text}", file=sys.stderr)
