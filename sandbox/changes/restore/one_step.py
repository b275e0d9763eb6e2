"""`undo --only`: what came after one checkpoint, without what came later. Repositories stay as they are."""

import os
from collections.abc import Sequence

from sandbox.changes.diff.review import SessionReview
from sandbox.changes.restore.excising import Excision, InseparableError, PartialUndo, inseparable_paths
from sandbox.changes.restore.repositories import named_repository
from sandbox.changes.timeline import journal
from sandbox.changes.timeline.journal import Step
from sandbox.changes.versions.state import is_folder, same_essence
from sandbox.changes.versions.tree import parents
from sandbox.core.errors import SandboxError
from sandbox.core.policy.model import PAUSING_FILE_CALLS


def changes_after(review: SessionReview, number: int, paths: Sequence[str]) -> PartialUndo:
    """Up to the next checkpoint or, after a prompt, up to the next prompt."""
    _require_steps(review)
    every = review.timeline.checkpoints
    ends = (c.number for c in every[number + 1 :] if c.kind == "prompt" or every[number].kind != "prompt")
    stretch, is_chosen = range(number, next(ends, len(every))), review.selection(paths)

    def is_ours(checkpoint: int, step: Step) -> bool:
        return checkpoint in stretch and step.author in ("session", "shared")

    ours, theirs, needed_folders = set[str](), set[str](), set[str]()
    for checkpoint, steps in review.timeline.numbered():
        for step in steps:
            path = os.fsdecode(step.path)
            if not same_essence(step.before, step.after) and not named_repository(path):
                (ours if is_ours(checkpoint, step) else theirs).add(path)
    listed = {entry.path: entry for entry in review.entries}
    rename_ends = (e.origin or e.moved_to for e in review.entries if e.path in ours and is_chosen(e.path))
    chosen = set(filter(is_chosen, ours)) | ours.intersection(rename_ends)
    # Build output that was made anew since is no part of the mistake.
    chosen -= {path for path in chosen & theirs if path in listed and listed[path].ignored}
    for entry in review.entries:
        if entry.after and entry.path not in chosen:
            needed_folders.update(parents(entry.path))
    chosen -= {p for p in chosen & needed_folders if p in listed and not is_folder(listed[p].before)}

    excision = Excision(review, is_ours, dict.fromkeys(shared := chosen & theirs))
    excised, obstacles = [], {}
    for path in sorted(shared):
        try:
            excised.append(excision.entry_for(path))
        except InseparableError as error:
            obstacles[path] = str(error)
    if obstacles:
        raise inseparable_paths(
            f"what came after checkpoint {number} cannot be undone by itself:",
            obstacles,
            f"choose files with --path, or take back all that came later too: undo --to {number}",
        )
    return PartialUndo(chosen.__contains__, excised)


def _require_steps(review: SessionReview) -> None:
    session = f"session {review.folder.id}"
    if review.info.stage:
        raise SandboxError(f"{session} is staged, and a stage keeps only its latest state")
    if journal.is_first_format(review.folder.path) or review.info.observe not in PAUSING_FILE_CALLS:
        raise SandboxError(f"{session} has no checkpoints; `sandbox undo` takes back all of it")
