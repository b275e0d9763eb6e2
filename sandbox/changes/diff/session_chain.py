"""The net change of each path over several sessions of one project.

Each session's ledger is one link of the chain, and so is each `apply`, `undo` and redo, in the order of
their times. Where a path does not begin a link as the last one left it, the user changed it in between.
"""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct

from sandbox.changes.diff import closing
from sandbox.changes.diff.comparing import ContentComparer
from sandbox.changes.timeline.net import follows
from sandbox.changes.versions import transactions
from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.state import (
    ContentId,
    FileState,
    is_file,
    is_merge,
    qualified_id,
    same_essence,
    same_stamp,
)
from sandbox.changes.versions.transactions import Transaction
from sandbox.changes.versions.tree import is_outside
from sandbox.record.sessions import SessionFolder


class ChainLink(NamedTuple):
    time: float
    folder: SessionFolder
    entries: list[LedgerEntry]  # with ids that name their session
    restores: bool


class ChainedChange(Struct, gc=False):
    before: FileState | None
    after: FileState | None
    last: LedgerEntry  # with the process
    session: SessionFolder  # of that entry
    mixed: bool = False  # someone else had a part in it
    edited_before: int = 0  # the latest link that began with an edit of the user's; 0 if there is none
    theirs: set[ContentId] = set()


def links_of(folders: list[SessionFolder]) -> list[ChainLink]:
    """Oldest first."""
    ids, links = {folder.id for folder in folders}, []
    for folder in folders:
        info = folder.info()
        ledger = {entry.path: entry for batch in closing.batches(folder) for entry in batch}
        direct = [entry for entry in ledger.values() if not info.stage or is_outside(entry.path)]
        # Those with a checkpoint are in the ledger. One that reaches back further counts as the user's edit.
        later = [t for t in transactions.every(folder) if t.checkpoint is None and t.since in (None, *ids)]
        times = [each.time or os.stat(f"{each.path}/{transactions.PLAN}").st_mtime for each in later]
        ended = min([info.ended or info.started, *times])
        links.append(ChainLink(ended, folder, _qualified(direct, folder), False))
        for time, each in zip(times, later, strict=True):
            entries = _qualified(_entries_of(each, ledger), folder)
            links.append(ChainLink(time, folder, entries, each.kind != "apply"))
    return sorted(links, key=lambda link: link.time)


def _entries_of(transaction: Transaction, ledger: dict[str, LedgerEntry]) -> Iterator[LedgerEntry]:
    for step in transaction.steps if transaction.finished else ():
        process = ledger[step.path].process if step.path in ledger else None
        yield LedgerEntry(step.path, step.current, step.wanted, process=process)


def _qualified(entries: Iterable[LedgerEntry], folder: SessionFolder) -> list[LedgerEntry]:
    found = list(entries)
    for entry in found:
        entry.before, entry.after, entry.theirs = (
            state.holding(qualified_id(state.content_id, folder.id)) if state and state.content_id else state
            for state in (entry.before, entry.after, entry.theirs)
        )
    return found


def unify_versions(links: list[ChainLink]) -> dict[ContentId, list[ContentId]]:
    """A file that one session left and the next one found gets one id. Returns each id's other names.

    So a move across sessions is a move, and a version that only the later one had to save is found.
    """
    first_name: dict[ContentId, ContentId] = {}
    others: dict[ContentId, list[ContentId]] = {}
    left: dict[str, FileState | None] = {}

    def renamed(state: FileState | None) -> FileState | None:
        return (
            state.holding(first_name[state.content_id]) if state and state.content_id in first_name else state
        )

    for link in links:
        for entry in link.entries:
            last, found = left.get(entry.path), entry.before
            if last and found and is_file(found) and is_file(last) and same_stamp(last, found):
                name = found.content_id
                is_unmet = name not in first_name and name not in others
                if name and is_unmet and last.content_id not in ("", name):
                    first_name[name] = last.content_id
                    others.setdefault(last.content_id, []).append(name)
        for entry in link.entries:
            entry.before, entry.after = renamed(entry.before), renamed(entry.after)
            if entry.owner != "unknown":
                left[entry.path] = entry.after
    return others


def fold(
    links: list[ChainLink], comparer: ContentComparer, first_links: dict[str, int] | None = None
) -> dict[str, ChainedChange]:
    """For the paths in `first_links`, the links before the given one do not count."""

    def alike(one: FileState | None, other: FileState | None) -> bool:
        return same_essence(one, other) or follows(one, other, comparer)

    changes: dict[str, ChainedChange] = {}
    for number, link in enumerate(links):
        for entry in link.entries:
            if entry.owner == "unknown" or (first_links and number < first_links.get(entry.path, 0)):
                continue
            change = changes.get(entry.path)
            if change is None:
                change = changes[entry.path] = ChainedChange(entry.before, entry.before, entry, link.folder)
            elif not alike(change.after, entry.before):
                if not change.mixed and alike(change.before, change.after):
                    change.before = entry.before  # the sessions have left no mark on it so far
                else:
                    change.mixed, change.edited_before = True, number
                    change.theirs.add(_version_of(entry.before))
            change.after = entry.after
            if not link.restores:
                change.mixed |= entry.owner == "both"
                if entry.changed:
                    change.last, change.session = entry, link.folder
                if change.mixed:
                    change.theirs.add(_version_of(entry.after))
            elif alike(change.before, change.after):
                change.mixed = False
            elif not is_merge(entry.after):
                change.mixed = _version_of(entry.after) in change.theirs
    return changes


def _version_of(state: FileState | None) -> ContentId:
    return state.content_id if state else ContentId("none")
