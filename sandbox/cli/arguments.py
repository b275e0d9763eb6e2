"""The arguments and options that several commands share, and the session that they name."""

import os
import re
import sys
from typing import Annotated, TextIO

import typer

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.record import sessions
from sandbox.session.interrupted import settle_restores


def _complete(incomplete: str) -> list[str]:
    known = sessions.every(Folders.of())
    return [
        word for _, info in known for word in (info.id, info.name) if word and word.startswith(incomplete)
    ]


def _session(default: str) -> object:
    return typer.Argument(
        metavar="SESSION",
        help=f"An id, a unique prefix or a name. Default: {default}.",
        autocompletion=_complete,
        show_default=False,
    )


SessionArgument = Annotated[str | None, _session("this project's latest")]
StageArgument = Annotated[str | None, _session("this project's latest with staged or held changes")]
UnsentArgument = Annotated[str | None, _session("every session with unsent events")]
SinceOption = Annotated[
    str | None,
    typer.Option(
        "--since",
        metavar="SESSION",
        help="That session and the project's later ones, as one.",
        autocompletion=_complete,
        show_default=False,
    ),
]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Skip the question.")]
NoPagerOption = Annotated[bool, typer.Option("--no-pager", help="Print straight to the terminal.")]
AllProjectsOption = Annotated[bool, typer.Option("--all", "-a", help="Of every project.")]


def _complete_checkpoint(ctx: typer.Context, incomplete: str) -> list[tuple[str, str]]:
    from sandbox.changes.timeline.timeline import Timeline

    try:
        folders = Folders.of()
        found = sessions.find(folders, ctx.params.get("session"), sessions.project_at(folders, os.getcwd()))
        every = Timeline(found).checkpoints
    except (SandboxError, OSError):
        return []
    # A shell would expand what a label holds, so only its plain characters are shown.
    return [
        (str(each.number), re.sub(r"[^\w ./-]", "?", f"{each.kind} {each.label[:60]}"))
        for each in every
        if str(each.number).startswith(incomplete)
    ]


def checkpoint_option(name: str, help: str) -> object:
    return typer.Option(name, metavar="C", help=help, autocompletion=_complete_checkpoint, show_default=False)


def find_session(wanted: str | None, out: TextIO | None = None) -> sessions.SessionFolder:
    """What became of an interrupted restore of its project is said on `out`, by default standard error."""
    folders = Folders.of()
    found = sessions.find(folders, wanted, sessions.project_at(folders, os.getcwd()))
    settle(folders, found.info().project if sessions.restoring(folders) else None, out)
    return found


def settle(folders: Folders, project: str | None, out: TextIO | None = None) -> None:
    for line in settle_restores(folders, project):
        print(line, file=out or sys.stderr)


def find_unapplied(wanted: str | None, out: TextIO | None = None) -> sessions.SessionFolder:
    """With none given, the latest unapplied stage, or else the latest session that holds changes."""
    from sandbox.changes.stage import stages
    from sandbox.session.held import sessions_holding

    found, folders = find_session(wanted, out or sys.stdout), Folders.of()
    latest = found.info()
    if wanted is not None or (latest.stage and stages.stage_of(found, latest.stage).exists()):
        return found
    ours = (pair for pair in sessions.every(folders) if pair[1].project == latest.project)
    if staged := next((folder for folder, info in ours if stages.is_pending(folders, info)), None):
        return staged
    holding = sessions_holding(folders.state, latest.project)
    return sessions.folder_of(folders, holding[-1][0]) if holding else found
