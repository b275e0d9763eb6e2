"""What a session's store holds."""

from typing import Any, Literal, NamedTuple

# One stored event: what `log --json` prints as a line.
Record = dict[str, Any]


class Sample(NamedTuple):
    """The whole tree's use of resources at one moment."""

    time: float  # seconds since the epoch
    cpu: float  # seconds used so far
    memory: int  # resident bytes
    processes: int


class OverwrittenEdit(NamedTuple):
    """The session destroyed an edit that someone else made to this path while it ran."""

    path: str
    process: int | None


class Change(NamedTuple):
    """One path whose state after the session differs from its state before."""

    path: str  # relative to the project
    change: Literal["created", "modified", "deleted", "renamed", "mode"]
    type: Literal["file", "folder", "link", "other"]
    process: int | None = None  # the exec event of the last process to change it; None if unknown
    origin: str | None = None  # the path that a renamed file had
    executable: bool = False  # it became an executable file
    added: int | None = None  # lines; None where they cannot be counted
    removed: int | None = None
    ignored: bool = False  # by git
    unsaved: str | None = None  # why its original could not be saved
