"""What the observer's handlers share."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from sandbox.core.guards.paths import PathResolver
from sandbox.core.guards.tasks import Task
from sandbox.core.ipc.notes import Note
from sandbox.core.linux.memory import Memory
from sandbox.core.linux.notify import Listener
from sandbox.core.walls.plan import MountPlan

# A paused call: its id, its thread, its number, and from index 3 on, its six arguments.
Call = Sequence[int]

# Returns the answer, or None after arranging to answer later. An OSError fails the call.
CallHandler = Callable[[Task, Call], int | None]

INT = 0xFFFFFFFF  # the kernel ignores the high half of an int argument


class CallContext(NamedTuple):
    plan: MountPlan
    listener: Listener
    memory: Memory
    paths: PathResolver
    batch: list[Note]  # for the recorder, in order
    of_call: list[Note]  # about the call in hand: they join the batch only if it still waits for its answer
    flush: Callable[[], None]  # sends the batch now
