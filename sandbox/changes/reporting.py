"""A session's record, read together with what review knows of it."""

from collections.abc import Callable

from sandbox.changes.diff.closing import ensure_changes
from sandbox.changes.restore.undone import undone
from sandbox.core.errors import SandboxError
from sandbox.record.sessions import SessionFolder
from sandbox.report.reading import Reading


def read_session(folder: SessionFolder, progress: Callable[[int], None] = lambda seq: None) -> Reading:
    """The caller closes it."""
    obstacle = None
    try:
        ensure_changes(folder)
    except (SandboxError, OSError) as error:
        obstacle = f"the list of changes could not be brought up to date: {error}"
    reading = Reading(folder, progress, undone(folder))
    if obstacle:
        reading.attention.note("gap", obstacle)
    return reading
