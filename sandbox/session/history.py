"""Keeps old sessions within the limits of age and size.

The size limit never takes a recent session that has the only copy of something. History then goes over it,
and says so. Neither limit takes a session of which a collector still lacks events, and that is said too.
"""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.linux import locks
from sandbox.core.linux.beneath import remove_tree
from sandbox.core.policy.model import HistorySettings
from sandbox.core.text import plural, printable, size
from sandbox.record import sessions
from sandbox.record.sessions import Info, SessionFolder
from sandbox.search import index_path
from sandbox.session import usage
from sandbox.session.history_index import HistoryEntry, HistoryIndex


class SurplusSession(NamedTuple):
    entry: HistoryEntry
    limit: Literal["age", "size"]
    freed: int  # which leaves out what the remaining sessions share with it
    is_unsent: bool


class Surplus(NamedTuple):
    sessions: list[SurplusSession]  # to remove, oldest first
    unsent: list[HistoryEntry]  # these would go too, if a collector did not lack some of their events


class HistorySize:
    """Of some sessions together, with each shared file counted once."""

    def __init__(self, index: HistoryIndex, entries: Iterable[HistoryEntry]) -> None:
        self._index, self._holders = index, Counter[int]()
        self.total, sizes = 0, dict[int, int]()
        for entry in entries:
            shared = index.shared_by(entry.id)
            self.total += entry.size - sum(shared.values())
            self._holders.update(shared.keys())
            sizes |= shared
        self.total += sum(sizes.values())

    def freed_by(self, entry: HistoryEntry) -> int:
        shared = self._index.shared_by(entry.id)
        return entry.size - sum(count for inode, count in shared.items() if self._holders[inode] > 1)

    def take_out(self, entry: HistoryEntry) -> int:
        """Returns the bytes that this frees."""
        freed = self.freed_by(entry)
        self._holders.subtract(self._index.shared_by(entry.id).keys())
        self.total -= freed
        return freed


def collect(folders: Folders, limits: HistorySettings) -> list[str]:
    """For the end of a session, which it never fails or holds up. Returns what the user must be told."""
    with contextlib.suppress(OSError, SandboxError), locked(folders, wait=False):
        index = HistoryIndex(folders)
        index.survey()
        # The latest may be the one whose summary has just been printed.
        latest = max(index.entries.values(), key=lambda entry: entry.ended, default=None)
        chosen, unsent = surplus(folders, index, limits, latest)
        removed = remove(folders, index, chosen)
        _remove_blobs(folders, {inode for gone in index.gone for inode in index.shared_by(gone)})
        index.forget_gone()
        index.save()
        notes = describe_excess(index, index.entries.values(), limits, unsent)
        if lost := [each for each in removed if each.limit == "size" and each.entry.has_only_copies]:
            what = (
                f"{plural(len(lost), 'old session')} with saved files ({_named(each.entry for each in lost)})"
            )
            notes.insert(0, f"removed {what}, to keep history within {size(limits.max_size)}")
        return notes
    return []


def configured_limits(folders: Folders) -> HistorySettings:
    """The user's own: history is shared by all projects, so the one that we stand in has no say."""
    from sandbox.core.policy.layers import load_policy
    from sandbox.core.policy.options import Options

    return load_policy(Options(), (), folders.config, "/", folders).history


def describe(folders: Folders, folder: SessionFolder, info: Info) -> dict[str, Any]:
    """One row of `ls`. The size takes in its stage and saved content, which others may share."""
    from sandbox.changes.restore.undone import undone
    from sandbox.changes.stage import stages
    from sandbox.export.cursor import incomplete_cursors

    taken, unapplied = usage.measure(folder).size, False
    if info.stage:
        taken += sessions.disk_usage(stages.location(folders, info.stage))
        unapplied = stages.is_pending(folders, info)
    return info._asdict() | {
        "state": folder.state(),
        "size": taken,
        "unapplied": unapplied,
        "undone": undone(folder),
        "unsent": bool(incomplete_cursors(folder)),
    }


@contextlib.contextmanager
def locked(folders: Folders, wait: bool = True) -> Iterator[None]:
    with open(locks.hold(f"{folders.made()}/history.lock", wait)):
        yield


def surplus(
    folders: Folders,
    index: HistoryIndex,
    limits: HistorySettings,
    spared: HistoryEntry | None = None,
    drop_unsent: bool = False,
) -> Surplus:
    entries, oldest_kept = sorted(index.entries.values(), key=lambda e: e.used), time.time() - limits.max_age
    if all(e.used >= oldest_kept for e in entries) and sum(e.size for e in entries) <= limits.max_size:
        return Surplus([], [])
    from sandbox.export.cursor import incomplete_cursors

    staying = {
        entry
        for entry in entries
        if entry is spared or _is_in_use(folders, entry) or _has_recent_only_copies(entry, limits)
    }
    remaining, allowed = HistorySize(index, entries), limits.max_size
    # If those alone are over the limit, removing all the others would not help.
    if (fixed := HistorySize(index, staying).total) > allowed:
        allowed += fixed
    found, unsent_size = Surplus([], []), 0
    for entry in entries:
        # An unsent session that stays does not push out a newer one in its place.
        if entry in staying or (entry.used >= oldest_kept and remaining.total - unsent_size <= allowed):
            continue
        is_unsent = bool(incomplete_cursors(sessions.folder_of(folders, entry.id)))
        if is_unsent and not drop_unsent:
            found.unsent.append(entry)
            unsent_size += remaining.freed_by(entry)
        else:
            limit: Literal["age", "size"] = "age" if entry.used < oldest_kept else "size"
            found.sessions.append(SurplusSession(entry, limit, remaining.take_out(entry), is_unsent))
    return found


