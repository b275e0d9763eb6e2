"""A session's record, read together with what review knows of it."""

from collections.abc import Callable
from typing import Any

from sandbox.changes.diff.closing import ensure_changes
from sandbox.changes.restore.undone import undone
from sandbox.changes.timeline.timeline import Timeline
from sandbox.core.errors import SandboxError
from sandbox.record.sessions import SessionFolder
from sandbox.report.reading import Reading


def read_session(folder: SessionFolder, progress: Callable[[int], None] = lambda seq: None) -> Reading:
    """The caller closes it."""
    obstacle, checkpoints = None, []
    try:
        ensure_changes(folder)
        checkpoints = _checkpoints(folder)
    except (SandboxError, OSError) as error:
        obstacle = f"the list of changes could not be brought up to date: {error}"
    reading = Reading(folder, progress, undone(folder))
    reading.checkpoints = checkpoints
    if obstacle:
        reading.attention.note("gap", obstacle)
    return reading


def _checkpoints(folder: SessionFolder) -> list[dict[str, Any]]:
    """Empty if there is only the start, or no way back to any."""
    timeline = Timeline(folder)
    if len(timeline.checkpoints) == 1 or folder.info().stage:
        return []
    from sandbox.changes.diff import listing

    return [
        {key: value for key, value in listing.as_json(checkpoint, changes).items() if key != "changes"}
        | {"summary": listing.in_brief(changes)}
        for checkpoint, changes in listing.list_checkpoints(timeline)
    ]
