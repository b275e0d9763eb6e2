"""The sizes of the sessions that are over, so that each is measured once. Only a cache.

`history.json` has a row for each session. `history/ID` lists the files that it may share with others, as
pairs of inode and size. Those are read only when the sessions' sizes add up to more than the limit.
"""

import json
import os
import time
from array import array
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders, write_atomically
from sandbox.core.linux import locks
from sandbox.record import sessions
from sandbox.record.sessions import SessionFolder
from sandbox.session import usage
from sandbox.session.usage import SharedFiles

INDEX_VERSION = 2


class HistoryEntry(NamedTuple):
    """A session that is over."""

    id: str
    ended: float
    used: float  # the same, or when it was last undone or applied
    size: int
    stage: str | None
    has_only_copies: bool
    stamp: int  # another one means that it must be measured again


class HistoryIndex:
    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._path, self._lists = f"{folders.state}/history.json", f"{folders.state}/history"
        self._stored = self._load()
        self._shared: dict[str, SharedFiles] = {}
        self.entries: dict[str, HistoryEntry] = {}
        self.gone: list[str] = []  # sessions whose blobs may still be in the store

    def survey(
        self, afresh: bool = False, tidy: bool = True, progress: Callable[[int], None] = lambda done: None
    ) -> None:
        """Finds every session that is not running. With `tidy`, it removes their half-written files."""
        found = sessions.folders_of(self._folders)
        for folder in found:
            known = None if afresh else self._stored.get(folder.id)
            with suppress(FileNotFoundError):
                if entry := known if known and known.stamp == _stamp(folder) else self._measure(folder, tidy):
                    self.entries[folder.id] = entry
                    progress(len(self.entries))
        with suppress(FileNotFoundError):
            self.gone = list(set(os.listdir(self._lists)) - {folder.id for folder in found})

    def shared_by(self, session_id: str) -> SharedFiles:
        if session_id not in self._shared:
            numbers = array("Q")
            with suppress(OSError, ValueError), open(f"{self._lists}/{session_id}", "rb") as file:
                numbers.frombytes(file.read())
            self._shared[session_id] = dict(zip(numbers[::2], numbers[1::2], strict=False))
        return self._shared[session_id]

    def note_removal(self, session_id: str) -> None:
        del self.entries[session_id]
        self.gone.append(session_id)

    def forget_gone(self) -> None:
        while self.gone:
            with suppress(FileNotFoundError):
                os.unlink(f"{self._lists}/{self.gone.pop()}")

    def save(self) -> None:
        """A full disk, which is when history must shrink, is no error."""
        if self.entries != self._stored:
            index = {"version": INDEX_VERSION, "sessions": list(self.entries.values())}
            with suppress(OSError):
                write_atomically(self._path, json.dumps(index).encode())

    def _measure(self, folder: SessionFolder, tidy: bool) -> HistoryEntry | None:
        if locks.is_held(folder.lock):
            return None
        # An interrupted session has no end, and its folder is as old as its start.
        ended = max(map(_modified, (folder.path, f"{folder.path}/journal", f"{folder.store}-wal"))) / 1e9
        try:
            info = folder.info()
            ended, stage = info.ended or ended, info.stage
        except SandboxError:
            if ended > time.time() - 3600:
                return None  # it may be starting, between the making of its folder and the taking of its lock
            stage = None
        stamp = 0 if locks.is_held(f"{folder.path}/edits.lock") else _stamp(folder)
        found = usage.measure(folder)
        if found.litter and tidy and usage.remove_litter(folder, found.litter):
            found = usage.measure(folder)
        self._shared[folder.id] = found.shared
        if found.litter or not self._save_list(folder.id, found.shared):
            stamp = 0
        used = max(ended, _modified(f"{folder.path}/edits") / 1e9)
        return HistoryEntry(folder.id, ended, used, found.size, stage, found.has_only_copies, stamp)

    def _save_list(self, session_id: str, shared: SharedFiles) -> bool:
        try:
            if shared or os.path.exists(f"{self._lists}/{session_id}"):
                numbers = array("Q", chain.from_iterable(shared.items()))
                write_atomically(f"{self._folders.made('history')}/{session_id}", numbers.tobytes())
        except OSError:
            return False
        return True

    def _load(self) -> dict[str, HistoryEntry]:
        with suppress(OSError, ValueError, LookupError, TypeError), open(self._path, "rb") as file:
            index = json.load(file)
            if index["version"] == INDEX_VERSION:
                return {row[0]: HistoryEntry(*row) for row in index["sessions"]}
        return {}


def _stamp(folder: SessionFolder) -> int:
    """A late ledger changes the first time, and each restore the second."""
    return os.stat(folder.path).st_mtime_ns + _modified(f"{folder.path}/edits")


def _modified(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except FileNotFoundError:
        return 0
