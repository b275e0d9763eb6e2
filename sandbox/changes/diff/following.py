"""Follows the checkpoints from the recorder, where no paused call waits.

It sums up what changed after each, and copies the small files that the session left there. The observer
saves a version only before the session destroys it, so without this the user's next edit would.
"""

import os
import time
from contextlib import suppress
from functools import partial

from sandbox.changes.diff.listing import CheckpointLister
from sandbox.changes.timeline.timeline import CheckpointSpan, Timeline
from sandbox.changes.versions.contents import ContentFinder
from sandbox.changes.versions.ledger import LedgerEntry, is_git_metadata
from sandbox.changes.versions.state import FileState, is_file, mtime_of
from sandbox.core.errors import SandboxError
from sandbox.record.sessions import SessionFolder

_LARGEST_FILE = 1 << 20
_LARGEST_STRETCH = 300_000  # bytes of the journal, or some 2,000 steps; more would keep the observer waiting
_SHARE_OF_A_CORE = 1 / 20
_SHARE_OF_THE_BUDGET = 8


class CheckpointFollower:
    def __init__(self, folder: SessionFolder, global_excludes: bytes, budget: int) -> None:
        self.spent = 0
        self._folder, self._excludes = folder, global_excludes
        self._allowance = budget // _SHARE_OF_THE_BUDGET
        self._done = 0
        self._not_before = 0.0

    def catch_up(self, latest: int, at_once: bool = False) -> None:
        """With the stretches that the checkpoint `latest` has closed. Nothing depends on its success."""
        if latest <= self._done or (time.monotonic() < self._not_before and not at_once):
            return
        began, span, self._done = time.process_time(), CheckpointSpan(self._done, latest), latest
        timeline = Timeline(self._folder, is_over=False)
        with suppress(OSError, SandboxError), CheckpointLister(timeline, self._excludes) as lister:
            for number in range(span.first, min(latest, len(timeline.checkpoints) - 1)):
                if timeline.size_of(number) <= _LARGEST_STRETCH:
                    closed = timeline.checkpoints[number + 1].time
                    steps = timeline.steps(CheckpointSpan(number, number + 1))
                    lister.work_out(number, steps, partial(self._keep_all, lister.contents, closed))
        self._not_before = time.monotonic() + (time.process_time() - began) / _SHARE_OF_A_CORE

    def _keep_all(self, contents: ContentFinder, closed: float, entries: list[LedgerEntry]) -> None:
        for entry in entries if self._allowance else ():
            after, is_wanted = entry.after, not entry.ignored or is_git_metadata(entry.path)
            if after and is_file(after) and after.size <= _LARGEST_FILE and is_wanted:
                self._keep(contents, after, closed)

    def _keep(self, contents: ContentFinder, state: FileState, closed: float) -> None:
        """We come late, and a write since the stretch was `closed` may have kept the size and the time."""
        if contents.as_kept(state) or not (source := contents.open_in_place(state)):
            return
        with source:
            data, status = source.read(), os.fstat(source.fd)
        is_alike = (len(data), status.st_size, mtime_of(status)) == (state.size, state.size, state.mtime)
        if is_alike and status.st_ctime <= closed:
            self.spent += contents.store.save_bytes(state.content_id, data, self._allowance - self.spent) or 0
