"""The paths that one command and its descendants changed, if they can be undone apart from the rest."""

import re

from sandbox.changes.diff import actors
from sandbox.changes.diff.review import SessionReview
from sandbox.changes.restore.excising import (
    PATHS_SHOWN,
    Excision,
    InseparableError,
    PartialUndo,
    inseparable_paths,
)
from sandbox.changes.timeline import journal
from sandbox.changes.versions.state import is_file
from sandbox.changes.versions.tree import parents
from sandbox.core.errors import SandboxError
from sandbox.record.store import Store
from sandbox.report.wording import NO_PROCESS

# The one gap in which no event is lost. A stored gap has no field for its kind, so these two sentences are
# part of the format. Any other wording counts as a loss.
_LIFTED_WALL = re.compile(
    r"(?s)the host replaced /.*, which lifted its wall( for a moment|; only the guard is left)"
)


class _ChangedPaths:
    def __init__(self) -> None:
        self.touched: dict[str, int | None] = {}  # with the last process to do so
        self.moved: set[str] = set()  # both ends of each rename of a folder

    def add(self, operation: actors.FileOperation) -> None:
        for path in filter(None, (operation.path, operation.target)):
            self.touched[path] = operation.process
            if operation.moves_folder:
                self.moved.add(path)

    def moved_above(self, path: str) -> str | None:
        return next(filter(self.moved.__contains__, parents(path)), None) if self.moved else None

    def covers(self, path: str) -> bool:
        return path in self.touched or self.moved_above(path) is not None


def changes_of(review: SessionReview, seq: int) -> PartialUndo:
    family = _family(review, seq)
    ours, theirs = _ChangedPaths(), _ChangedPaths()
    turns: dict[str, list[bool]] = {}
    for operation in actors.file_operations(review.folder, review.info.project, granted=True):
        # A change that was found afterwards either repeats a process's own event, or is an outsider's.
        if not operation.late:
            (ours if (is_ours := operation.process in family) else theirs).add(operation)
            for path in filter(None, (operation.path, operation.target)):
                if turns.setdefault(path, [is_ours])[-1] != is_ours:
                    turns[path].append(is_ours)
    linked = _linked_names(review, ours)
    obstacles = {
        path: (who, "its folder was moved") for path, who in theirs.touched.items() if ours.moved_above(path)
    }
    obstacles |= {
        path: (theirs.touched[top], "its folder was moved")
        for path in ours.touched
        if (top := theirs.moved_above(path))
    }
    obstacles |= {
        path: (theirs.touched[path], "it has several names") for path in linked & theirs.touched.keys()
    }
    shared = (ours.touched.keys() & theirs.touched.keys()) - obstacles.keys()
    if review.info.stage or journal.is_first_format(review.folder.path):
        obstacles |= {path: (theirs.touched[path], "only its first version was kept") for path in shared}
        shared = set()
    excised = []
    if shared:
        excision = Excision(
            review,
            lambda _, step: review.timeline.seq_of(step.process) in family,
            {path: turns[path] for path in shared},
        )
        for path in shared:
            try:
                excised.append(excision.entry_for(path))
            except InseparableError as error:
                obstacles[path] = theirs.touched[path], str(error)
    if obstacles:
        raise _refusal(review, seq, obstacles)
    return PartialUndo(lambda path: ours.covers(path) or path in linked, excised)


def _linked_names(review: SessionReview, ours: _ChangedPaths) -> set[str]:
    """All names of each hard-linked file that we changed."""
    names: dict[str, list[str]] = {}
    for entry in review.entries:
        for state in filter(is_file, (entry.before, entry.after)):
            if state and state.links > 1:
                names.setdefault(state.content_id, []).append(entry.path)
    return {path for paths in names.values() if any(map(ours.covers, paths)) for path in paths}


def _refusal(review: SessionReview, seq: int, obstacles: dict[str, tuple[int | None, str]]) -> SandboxError:
    reasons = dict.fromkeys(obstacles, "")
    for path in sorted(obstacles)[:PATHS_SHOWN]:  # each command is a read of the store
        process, why = obstacles[path]
        reasons[path] = f"{why} ({review.command(process) or NO_PROCESS})"
    return inseparable_paths(
        f"command {seq} cannot be undone by itself, because others changed the same paths:",
        reasons,
        "undo those paths whole, with --path, or back to a checkpoint, with --to",
    )


def _family(review: SessionReview, seq: int) -> set[int]:
    if review.folder.state() != "ended" or review.info.reason == "failed":
        raise SandboxError(
            f"the record of session {review.folder.id} has no end, so who did what is not sure", 1
        )
    family = set()
    with Store(review.folder) as store:
        for event in store.events():
            if event["action"] == "exec" and (event["seq"] == seq or event.get("parent") in family):
                family.add(event["seq"])
            elif event["action"] == "gap" and not _LIFTED_WALL.fullmatch(event["missed"]):
                raise SandboxError(
                    f"the record has a gap ({event['missed']}), so who did what is not sure", 1
                )
    if not family:
        raise SandboxError(
            f"event {seq} is not the start of a command; `sandbox diff --stat` gives their numbers"
        )
    return family
