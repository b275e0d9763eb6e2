"""Finds a version that was never saved because it was only moved, by asking the timeline where it went."""

import os
from itertools import chain

from sandbox.changes.timeline.timeline import CheckpointSpan, Timeline
from sandbox.changes.versions.contents import ContentFinder
from sandbox.changes.versions.file_slice import FileSlice
from sandbox.changes.versions.state import FileState
from sandbox.changes.versions.tree import FileTree


class TimelineFinder(ContentFinder):
    def __init__(self, timeline: Timeline, first: int, project: FileTree, upper: FileTree | None) -> None:
        """It is asked only for versions from the checkpoint `first` on."""
        super().__init__(timeline.folder, project, upper, use_pack=timeline.is_over)
        self._timeline, self._first, self._has_asked = timeline, first, False

    def open_in_place(self, wanted: FileState) -> FileSlice | None:
        if (found := super().open_in_place(wanted)) or self._has_asked:
            return found
        self._has_asked = True
        steps = chain(self._timeline.steps(CheckpointSpan(self._first)), self._timeline.later_restores())
        for path, state in {step.path: step.after for step in steps}.items():
            self.learn_place(self._project, os.fsdecode(path), state)
        return super().open_in_place(wanted)
