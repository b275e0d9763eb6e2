"""Searches every stored session, oldest first."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.linux import locks
from sandbox.core.text import printable
from sandbox.record import sessions
from sandbox.record.sessions import SessionFolder
from sandbox.record.store import POLL_SECONDS, DamagedError, Store
from sandbox.search import index_path
from sandbox.search.filters import EventFilter
from sandbox.search.index import SessionIndex


def _no_progress(done: int) -> None:
    pass


class Matches(NamedTuple):
    session: str
    lines: Sequence[bytes]


class _RunningSession:
    """It has no index yet, so it is read as it grows."""

    def __init__(self, folder: SessionFolder, wanted: EventFilter) -> None:
        self._folder, self._wanted = folder, wanted
        self._sift: Callable[[Sequence[bytes]], Sequence[bytes]] | None = None
        self._seq = 0
        self.is_over = False

    def new_lines(self) -> Iterator[Sequence[bytes]]:
        self.is_over = not locks.is_held(self._folder.lock)
        if not (self._seq or self.is_over or self._has_begun()):
            return
        self._sift = self._sift or self._wanted.sieve(self._folder.info().project)
        with Store(self._folder) as store:
            for batch in store.batches(self._seq):
                self._seq = batch.seqs[-1]
                yield self._sift(batch.lines)

    def _has_begun(self) -> bool:
        if not (os.path.exists(self._folder.store) and os.path.getsize(self._folder.store)):
            return False
        with Store(self._folder) as store:
            return bool(list(store.query("SELECT 1 FROM sqlite_master WHERE name = 'events'")))


class HistorySearch:
    def __init__(
        self,
        folders: Folders,
        wanted: EventFilter,
        warn: Callable[[str], None],
        only: SessionFolder | None = None,
    ) -> None:
        self._folders, self._wanted, self._warn, self._only = folders, wanted, warn, only
        self._seen: set[SessionFolder] = set()
        self._running: dict[SessionFolder, _RunningSession] = {}
        self.searched = 0

    def matches(
        self, follow: bool = False, progress: Callable[[int], None] = _no_progress
    ) -> Iterator[Matches | None]:
        """With `follow`, until no session runs. None marks each moment at which it has caught up."""
        self._remove_stale_indexes()
        while True:
            for _, folder, spans in sorted(self._new_candidates(progress), key=lambda found: found[:2]):
                with self._skipping_damage(folder):
                    yield from self._read(folder, spans)
            for folder, running in list(self._running.items()):
                with self._skipping_damage(folder):
                    yield from (Matches(folder.id, lines) for lines in running.new_lines() if lines)
                    if running.is_over:
                        del self._running[folder]
            if not (follow and self._running):
                return
            yield None
            time.sleep(POLL_SECONDS)
            progress = _no_progress

    def _new_candidates(
        self, progress: Callable[[int], None]
    ) -> Iterator[tuple[float, SessionFolder, list[range]]]:
        for folder in [self._only] if self._only else sessions.folders_of(self._folders):
            if folder in self._seen or not ((index := SessionIndex.load(folder)) or _is_listed(folder)):
                continue
            self._seen.add(folder)
            self.searched += 1
            progress(self.searched)
            with self._skipping_damage(folder):
                if not index and locks.is_held(folder.lock):
                    self._running[folder] = _RunningSession(folder, self._wanted)
                elif spans := (index := index or SessionIndex.build(folder)).spans(self._wanted):
                    yield index.started, folder, spans

    def _read(self, folder: SessionFolder, spans: list[range]) -> Iterator[Matches]:
        with Store(folder, is_over=True) as store:
            for span in spans:
                while span:
                    if not (batch := store.intact_batch(span.start - 1, len(span))):
                        raise DamagedError(folder, f"event {span.start} or a later one cannot be read")
                    span = span[len(batch.lines) :]
                    if lines := self._wanted.recent(batch.lines):
                        yield Matches(folder.id, lines)

    @contextmanager
    def _skipping_damage(self, folder: SessionFolder) -> Iterator[None]:
        try:
            yield
        except (SandboxError, OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            self._running.pop(folder, None)
            self.searched -= 1
            cause = error if isinstance(error, SandboxError | OSError) else "it holds a line that is no event"
            if os.path.exists(folder.path):  # or else it was removed meanwhile
                self._warn(printable(f"skipped session {folder.id}: {cause}"))

    def _remove_stale_indexes(self) -> None:
        with suppress(OSError):
            indexed = set(os.listdir(index_path(self._folders.state)))
            for name in indexed.difference(os.listdir(f"{self._folders.state}/sessions")):
                os.unlink(index_path(self._folders.state, name))


def _is_listed(folder: SessionFolder) -> bool:
    """A launch makes the folder some time before either file. One that cannot be looked into counts."""
    try:
        return not {"session.json", "events.db"}.isdisjoint(os.listdir(folder.path))
    except OSError as error:
        return isinstance(error, PermissionError)
