"""Begins and ends the visits of one session, or of one `apply`."""

import contextlib
import os
from collections.abc import Iterable, Sequence

from sandbox.core.errors import SandboxError
from sandbox.core.git import visits


class Visitor:
    def __init__(self, state: str, name: str, lock: str) -> None:
        """`lock` is held for as long as the visits last."""
        self._state, self._name, self._lock = state, name, lock
        self._notes: dict[str, str] = {}

    def begin(self, checkouts: Iterable[visits.Checkout], protect: Sequence[str]) -> None:
        roots: dict[str, set[str]] = {}
        for work_tree, common_dir, _ in checkouts:
            start = work_tree.rstrip("/") + "/"
            roots.setdefault(common_dir, set()).update(
                p[len(start) :] for p in protect if p.startswith(start)
            )
        for common_dir, names in roots.items():
            if common_dir not in self._notes:
                note = visits.begin(self._state, common_dir, self._name, self._lock, sorted(names))
                self._notes[common_dir] = note

    def end(self) -> None:
        """A note that stays is settled by the next session that needs it."""
        for common_dir, note in self._notes.items():
            with contextlib.suppress(OSError, SandboxError):
                if visits.left_no_trace(note, common_dir):
                    os.unlink(note)
                else:
                    from sandbox.core.git.known import KnownContent

                    KnownContent(self._state, common_dir).catch_up(ended=note)
