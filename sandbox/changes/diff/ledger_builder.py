"""Turns the paths that may have changed into the ledger's entries, a bounded batch at a time."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing
from stat import S_ISLNK

from sandbox.changes.diff import actors, lines, renames
from sandbox.changes.diff.closing_inputs import ClosingInputs
from sandbox.changes.diff.journal_scan import UNREADABLE, JournalScan
from sandbox.changes.diff.ownership import DirectOwners
from sandbox.changes.diff.staged_owners import StagedOwners
from sandbox.changes.stage import overlay, stages
from sandbox.changes.versions.contents import ContentFinder, open_unchanged
from sandbox.changes.versions.file_slice import FileSlice
from sandbox.changes.versions.journal import SaveResult
from sandbox.changes.versions.ledger import LedgerEntry, is_git_index
from sandbox.changes.versions.results import PackWriter
from sandbox.changes.versions.state import (
    ContentId,
    FileState,
    is_file,
    is_folder,
    mtime_of,
    result_id,
    same_content,
    same_type,
)
from sandbox.changes.versions.tree import READ, FileTree
from sandbox.core.git.ignore import Ignores
from sandbox.record import sessions
from sandbox.record.sessions import SessionFolder

BATCH = 40_000

WRITTEN_UNSEEN = "it was written in a way that no paused call showed"
COULD_NOT_LOOK = "it could not be read afterwards, so what it holds is not known"

_LARGEST_IGNORED_COPY = 1 << 20


def build_ledger(
    folder: SessionFolder,
    state: sessions.SessionState,
    budget: int,
    has_unexplained: bool,
    inputs: ClosingInputs,
) -> Iterator[list[LedgerEntry]]:
    info = folder.info()
    staged = stages.stage_of(folder, info.stage) if info.stage else None
    if not os.path.isdir(info.project) or (staged and not staged.exists()):
        return
    with ExitStack() as exits:
        # Modes are never borrowed under a running session's feet.
        needed = 0 if state == "running" else READ
        project = exits.enter_context(FileTree(info.project, needed))
        upper = exits.enter_context(FileTree(staged.upper, needed)) if staged else None
        scan = JournalScan(folder, project)
        pack = exits.enter_context(closing(PackWriter(folder, budget - scan.spent if needed else -1)))
        builder = _LedgerBuilder(folder, state, project, upper, scan, pack, inputs)
        unexplained = actors.unexplained(folder, info.project) if has_unexplained else ()
        batch: list[LedgerEntry] = []
        for entry in overlay.entries(upper, project) if upper else scan.entries(unexplained):
            # A deletion follows the path that its file moved to, and stays with it.
            if len(batch) >= BATCH + (entry.after is None):
                yield builder.complete(batch)
                batch = []
            batch.append(entry)
        if batch:
            yield builder.complete(batch)


class _LedgerBuilder:
    def __init__(
        self,
        folder: SessionFolder,
        state: sessions.SessionState,
        project: FileTree,
        upper: FileTree | None,
        scan: JournalScan,
        pack: PackWriter,
        inputs: ClosingInputs,
    ) -> None:
        self._folder, self._info, self._state = folder, folder.info(), state
        self._project, self._upper, self._scan, self._pack = project, upper, scan, pack
        self._shared: set[str] = set()  # the paths whose saved original has another name
        self._ignores = Ignores(self._read_rules, self._info.project, inputs.global_excludes)
        self._owners = (
            StagedOwners(folder, project, inputs.staged_earlier)
            if upper
            else DirectOwners(folder, project, state)
        )

    def complete(self, entries: list[LedgerEntry]) -> list[LedgerEntry]:
        self._shared.clear()
        with ContentFinder(self._folder, self._project, self._upper, use_pack=False) as contents:
            contents.learn(entries)
            intact = {entry.after.content_id for entry in entries if entry.after}
            for entry in entries:
                if entry.before and entry.owner != "unknown":
                    self._check_original(entry, entry.before, intact, contents)
                    entry.same_bytes = self._is_same(entry, contents)
            entries = [entry for entry in entries if self._matters(entry)]
            if not entries:
                return entries
            histories, is_whole = actors.follow(self._folder, self._info.project, entries)
            for entry in entries:
                entry.ignored = self._ignores.covers(entry.path, is_folder(entry.after or entry.before))
                self._owners.judge(entry, histories.get(entry.path), is_whole)
                if self._is_unreadable(entry):
                    entry.unsaved = entry.unsaved or COULD_NOT_LOOK
            renames.pair(entries, contents.read)
            origins = {entry.path: entry for entry in entries if entry.moved_to}
            for entry in entries:
                is_new_and_ignored = entry.ignored and not entry.before and not is_git_index(entry.path)
                if entry.owner == "unknown" or is_new_and_ignored:
                    continue
                self._separate(entry)
                if entry.changed and not entry.moved_to:
                    self._count_and_keep(entry, origins[entry.origin] if entry.origin else entry, contents)
        return sorted(entries, key=lambda entry: entry.path)

    def _read_rules(self, path: str, limit: int) -> bytes | None:
        """As the file is now or, if the session deleted it, as it was."""
        for tree in filter(None, (self._upper, self._project)):
            if (data := tree.read(path, limit)) is not None:
                return data
        before = self._scan.before(path)
        if not before or not is_file(before):
            return None
        with FileTree(self._folder.path) as saved:
            return saved.read(f"originals/{before.content_id}", limit)

    def _is_unreadable(self, entry: LedgerEntry) -> bool:
        if is_folder(entry.after):
            return (self._upper or self._project).keeps_us_out(entry.path)
        return entry.after is UNREADABLE

    def _check_original(
        self, entry: LedgerEntry, before: FileState, intact: set[ContentId], contents: ContentFinder
    ) -> None:
        if self._upper or not is_file(before):
            return
        save = self._scan.save_of(before.content_id)
        if save is None:
            entry.unsaved = None if before.content_id in intact else WRITTEN_UNSEEN
        elif save.result is SaveResult.FAILED:
            entry.unsaved = save.reason
        elif save.result is SaveResult.LINKED:
            path = f"{self._folder.path}/originals/{before.content_id}"
            status = os.lstat(path) if os.path.lexists(path) else None
            if status and status.st_size > save.state.size and (grown := contents.as_kept(before)):
                entry.before = grown
            elif not status or status.st_size != save.state.size or mtime_of(status) != save.state.mtime:
                entry.unsaved = WRITTEN_UNSEEN
            if status and status.st_nlink > 1:
                self._shared.add(entry.path)

    def _is_same(self, entry: LedgerEntry, contents: ContentFinder) -> bool:
        before, after = entry.before, entry.after
        if not before or not after or not same_type(before, after):
            return False
        if not is_file(before) or same_content(before, after):
            return same_content(before, after)
        if before.size != after.size:
            return False
        old = contents.open(before)
        if old is None:
            return False
        with old:
            new = open_unchanged(self._upper or self._project, entry.path, after)
            if new is None:
                return False
            with new:
                return old.equals(new)

    def _matters(self, entry: LedgerEntry) -> bool:
        if entry.same_bytes:
            entry.unsaved = None
        if entry.changed or self._upper:
            return True
        return any(state and is_file(state) and state.links > 1 for state in (entry.before, entry.after))

    def _separate(self, entry: LedgerEntry) -> None:
        """Replaces our link to a file that lives on by a copy, which no later edit can reach."""
        before = entry.before
        if not before or entry.path not in self._shared or self._state == "running":
            return
        if entry.ignored and before.links > 1:
            return  # a package manager's store: too much to copy, and checked when it is used
        with FileTree(self._folder.path) as session:
            path = f"originals/{before.content_id}"
            status = session.status(path)
            if not status or status.st_nlink == 1:
                return
            if entry.unsaved is None and status.st_size <= self._pack.budget:
                with FileSlice.whole(session.open(path)) as source:
                    self._pack.budget -= source.save_as(before.content_id, session.folder("originals"))
            elif not entry.changed and before.links == 1:
                os.unlink(before.content_id, dir_fd=session.folder("originals"))

    def _count_and_keep(self, entry: LedgerEntry, origin: LedgerEntry, contents: ContentFinder) -> None:
        """Keeps what `diff` will need and the user may overwrite."""
        before, after = origin.before, entry.after
        if entry.same_bytes or (before and after and entry.origin and same_content(before, after)):
            if is_file(after) and not entry.ignored:
                entry.added = entry.removed = 0
        elif entry.ignored:
            is_small_edit = before and after and after.size <= _LARGEST_IGNORED_COPY
            if is_small_edit or is_git_index(entry.path):
                self._keep(after, contents)
            if self._upper and is_git_index(entry.path):
                self._keep(before, contents)
        elif any(state and (is_file(state) or S_ISLNK(state.mode)) for state in (before, after)):
            old, new = self._keep(before, contents), self._keep(after, contents)
            if old is not None and new is not None and lines.is_text(old) and lines.is_text(new):
                entry.added, entry.removed = lines.count_edits(old, new)

    def _keep(self, state: FileState | None, contents: ContentFinder) -> bytes | None:
        """Returns the bytes, if they are few enough to count lines in."""
        if state is None or not is_file(state):
            return contents.read(state)
        may_be_saved = not self._upper and state.content_id != result_id(state.inode)
        kept = contents.open_kept(state) if may_be_saved else None
        source = kept or contents.open_in_place(state)
        if source is None:
            return None
        with source:
            data = source.read() if source.size <= lines.LARGEST_TEXT else None
            if not kept and isinstance(source, FileSlice):
                self._pack.add(state.content_id, source, data)
        return data
