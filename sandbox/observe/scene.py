"""What the observer's handlers share."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sandbox.contain.plan import Plan
from sandbox.linux.memory import Memory
from sandbox.linux.notify import Listener
from sandbox.observe.paths import Paths
from sandbox.observe.tasks import Task

# A paused call: its id, its thread, its number, and from index 3 on, its six arguments.
Call = Sequence[int]

# Returns the answer, or None after arranging to answer later. An OSError means a bad argument.
Handler = Callable[[Task, Call], int | None]

INT = 0xFFFFFFFF  # the kernel ignores the high half of an int argument


class Scene(NamedTuple):
    plan: Plan
    listener: Listener
    memory: Memory
    paths: Paths
    batch: list[Any]  # for the recorder, in order
    flush: Callable[[], None]  # sends the batch now
