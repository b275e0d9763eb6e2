"""Keeps old sessions within the limits of age and size."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders, write_atomically
from sandbox.core.linux import locks
from sandbox.core.linux.beneath import remove_tree
from sandbox.core.policy.model import HistorySettings
from sandbox.record import sessions
from sandbox.record.sessions import Info, SessionFolder

INDEX_VERSION = 1


class HistoryEntry(NamedTuple):
    """A session that is over."""

    id: str
    ended: float
    size: int
    stage: str | None


def collect(folders: Folders, history: HistorySettings) -> None:
    """For the end of a session, which it never fails or holds up. It measures each session only once."""
    with contextlib.suppress(OSError, SandboxError), locked(folders, wait=False):
        known = _load_index(folders)
        entries = survey(folders, known)
        if entries != known:
            save_index(folders, entries)
        # The latest may be the one whose summary has just been printed.
        latest = max(entries.values(), key=lambda entry: entry.ended, default=None)
        for entry, _ in surplus(folders, entries, history):
            if entry is not latest:
                remove(folders, entry)


def configured_limits(folders: Folders) -> HistorySettings:
    """The user's own: history is shared by all projects, so the one that we stand in has no say."""
    from sandbox.core.policy.layers import load_policy
    from sandbox.core.policy.options import Options

    return load_policy(Options(), (), folders.config, "/", folders).history


def describe(folders: Folders, folder: SessionFolder, info: Info) -> dict[str, Any]:
    """One row of `ls`. The size takes in the session's stage, which others may share."""
    from sandbox.changes.restore.undone import undone
    from sandbox.changes.stage import stages

    size, unapplied = folder.size(), False
    if info.stage:
        size += sessions.disk_usage(stages.location(folders, info.stage))
        unapplied = stages.is_pending(folders, info)
    return info._asdict() | {
        "state": folder.state(),
        "size": size,
        "unapplied": unapplied,
        "undone": undone(folder),
    }


@contextlib.contextmanager
def locked(folders: Folders, wait: bool = True) -> Iterator[None]:
    with open(locks.hold(f"{folders.made()}/history.lock", wait)):
        yield


def survey(
    folders: Folders, known: dict[str, HistoryEntry], progress: Callable[[int], None] = lambda done: None
) -> dict[str, HistoryEntry]:
    """Every session that is not running. Those in `known` are not looked at again."""
    entries = {}
    for folder in sessions.folders_of(folders):
        if folder.id in known:
            entries[folder.id] = known[folder.id]
        elif entry := _measure(folder):
            entries[folder.id] = entry
            progress(len(entries))
    return entries


def surplus(
    folders: Folders, entries: dict[str, HistoryEntry], history: HistorySettings
) -> Iterator[tuple[HistoryEntry, str]]:
    """The sessions to remove, oldest first, each with the limit that it breaks."""
    total = sum(entry.size for entry in entries.values())
    oldest_kept = time.time() - history.max_age
    for entry in sorted(entries.values(), key=lambda entry: entry.ended):
        if entry.ended >= oldest_kept and total <= history.max_size:
            return
        if not _holds_pending_stage(folders, entry):
            yield entry, "age" if entry.ended < oldest_kept else "size"
            total -= entry.size


def remove(folders: Folders, entry: HistoryEntry) -> None:
    folder = sessions.folder_of(folders, entry.id)
    # It leaves the list in one step, so a removal that is cut short shows no half of a session.
    os.rename(folder.path, f"{folders.made('removed')}/{entry.id}")
    if entry.stage and all(info.stage != entry.stage for _, info in sessions.every(folders)):
        from sandbox.changes.stage import stages

        stages.remove(folders, entry.stage)
    remove_tree(f"{folders.state}/removed")


def _measure(folder: SessionFolder) -> HistoryEntry | None:
    if locks.is_held(folder.lock):
        return None
    touched = os.stat(folder.path).st_mtime
    try:
        info = folder.info()
    except SandboxError:
        # It may be starting, between the making of its folder and the taking of its lock.
        return HistoryEntry(folder.id, touched, folder.size(), None) if touched < time.time() - 3600 else None
    return HistoryEntry(folder.id, info.ended or touched, folder.size(), info.stage)


def _holds_pending_stage(folders: Folders, entry: HistoryEntry) -> bool:
    if entry.stage is None:
        return False
    from sandbox.changes.stage import stages

    return stages.is_pending(folders, sessions.folder_of(folders, entry.id).info())


def save_index(folders: Folders, entries: dict[str, HistoryEntry]) -> None:
    index = {"version": INDEX_VERSION, "sessions": list(entries.values())}
    write_atomically(_index_path(folders), json.dumps(index).encode())


def _index_path(folders: Folders) -> str:
    return f"{folders.state}/history.json"


def _load_index(folders: Folders) -> dict[str, HistoryEntry]:
    """Only a cache: one that cannot be read is made again."""
    try:
        with open(_index_path(folders), "rb") as file:
            index = json.load(file)
        return (
            {row[0]: HistoryEntry(*row) for row in index["sessions"]}
            if index["version"] == INDEX_VERSION
            else {}
        )
    except (OSError, ValueError, LookupError, TypeError):
        return {}
