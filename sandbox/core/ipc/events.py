"""Events as they are produced. docs/events.md describes them as they are stored."""

import time
from typing import Any, Literal, NamedTuple

EventKind = Literal["process", "file", "network", "policy", "session"]
Outcome = Literal["done", "blocked", "failed", "unconfirmed"]

# The observer's number for an exec, the pid inside the sandbox, and the program.
# A plain tuple, because one goes with every paused call.
Actor = tuple[int, int, str]


class Event(NamedTuple):
    time_ns: int
    kind: EventKind
    action: str
    outcome: Outcome
    actor: Actor | None
    fields: dict[str, Any]


def event(
    kind: EventKind, action: str, outcome: Outcome = "done", actor: Actor | None = None, **fields: Any
) -> Event:
    return Event(time.time_ns(), kind, action, outcome, actor, fields)


def gap(missed: str, count: int | None = None, actor: Actor | None = None) -> Event:
    """Says what the record lacks, and how much where that is known."""
    return event("session", "gap", "done", actor, missed=missed, count=count)
