"""Finds the version of a file that a stage's change began from.

It is the project's, as of the run that first touched the file. Once that change has been applied, the
applied version is the base for what later runs in the stage add to it.
"""

from contextlib import ExitStack, suppress
from functools import cached_property
from typing import NamedTuple

from sandbox.changes.diff.lines import LARGEST_TEXT
from sandbox.changes.diff.review import SessionReview
from sandbox.changes.stage import stages
from sandbox.changes.stage.baseline import Baseline
from sandbox.changes.versions import ledger, transactions
from sandbox.changes.versions.contents import ContentFinder
from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.state import FileState, is_file, is_merged_text
from sandbox.core.git import index
from sandbox.core.git.object_store import ObjectStore
from sandbox.core.git.repository import find_repository
from sandbox.record.sessions import SessionFolder


class MergeSide(NamedTuple):
    mode: int
    data: bytes


def side_of(state: FileState | None, contents: ContentFinder) -> MergeSide | None:
    """None for what is no regular file, too large, or not to be had."""
    data = contents.read(state) if state and is_file(state) and state.size <= LARGEST_TEXT else None
    return MergeSide(state.mode, data) if state and data is not None else None


def has_landed(staged: LedgerEntry, written: LedgerEntry | None) -> bool:
    """`written` is the net effect of the session's applies and undos on that path."""
    if written is None:
        return False
    one, other = staged.after, written.after
    if one is None or other is None:
        return one is other
    is_same = (one.mode, one.content_id, one.target) == (other.mode, other.content_id, other.target)
    return is_same or is_merged_text(other)


class _StagedRun:
    def __init__(self, folder: SessionFolder, entries: list[LedgerEntry], contents: ContentFinder) -> None:
        self._folder, self.contents = folder, contents
        self.entries = {entry.path: entry for entry in entries}
        self.written = {entry.path: entry for entry in transactions.standing(folder)}

    @cached_property
    def baseline(self) -> Baseline:
        return Baseline(self._folder)


class StageBases(ExitStack):
    """It reads nothing until it is asked."""

    def __init__(self, review: SessionReview, stage: stages.Stage) -> None:
        super().__init__()
        self._review, self._stage = review, stage

    def of(self, path: str, as_at_its_end: bool = False) -> MergeSide | None:
        """`as_at_its_end` leaves out what was applied from the reviewed run itself."""
        touching = [(run, run.entries[path]) for run in self._runs if path in run.entries]
        for run, entry in reversed(touching[:-1] if as_at_its_end else touching):
            if has_landed(entry, run.written.get(path)):
                return side_of(entry.after, run.contents)
        run, entry = touching[0]
        if entry.owner == "session" and (not entry.before or (side := side_of(entry.before, run.contents))):
            return side if entry.before else None
        noted = run.baseline.file(path)
        data = run.baseline.read(noted, self._objects) if noted and noted.size <= LARGEST_TEXT else None
        return MergeSide(noted.mode, data) if noted and data is not None else None

    def first_index(self) -> bytes | None:
        with suppress(FileNotFoundError), open(self._stage.first_index, "rb") as file:
            return file.read(index.SIZE_LIMIT)
        return None

    @cached_property
    def _runs(self) -> list[_StagedRun]:
        review, found = self._review, []
        for folder in (review.folder.sibling(name) for name in self._stage.history().sessions):
            if folder.id == review.folder.id:
                found.append(_StagedRun(folder, review.entries, review.contents))
                break
            with suppress(FileNotFoundError):  # it failed to start, or has been removed
                entries = ledger.read(folder)
                contents = self.enter_context(ContentFinder(folder, review.project, None))
                found.append(_StagedRun(folder, entries, contents))
        return found

    @cached_property
    def _objects(self) -> ObjectStore | None:
        repository = find_repository(self._review.info.project)
        return self.enter_context(ObjectStore(repository.common_dir)) if repository else None