def describe_excess(
    index: HistoryIndex, kept: Iterable[HistoryEntry], limits: HistorySettings, unsent: list[HistoryEntry]
) -> list[str]:
    notes = [excess] if (excess := _describe_size(index, set(kept).difference(unsent), limits)) else []
    if unsent:
        notes.append(
            f"history keeps {plural(len(unsent), 'session')} beyond its limits ({_named(unsent)}), since "
            "the collector lacks events; `sandbox export` sends them, `sandbox gc --drop-unsent` drops them"
        )
    return notes


def _describe_size(index: HistoryIndex, kept: Iterable[HistoryEntry], limits: HistorySettings) -> str | None:
    kept = sorted(kept, key=lambda entry: entry.size, reverse=True)
    if sum(entry.size for entry in kept) <= limits.max_size:
        return None
    if (total := HistorySize(index, kept).total) <= limits.max_size:
        return None
    excess = f"history takes {size(total)}, over its limit of {size(limits.max_size)} (history.max_size)"
    if not (holders := [entry for entry in kept if _has_recent_only_copies(entry, limits)]):
        return f"{excess}; see `sandbox ls --all`"
    return (
        f"{excess}, to keep the only copies of files that recent sessions deleted or overwrote "
        f"({_named(holders)}); `sandbox gc --max-size {limits.max_size}B` gives them up"
    )


def remove(
    folders: Folders,
    index: HistoryIndex,
    chosen: list[SurplusSession],
    progress: Callable[[int], None] = lambda done: None,
) -> list[SurplusSession]:
    """Returns those that it has removed: not one that is being restored just now."""
    removed = []
    for done, session in enumerate(chosen):
        progress(done)
        with contextlib.suppress(BlockingIOError):
            _remove_session(folders, session.entry)
            index.note_removal(session.entry.id)
            removed.append(session)
    return removed


def sweep(folders: Folders, index: HistoryIndex) -> None:
    """Removes every blob that no session holds, and what is left of a removal that was cut short."""
    remove_tree(f"{folders.state}/removed")
    _remove_blobs(folders, None)
    index.forget_gone()


def _remove_session(folders: Folders, entry: HistoryEntry) -> None:
    path = sessions.folder_of(folders, entry.id).path
    with contextlib.ExitStack() as held:
        if os.path.exists(lock := f"{path}/edits.lock"):
            held.callback(os.close, locks.hold(lock, wait=False))
        # It leaves the list in one step, so a removal that is cut short shows no half of a session.
        try:
            os.rename(path, f"{folders.made('removed')}/{entry.id}")
        except OSError:  # a full disk has no room for the folder
            remove_tree(f"{path}/session.json")
            remove_tree(path)
    remove_tree(index_path(folders.state, entry.id))
    if entry.stage and all(info.stage != entry.stage for _, info in sessions.every(folders)):
        from sandbox.changes.stage import stages

        stages.remove(folders, entry.stage)
    remove_tree(f"{folders.state}/removed")


def _remove_blobs(folders: Folders, inodes: set[int] | None) -> None:
    """A session that links one meanwhile keeps its own name for it, and one that is too late makes a copy."""
    if inodes is not None and not inodes:
        return
    with contextlib.suppress(FileNotFoundError), os.scandir(f"{folders.state}/store") as blobs:
        for blob in blobs:
            if inodes is None or blob.inode() in inodes:
                with contextlib.suppress(FileNotFoundError):
                    if blob.stat(follow_symlinks=False).st_nlink == 1:
                        os.unlink(blob.path)


def _has_recent_only_copies(entry: HistoryEntry, limits: HistorySettings) -> bool:
    return entry.has_only_copies and entry.used > time.time() - min(limits.min_age, limits.max_age)


def _is_in_use(folders: Folders, entry: HistoryEntry) -> bool:
    """It has a restore that is not settled, held changes that later sessions use, or an unapplied stage."""
    from sandbox.core.guards.holding.waiting import WaitingChanges

    if os.path.lexists((folder := sessions.folder_of(folders, entry.id)).restoring):
        return True
    with contextlib.suppress(SandboxError):
        if any(change.lasts and not change.fate for change in WaitingChanges(folder.path).load()):
            return True
    if entry.stage is None:
        return False
    from sandbox.changes.stage import stages

    return stages.is_pending(folders, sessions.folder_of(folders, entry.id).info())


def _named(entries: Iterable[HistoryEntry]) -> str:
    ids = [printable(entry.id) for entry in entries]
    return ", ".join(ids[:3]) + (f" and {len(ids) - 3:,} more" if ids[3:] else "")
