"""What the screen needs from a session. Its text may come from the sandbox, and is escaped when drawn."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol


class ListedCheckpoint(NamedTuple):
    number: int
    time: float
    kind: str
    label: str


class RewindOrder(NamedTuple):
    to: int | None  # None takes the last rewind back
    force: bool = False


class RewindPreview(NamedTuple):
    lines: Sequence[str]
    paths: int  # that would change
    can_force: bool


class RewindOutcome(NamedTuple):
    lines: Sequence[str]
    is_whole: bool


class CheckpointSource(Protocol):
    """A span runs from one checkpoint to another or, with None, to now. Any call may raise SandboxError."""

    def checkpoints(self) -> Sequence[ListedCheckpoint]: ...
    def summary(self, start: int, end: int | None) -> str: ...
    def diff(self, start: int, end: int | None) -> Iterable[str]: ...
    def preview(self, order: RewindOrder) -> RewindPreview: ...
    def rewind(self, order: RewindOrder) -> RewindOutcome: ...
