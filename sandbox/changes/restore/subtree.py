"""The paths that one command and its descendants changed, if they can be undone apart from the rest."""

import re
from collections.abc import Callable

from sandbox.changes.diff import actors
from sandbox.changes.diff.review import SessionReview
from sandbox.changes.versions.state import is_file
from sandbox.changes.versions.tree import parents
from sandbox.core.errors import SandboxError
from sandbox.record.store import Store
from sandbox.report.wording import NO_PROCESS

_SHOWN = 5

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


def selection(review: SessionReview, seq: int) -> Callable[[str], bool]:
    """Only the version from before the session is saved, so a path that both sides touched is refused."""
    family = _family(review, seq)
    ours, theirs = _ChangedPaths(), _ChangedPaths()
    for operation in actors.file_operations(review.folder, review.info.project):
        # A late finding repeats what the process's own event says, or is left alone as a stranger's.
        if not operation.late:
            (ours if operation.process in family else theirs).add(operation)
    shared = {path: theirs.touched[path] for path in ours.touched.keys() & theirs.touched.keys()}
    shared |= {path: who for path, who in theirs.touched.items() if ours.moved_above(path)}
    shared |= {path: theirs.touched[top] for path in ours.touched if (top := theirs.moved_above(path))}
    names: dict[str, list[str]] = {}
    for entry in review.entries:
        for state in filter(is_file, (entry.before, entry.after)):
            if state and state.links > 1:
                names.setdefault(state.content_id, []).append(entry.path)
    linked: set[str] = set()
    for paths in (paths for paths in names.values() if any(map(ours.covers, paths))):
        shared |= {path: theirs.touched[path] for path in paths if path in theirs.touched}
        linked.update(paths)
    if shared:
        lines = [
            f"  {path}: {review.command(shared[path]) or NO_PROCESS}" for path in sorted(shared)[:_SHOWN]
        ]
        more = [f"  and {len(shared) - _SHOWN:,} more"] if len(shared) > _SHOWN else []
        heading = f"command {seq} cannot be undone by itself, because others changed the same paths:"
        raise SandboxError("\n".join([heading, *lines, *more, "undo those paths whole, with --path"]), 1)
    return lambda path: ours.covers(path) or path in linked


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
