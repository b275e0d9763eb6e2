"""Finds a version that was never saved because it was only moved, by asking the timeline where it went."""

import os
from itertools import chain

from sandbox.changes.timeline.timeline import CheckpointSpan, Timeline
from sandbox.changes.versions.contents import ContentFinder
from sandbox.changes.versions.file_slice import Content, FileSlice
from sandbox.changes.versions.state import FileState, is_file
from sandbox.changes.versions.tree import FileTree


class TimelineFinder(ContentFinder):
    def __init__(self, timeline: Timeline, first: int, project: FileTree, upper: FileTree | None) -> None:
        """It is asked only for versions from the checkpoint `first` on."""
        super().__init__(timeline.folder, project, upper, use_pack=timeline.is_over)
        self._timeline, self._first, self._has_asked = timeline, first, False
        self._displaced: dict[tuple[int, int, int], FileState] = {}  # by inode, size and time

    def open(self, state: FileState) -> Content | None:
        """The observer names a restored file anew, and the next restore may keep it under its older name."""
        if found := super().open(state):
            return found
        displaced = self._displaced.get((state.inode, state.size, state.mtime))
        if displaced is None or state.content_id in self._timeline.failures:
            return None
        return super().open(displaced)

    def open_in_place(self, wanted: FileState) -> FileSlice | None:
        if (found := super().open_in_place(wanted)) or self._has_asked:
            return found
        self._has_asked, last = True, {}
        for step in chain(self._timeline.steps(CheckpointSpan(self._first)), self._timeline.later_restores()):
            last[step.path] = step.after
            if step.author == "restore" and (gone := step.before) and is_file(gone):
                self._displaced[gone.inode, gone.size, gone.mtime] = gone
        for path, state in last.items():
            self.learn_place(self._project, os.fsdecode(path), state)
        return super().open_in_place(wanted)
