"""The held changes that wait for a yes.

sessions/ID/waiting/changes.json    the list
sessions/ID/waiting/DIGEST          each file's content
projects/KEY/held/ID                an empty file, for as long as that session has any
"""

import contextlib
import os
from typing import Literal, NamedTuple

import msgspec

from sandbox.core import versioned
from sandbox.core.folders import project_key
from sandbox.core.git.config import ValuesByKey
from sandbox.core.linux.barriers import entries_of

VERSION = 1
LINK, PLAIN, EXECUTABLE = 0o120000, 0o100644, 0o100755


class HeldFile(NamedTuple):
    mode: int  # as git knows it
    digest: str  # of its content, or of a link's target


class HeldChange(NamedTuple):
    path: str
    before: HeldFile | None  # on the host
    after: HeldFile | None  # the same as `before` where it only takes back an earlier session's change
    rule: str
    lasts: bool  # it stays in force inside, in later sessions
    keys: ValuesByKey | None = None  # for git's config, in place of `before` and `after`
    checkout: tuple[str, str] | None = None  # its repository, and its name there
    fate: Literal["applied", "discarded"] | None = None

    @property
    def waits(self) -> bool:
        return not self.fate and (bool(self.keys) or self.before != self.after)

    @property
    def action(self) -> Literal["create", "write", "delete"]:
        return "write" if self.keys or (self.before and self.after) else "create" if self.after else "delete"


class WaitingChanges:
    def __init__(self, session: str) -> None:
        """`session` is its folder."""
        self.session, self.folder = session, f"{session}/waiting"

    def load(self) -> list[HeldChange]:
        return versioned.load_if_any(f"{self.folder}/changes.json", VERSION, _build, advice="") or []

    def save(self, changes: list[HeldChange], project: str) -> None:
        """Their content must be there already. Content that none of them needs goes."""
        state, name = os.path.dirname(os.path.dirname(self.session)), os.path.basename(self.session)
        mark = f"{_marks(state, project)}/{name}"
        os.makedirs(self.folder, 0o700, exist_ok=True)
        if is_open := any(not change.fate for change in changes):
            os.makedirs(os.path.dirname(mark), 0o700, exist_ok=True)
            open(mark, "a").close()
        versioned.save(f"{self.folder}/changes.json", VERSION, {"changes": changes})
        needed = {
            "changes.json",
            *(change.after.digest for change in changes if change.after and not change.fate),
        }
        for path in [entry.path for entry in entries_of(self.folder) if entry.name not in needed]:
            os.unlink(path)
        if not is_open:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(mark)

    def content(self, file: HeldFile) -> bytes:
        with open(f"{self.folder}/{file.digest}", "rb") as stored:
            return stored.read()


def of_project(state: str, project: str) -> list[WaitingChanges]:
    """Oldest first."""
    marks = []
    for entry in entries_of(_marks(state, project)):
        with contextlib.suppress(FileNotFoundError):
            marks.append((entry.stat().st_mtime_ns, entry.name))
    return [WaitingChanges(f"{state}/sessions/{name}") for _, name in sorted(marks)]


def lasting_changes(state: str, project: str) -> list[tuple[HeldChange, WaitingChanges]]:
    """Those that later sessions get too. The latest word on each path counts."""
    latest: dict[str, tuple[HeldChange, WaitingChanges]] = {}
    for earlier in of_project(state, project):
        latest |= {each.path: (each, earlier) for each in earlier.load() if each.lasts and not each.fate}
    return [pair for pair in latest.values() if pair[0].waits]


def _marks(state: str, project: str) -> str:
    return f"{state}/projects/{project_key(project)}/held"


def _build(changes: object) -> list[HeldChange]:
    return msgspec.convert(changes, list[HeldChange])
