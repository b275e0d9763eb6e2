"""Compares versions of a file by their bytes, wherever those lie."""

from contextlib import ExitStack

from sandbox.changes.diff import lines
from sandbox.changes.versions.contents import ContentFinder
from sandbox.changes.versions.state import FileState, is_file, same_stamp


class ContentComparer:
    def __init__(self, contents: ContentFinder) -> None:
        self._contents = contents

    def are_equal(self, one: FileState, other: FileState) -> bool:
        """By inode, size and time, where either is no longer to be had."""
        if one.content_id == other.content_id or one.size != other.size:
            return one.size == other.size
        if self._contents.store.same(one.content_id, other.content_id):
            return True
        with ExitStack() as exits:
            found = [
                exits.enter_context(each) for state in (one, other) if (each := self._contents.open(state))
            ]
            return found[0].equals(found[1]) if len(found) == 2 else same_stamp(one, other)

    def keeps_edit(self, base: FileState | None, edited: FileState, later: FileState | None) -> bool:
        """Each line that `edited` has and `base` lacks is still in `later`."""
        if not later or not is_file(later):
            return False
        if self.are_equal(edited, later):
            return True
        old, theirs, new = (self._lines(state) for state in (base, edited, later))
        return theirs is not None and new is not None and theirs - (old or set()) <= new

    def share_lines(self, one: FileState, other: FileState | None) -> bool:
        """True of files that are no text, since nothing shows otherwise."""
        if not is_file(other):
            return False
        first, second = self._lines(one), self._lines(other)
        return first is None or second is None or any(line.strip() for line in first & second)

    def _lines(self, state: FileState | None) -> set[bytes] | None:
        data = self._contents.read(state) if state and state.size <= lines.LARGEST_TEXT else None
        return set(data.splitlines()) if data is not None and lines.is_text(data) else None
