"""The session's own turns at files of git's that others wrote in between.

Sessions in linked worktrees share the stash, `packed-refs` and the reftables. The net change of such a file
mixes their work, but each single step of the timeline is one session's:

    stash log    ours: [] -> [a]    (theirs: [a] -> [a b])    ours: [a b] -> [a b c]    so a and c are ours
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from sandbox.changes.diff.since import SinceReview
from sandbox.changes.restore.draft import RestoreDraft
from sandbox.changes.restore.plan import RestoreRequest
from sandbox.changes.stage.baseline import Baseline
from sandbox.changes.timeline.journal import Step
from sandbox.changes.versions.state import FileState, same_essence
from sandbox.changes.versions.tree import join
from sandbox.core.git import ref_values
from sandbox.core.git.errors import GitFormatError


class OwnTurn(NamedTuple):
    before: FileState | None
    after: FileState | None


class OwnTurns:
    """For an undo of one session. For any other restore, it finds no turns."""

    def __init__(self, draft: RestoreDraft, common: str) -> None:
        self._review, self._prefix = draft.review, os.fsencode(join(common, ""))
        self._requests = dict(draft.requests)
        self._is_known = draft.is_undo and not isinstance(draft.review, SinceReview)

    def at(self, request: RestoreRequest) -> list[OwnTurn] | None:
        """None where the net change is the session's alone."""
        return self.of(request.path) if request.doubt else None

    def of(self, path: str) -> list[OwnTurn] | None:
        """Oldest first. None if there is none, or one is in doubt too."""
        touches = self._steps.get(path, [])
        steps = [step for step in touches if not same_essence(step.before, step.after)]
        if any(step.author != "session" for step in steps):
            return None
        # One that began and ended with no file may have made a ref and packed it.
        steps = steps or [step for step in touches if not step.before and step.author == "session"][:1]
        turns, request = [OwnTurn(step.before, step.after) for step in steps], self._requests.get(path)
        is_for_all = turns and (request is None or same_essence(request.wanted, turns[0].before))
        return turns if is_for_all else None

    def versions(self, path: str) -> Iterator[FileState]:
        return (state for step in self._steps.get(path, ()) for state in (step.before, step.after) if state)

    def first_values(self, folder: str) -> dict[str, str] | None:
        """The refs of a git folder as the session found them, if they were noted."""
        if self._is_known and not self._review.span.first:
            found, start = Baseline(self._review.folder).ref_files, join(folder, "")
            with suppress(GitFormatError):
                files = {
                    path.removeprefix(start): data for path, data in found.items() if path.startswith(start)
                }
                return ref_values.values_in(files) if files else None
        return None

    @cached_property
    def _steps(self) -> dict[str, list[Step]]:
        found: dict[str, list[Step]] = {}
        for step in self._review.timeline.steps(self._review.span) if self._is_known else ():
            if step.path.startswith(self._prefix) and not step.path.startswith(self._prefix + b"objects/"):
                found.setdefault(os.fsdecode(step.path), []).append(step)
        return found
