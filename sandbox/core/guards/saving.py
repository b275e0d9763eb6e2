"""What the observer needs from outside the core: a saver of versions, which it tells of calls and events."""

import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

from sandbox.core.errors import SandboxError
from sandbox.core.guards.watches import Watches
from sandbox.core.ipc.events import CheckpointEvent, CheckpointKind
from sandbox.core.ipc.notes import Act, Note
from sandbox.core.linux import inotify
from sandbox.core.redact import Redactor
from sandbox.core.text import shorten

LONGEST_LABEL = 500
_SECONDS_FOR_A_CALL = 0.1

# A watch, the path that it is on, and a name there. The name is empty for that path itself.
Place = tuple[int, bytes, bytes]


class WatchCache(Protocol):
    def forget(self, watch: int, below: bool) -> None: ...


class VersionSaver(Protocol):
    """`process` is the number of an exec. An OSError means that something could not be saved."""

    catch_up: Callable[[], None]  # it calls this when it needs the latest `effects`
    effects: Callable[[bytes, WatchCache], None]  # takes inotify's events

    def before(self, act: Act, place: Place, exists: bool, process: int | None, updates: bool) -> None: ...
    def before_move(
        self, act: Act, source: Place, target: Place, process: int | None, exchange: bool
    ) -> None: ...
    def before_other_name(self, act: Act, place: Place, process: int | None) -> None: ...
    def before_replacing(self, places: Sequence[Place], process: int | None) -> None: ...
    def after_replacing(self, places: Sequence[Place]) -> None: ...
    def changing(self, path: bytes, process: int | None, was_absent: bool) -> AbstractContextManager[None]:
        """The block changes the host's file for that process. `was_absent`: it is only a mount point."""

    def retouches(self, place: Place, process: int | None) -> bool:
        """In place of `before`, for attributes. False unless that process has just opened it for writing."""

    def rest(self) -> None:
        """No call has come for a while."""

    def is_awaiting(self) -> bool: ...
    def is_full(self) -> bool: ...
    def seal(self, last: bool, are_calls_over: bool) -> Collection[object]: ...
    def checkpoint(self, kind: CheckpointKind, label: str) -> int: ...
    def relabel(self, number: int, label: str) -> None: ...
    def flush(self) -> None: ...


class Saving:
    """Keeps the saver abreast of inotify's events, which then go on to the recorder."""

    def __init__(
        self,
        saver: VersionSaver,
        watches: Watches,
        redactor: Redactor,
        note: Callable[[Note], None],
        may_be_in_call: Callable[[], bool],
    ) -> None:
        self.saver, self._watches, self._redactor, self._note = saver, watches, redactor, note
        self._effects: list[bytes] = []
        self._may_be_in_call = may_be_in_call
        self.before_checkpoint: Callable[[], None] = lambda: None
        saver.catch_up, watches.before_recycling = self.catch_up, self.seal

    def catch_up(self, own_names: Collection[bytes] = ()) -> None:
        if data := inotify.drain(self._watches.fd):
            data = inotify.without(data, own_names) if own_names else data
            self._effects.append(data)
            try:
                self.saver.effects(data, self._watches)
            except OSError as error:
                raise cannot_save("a changed file", error) from None

    @contextmanager
    def replacing(self, places: Sequence[Place], process: int | None) -> Iterator[set[bytes]]:
        """The block puts an equal file at these places, by way of names that it adds to the set.

        That is no change, so neither the saver nor the recorder hears of their events.
        """
        own_names: set[bytes] = set()
        with failing_to_save("a hard-linked file"):
            self.saver.before_replacing(places, process)
        try:
            yield own_names
        finally:
            with failing_to_save("a hard-linked file"):
                self.saver.after_replacing(places)
            self.catch_up(own_names)

    @contextmanager
    def changing(self, path: str, process: int | None, was_absent: bool) -> Iterator[None]:
        """For a path that the sandbox has only a copy of. The earlier steps go into the journal first."""
        self.seal()
        with self.unseen(path), self.saver.changing(os.fsencode(path), process, was_absent):
            yield

    @contextmanager
    def unseen(self, path: str) -> Iterator[None]:
        """Neither the saver nor the recorder hears of the events that the block causes on that name."""
        self.catch_up()
        try:
            yield
        finally:
            self.catch_up([os.fsencode(os.path.basename(path))])

    def take_effects(self) -> bytes:
        self.catch_up()
        data = b"".join(self._effects)
        self._effects.clear()
        return data

    def seal(self, last: bool = False) -> Collection[object]:
        """Puts all that has happened into the journal. Returns the watches that the saver still needs."""
        are_calls_over = self._wait_for_calls()
        with failing_to_save("an open file"):
            return self.saver.seal(last, are_calls_over)

    def checkpoint(self, kind: CheckpointKind, label: str) -> int:
        self.before_checkpoint()
        self.seal()
        with failing_to_save("a checkpoint"):
            number = self.saver.checkpoint(kind, label := self._cleaned(label))
        self._note(CheckpointEvent(number, kind, label))
        return number

    def relabel(self, number: int, label: str) -> None:
        with failing_to_save("a checkpoint"):
            self.saver.relabel(number, self._cleaned(label))

    def tick(self) -> None:
        self.catch_up()
        if self.saver.is_full():
            self.seal()
        with failing_to_save("a changed file"):
            self.saver.flush()

    def rest(self) -> None:
        with failing_to_save("a changed file"):
            self.saver.rest()

    def _wait_for_calls(self) -> bool:
        """A call acts a moment after its answer. Its effect must not be met before its event is."""
        deadline = time.monotonic() + _SECONDS_FOR_A_CALL
        while True:
            is_over = not self._may_be_in_call()
            self.catch_up()
            if is_over or not self.saver.is_awaiting() or time.monotonic() > deadline:
                return is_over
            time.sleep(0.0002)

    def _cleaned(self, label: str) -> str:
        """Cut only after the redaction, which would not know half a secret."""
        return shorten(self._redactor.text(label), LONGEST_LABEL)


def cannot_save(what: str, error: OSError) -> SandboxError:
    return SandboxError(f"cannot save {what}: {error.strerror}")


@contextmanager
def failing_to_save(what: str) -> Iterator[None]:
    """Ends the session. An OSError would only fail the call in hand."""
    try:
        yield
    except OSError as error:
        raise cannot_save(what, error) from None
