"""Notices edits to a running session's profiles, and refuses those that the sandbox could have made."""

import os
import stat

from sandbox.core.errors import SandboxError
from sandbox.core.globs import within
from sandbox.core.linux.links import real_path
from sandbox.core.policy.model import Policy
from sandbox.core.policy.trust import PROJECT_FILE
from sandbox.core.supervisor.interfaces import LaunchPlan

# Which file a path leads to, and when that last changed. No program can set a change time back.
_Stamp = tuple[int, int, int] | None


class PolicyFiles:
    def __init__(self, launch: LaunchPlan) -> None:
        self._launch = launch
        self._stamps = {path: _stamp(path) for path in launch.policy.files}
        self._exposed: dict[str, _Stamp] = {}  # as each was when the sandbox could first write it
        self._was_changing = False
        self.note_exposed()

    def were_edited(self) -> bool:
        """Once for each edit, when two looks agree: a file that an editor is still saving may be empty."""
        stamps = {path: _stamp(path) for path in self._stamps}
        was_changing, self._was_changing = self._was_changing, stamps != self._stamps
        self._stamps = stamps
        return was_changing and not self._was_changing

    def read(self) -> Policy:
        """Raises SandboxError."""
        self._refuse_exposed_edits()
        policy = self._launch.read_policy()
        self._refuse_exposed_edits()
        added = [path for path in policy.files if path not in self._stamps]
        self._stamps |= {path: _stamp(path) for path in added}
        self._exposed |= {path: self._stamps[path] for path in added if self._is_exposed(path)}
        return policy

    def note_exposed(self) -> None:
        """After a grant, which may let the sandbox write more of them."""
        for path, stamp in self._stamps.items():
            if self._is_exposed(path):
                self._exposed.setdefault(path, stamp)

    def _is_exposed(self, path: str) -> bool:
        """Whether the sandbox may be able to write a policy file that no trust record vouches for."""
        plan, folders = self._launch.mounts, self._launch.folders
        return path != f"{plan.project}/{PROJECT_FILE}" and any(
            plan.view.is_plantable(each)
            and not within(each, folders.config)
            and not within(each, folders.state)
            for each in (path, real_path(path))
        )

    def _refuse_exposed_edits(self) -> None:
        for path, stamp in self._exposed.items():
            if _stamp(path) != stamp:
                raise SandboxError(f"{path} changed where the sandbox may write, so using it needs a restart")


def _stamp(path: str) -> _Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_ctime_ns if stat.S_ISREG(status.st_mode) else 0
