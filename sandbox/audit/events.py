"""Events as they are produced. docs/events.md describes them as they are stored."""

import time
from typing import Any, Literal, NamedTuple

Kind = Literal["process", "file", "network", "policy", "session"]
Outcome = Literal["done", "blocked", "failed", "unconfirmed"]

# One stored event: what `log --json` prints as a line.
Record = dict[str, Any]

# The observer's number for an exec, the pid inside the sandbox, and the program.
# A plain tuple, because one goes with every paused call.
Actor = tuple[int, int, str]


class Event(NamedTuple):
    time_ns: int
    kind: Kind
    action: str
    outcome: Outcome
    actor: Actor | None
    fields: dict[str, Any]


def event(
    kind: Kind, action: str, outcome: Outcome = "done", actor: Actor | None = None, **fields: Any
) -> Event:
    return Event(time.time_ns(), kind, action, outcome, actor, fields)


def gap(missed: str, count: int | None = None, actor: Actor | None = None) -> Event:
    """Says what the record lacks, and how much where that is known."""
    return event("session", "gap", "done", actor, missed=missed, count=count)


class Sample(NamedTuple):
    """The whole tree's use of resources at one moment."""

    time: float  # seconds since the epoch
    cpu: float  # seconds used so far
    memory: int  # resident bytes
    processes: int


class Change(NamedTuple):
    """One path of the project whose state after the session differs from its state before."""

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
