"""How much of a session each collector has taken: `sessions/ID/export/KEY.json`.

A cursor is also the consent: unless someone names the session, it goes only to a collector that has one.
It moves only after the collector has answered, so an event can arrive twice but cannot be passed over.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from sandbox.core import versioned
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.linux import locks
from sandbox.record import sessions
from sandbox.record.sessions import SessionFolder

CURSOR_VERSION = 1


class ExportCursor(NamedTuple):
    endpoint: str
    seq: int = 0  # of the last event that the collector has answered for
    head: str | None = None  # of the hash chain, after that event
    finished: bool = False  # the session is over, and that was its last event
    refused: int = 0  # how many up to there were refused for good, or could not be read
    reason: str | None = None  # for the last of those
    failed_at: int | None = None  # the `seq` after which a batch last caused a server error
    resource: dict[str, Any] | None = None  # kept, so that a later run's labels do not pass for this one's

    @property
    def is_complete(self) -> bool:
        return self.finished and not self.refused


class CursorFile(NamedTuple):
    session: SessionFolder
    key: str  # of the endpoint

    @property
    def path(self) -> str:
        return f"{_folder(self.session)}/{self.key}.json"

    def load(self) -> ExportCursor | None:
        advice = f"`sandbox export {self.session.id} --again` sends the session from its start"
        return versioned.load_if_any(self.path, CURSOR_VERSION, ExportCursor, advice)

    def load_if_sound(self) -> ExportCursor | None:
        try:
            return self.load()
        except SandboxError:
            return None

    def save(self, cursor: ExportCursor) -> None:
        self._make_folder()
        versioned.save(self.path, CURSOR_VERSION, cursor._asdict())

    def is_complete(self) -> bool:
        """One that cannot be read is not."""
        try:
            return (cursor := self.load()) is None or cursor.is_complete
        except SandboxError:
            return False

    @contextmanager
    def locked(self, wait: bool) -> Iterator[None]:
        """Without `wait`, raises BlockingIOError while another exporter has this session."""
        self._make_folder()
        with open(locks.hold(f"{_folder(self.session)}/{self.key}.lock", wait)):
            yield

    def _make_folder(self) -> None:
        with suppress(FileExistsError):  # not makedirs, which would bring back a removed session's folder
            os.mkdir(_folder(self.session), 0o700)


def incomplete_cursors(session: SessionFolder) -> list[CursorFile]:
    """Of the collectors that lack some of its events."""
    try:
        names = sorted(os.listdir(_folder(session)))
    except (FileNotFoundError, NotADirectoryError):
        return []
    files = (CursorFile(session, name.removesuffix(".json")) for name in names if name.endswith(".json"))
    return [file for file in files if not file.is_complete()]


def owing_sessions(folders: Folders) -> list[SessionFolder]:
    """Oldest first."""
    return sorted(filter(incomplete_cursors, sessions.folders_of(folders)), key=_started)


def unsent_events(file: CursorFile) -> int:
    """Those after the cursor, as far as that can be told."""
    from sandbox.record.store import Store  # a launch with the plugin loads this module

    try:
        if (last := file.session.info().events) is None:
            with Store(file.session) as store:
                last = next(store.query("SELECT max(seq) FROM events"))[0] or 0
    except SandboxError:
        return 0
    return max(last - (cursor.seq if (cursor := file.load_if_sound()) else 0), 0)


def _started(session: SessionFolder) -> float:
    try:
        return session.info().started
    except SandboxError:
        return 0


def _folder(session: SessionFolder) -> str:
    return f"{session.path}/export"
