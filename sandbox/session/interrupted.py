"""Settles an undo, an apply or a session that was killed, before any other command looks at its project."""

from contextlib import suppress

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.text import printable
from sandbox.core.walls.placeholders import Placeholders
from sandbox.record import sessions


def settle_restores(folders: Folders, project: str | None) -> list[str]:
    """Of one project, or of all. Returns lines for the user. With nothing to do, it is two system calls."""
    Placeholders(folders.state).sweep()
    said = []
    for folder in sessions.restoring(folders):
        with suppress(SandboxError):  # whose it is cannot be told
            if project is not None and folder.info().project != project:
                continue
        from sandbox.changes.restore.settling import settle_if_abandoned

        if outcome := settle_if_abandoned(folder):
            said.append(f"sandbox: {printable(outcome)}")
    return said
