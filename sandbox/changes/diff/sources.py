"""Where a ledger's entries come from: the timeline, a stage, or a journal of the first format."""

from collections.abc import Iterable, Iterator
from typing import Protocol

from sandbox.changes.diff import actors
from sandbox.changes.diff.closing_inputs import ClosingInputs
from sandbox.changes.diff.net_changes import NetChanges
from sandbox.changes.timeline import journal
from sandbox.changes.timeline.timeline import Timeline
from sandbox.changes.versions.contents import ContentFinder
from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.state import ContentId, FileState
from sandbox.changes.versions.tree import FileTree
from sandbox.record.sessions import SessionFolder, SessionState


class ChangeSource(Protocol):
    @property
    def spent(self) -> int:
        """Of the budget for saved versions."""

    def entries(self, strays: Iterable[tuple[str, str]]) -> Iterator[LedgerEntry]:
        """`strays` are the record's changes with no known process, each as an action and a path."""

    def before(self, path: str) -> FileState | None: ...

    def failure_of(self, content_id: ContentId) -> str | None:
        """Why it could not be saved."""

    def attribute(self, entries: list[LedgerEntry]) -> None:
        """Gives each its final `process` and `owner`."""


def whole_session(
    folder: SessionFolder,
    state: SessionState,
    project: FileTree,
    upper: FileTree | None,
    saved: ContentFinder,
    inputs: ClosingInputs,
) -> ChangeSource:
    if upper:
        return _StagedChanges(folder, project, upper, inputs)
    if journal.is_first_format(folder.path):
        from sandbox.changes.diff.v1.scan import JournalScan

        return JournalScan(folder, project, state)
    timeline = Timeline(folder, is_over=state != "running")
    return NetChanges(timeline, timeline.steps(), project, saved, until_now=True)


class _StagedChanges:
    spent = 0

    def __init__(
        self, folder: SessionFolder, project: FileTree, upper: FileTree, inputs: ClosingInputs
    ) -> None:
        from sandbox.changes.diff.staged_owners import StagedOwners

        self._folder, self._project, self._upper = folder, project, upper
        self._owners = StagedOwners(folder, project, inputs.staged_earlier)

    def entries(self, strays: Iterable[tuple[str, str]]) -> Iterator[LedgerEntry]:
        from sandbox.changes.stage import overlay

        return overlay.entries(self._upper, self._project)

    def before(self, path: str) -> FileState | None:
        return None

    def failure_of(self, content_id: ContentId) -> str | None:
        return None

    def attribute(self, entries: list[LedgerEntry]) -> None:
        histories, is_whole = actors.follow(self._folder, self._folder.info().project, entries)
        for entry in entries:
            self._owners.judge(entry, histories.get(entry.path), is_whole)
