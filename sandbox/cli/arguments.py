"""The SESSION argument that most commands share."""

import os
from typing import Annotated

import typer

from sandbox.audit import sessions
from sandbox.folders import Folders


def _complete(incomplete: str) -> list[str]:
    known = sessions.every(Folders.of())
    return [
        word for _, info in known for word in (info.id, info.name) if word and word.startswith(incomplete)
    ]


SessionArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="[SESSION]",
        help="An id, a unique prefix or a name. Default: this project's latest.",
        autocompletion=_complete,
        show_default=False,
    ),
]


def find_session(wanted: str | None) -> sessions.SessionFolder:
    folders = Folders.of()
    return sessions.find(folders, wanted, sessions.project_at(folders, os.getcwd()))
