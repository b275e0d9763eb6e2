"""Tells whether a path now holds a given version."""

from contextlib import suppress
from stat import S_ISLNK

from msgspec.structs import replace

from sandbox.changes.versions.contents import ContentFinder, open_unchanged
from sandbox.changes.versions.state import FileState, is_file, same_stamp
from sandbox.changes.versions.tree import FileTree
from sandbox.core.git import index


class StateComparer:
    """It looks at each path once, so a whole plan rests on one view of the project."""

    def __init__(self, project: FileTree, contents: ContentFinder, knows_attributes: bool) -> None:
        """Without `knows_attributes`, the versions were noted without theirs, so none are compared."""
        self.project, self.contents, self._knows_attributes = project, contents, knows_attributes
        self._now: dict[str, FileState | None] = {}

    def now(self, path: str) -> FileState | None:
        """PermissionError if its folder is closed to us."""
        if path not in self._now:
            state = self.project.state(path)
            with suppress(PermissionError):
                if state and self._knows_attributes and not S_ISLNK(state.mode):
                    state = replace(state, attributes=self.project.attributes(path))
            self._now[path] = state
        return self._now[path]

    def holds(self, path: str, state: FileState | None, other: FileState | None) -> bool:
        """`other` is what else the path is likely to hold."""
        now = self.now(path)
        if now is None or state is None:
            return now is state
        if now.mode != state.mode or (self._knows_attributes and now.attributes != state.attributes):
            return False
        if not is_file(now):
            return now.target == state.target
        if now.size != state.size:
            return False
        kept = self.contents.open_kept(state)
        if kept is None and now.mtime == state.mtime:
            is_other = (
                other
                and other.content_id != state.content_id
                and now.mode == other.mode
                and same_stamp(now, other)
            )
            if now.inode == state.inode or not is_other:
                return True
        kept = kept or self.contents.open_in_place(state)
        if kept is None:
            return False
        with kept:
            found = open_unchanged(self.project, path, now)
            if found is None:
                return False
            with found:
                return found.equals(kept)

    def is_refreshed(self, path: str, state: FileState | None) -> bool:
        """Git's index at `path` stages what that version did."""
        if not state or not is_file(state) or state.size > index.SIZE_LIMIT:
            return False
        return index.lists_the_same(self.contents.read(state), self.project.read(path, index.SIZE_LIMIT))
