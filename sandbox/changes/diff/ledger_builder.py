"""Turns the paths that may have changed into the ledger's entries, a bounded batch at a time."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from operator import attrgetter
from stat import S_ISLNK, S_ISREG

from sandbox.changes.diff import actors, lines, renames
from sandbox.changes.diff.closing_inputs import ClosingInputs
from sandbox.changes.diff.ignored import IgnoredPaths
from sandbox.changes.diff.sources import ChangeSource, whole_session
from sandbox.changes.stage import stages
from sandbox.changes.timeline import journal
from sandbox.changes.versions.contents import ContentFinder
from sandbox.changes.versions.file_slice import FileSlice
from sandbox.changes.versions.ledger import LedgerEntry, is_git_index, is_git_metadata
from sandbox.changes.versions.results import PackWriter
from sandbox.changes.versions.state import (
    UNREADABLE,
    ContentId,
    FileState,
    is_file,
    is_folder,
    same_content,
    same_stamp,
    same_type,
)
from sandbox.changes.versions.tree import READ, FileTree, is_outside
from sandbox.record.sessions import SessionFolder, SessionState

BATCH = 40_000

WRITTEN_UNSEEN = "it was written in a way that no paused call showed"
COULD_NOT_LOOK = "it could not be read afterwards, so what it holds is not known"

_LARGEST_EXTRA_COPY = 1 << 20  # of a file that is ignored, or was only moved
_MANY = 100
_MOVES_KEPT = 200


def build_ledger(
    folder: SessionFolder, state: SessionState, budget: int, has_unexplained: bool, inputs: ClosingInputs
) -> Iterator[list[LedgerEntry]]:
    info = folder.info()
    staged = stages.stage_of(folder, info.stage) if info.stage else None
    if not os.path.isdir(root := inputs.project_path(info)) or (staged and not staged.exists()):
        return
    with ExitStack() as exits:
        # Modes are never borrowed under a running session's feet.
        needed = 0 if state == "running" else READ
        project = exits.enter_context(FileTree(root, needed))
        upper = exits.enter_context(FileTree(staged.upper, needed)) if staged else None
        saved = exits.enter_context(ContentFinder(folder, project, upper, use_pack=False))
        # A stage covers the project alone, so a staged session's granted folders are on the timeline.
        layers = [upper, None] if upper and _has_steps(folder) else [upper]
        sources = [whole_session(folder, state, project, layer, saved, inputs) for layer in layers]
        pack = exits.enter_context(closing(PackWriter(folder, budget - sources[-1].spent if needed else -1)))
        for layer, source in zip(layers, sources, strict=True):
            builder = LedgerBuilder(folder, project, layer, source, saved, inputs.global_excludes, pack)
            strays = actors.unexplained(folder, info.project) if has_unexplained else ()
            for batch in in_batches(source.entries(s for s in strays if not upper or is_outside(s[1]))):
                # A finder of its own, which forgets the batch's places with it.
                with ContentFinder(folder, project, layer, use_pack=False) as contents:
                    yield builder.complete(batch, contents)


def _has_steps(folder: SessionFolder) -> bool:
    return os.path.exists(f"{folder.path}/{journal.STEPS}")


def in_batches(entries: Iterable[LedgerEntry]) -> Iterator[list[LedgerEntry]]:
    batch: list[LedgerEntry] = []
    for entry in entries:
        # A deletion follows the path that its file moved to, and stays with it.
        if len(batch) >= BATCH + (entry.after is None):
            yield batch
            batch = []
        batch.append(entry)
    if batch:
        yield batch


class LedgerBuilder:
    def __init__(
        self,
        folder: SessionFolder,
        project: FileTree,
        upper: FileTree | None,
        source: ChangeSource,
        saved: ContentFinder,
        global_excludes: bytes,
        pack: PackWriter | None = None,
    ) -> None:
        """With no `pack`, it writes nothing."""
        self._folder, self._project, self._upper, self._saved = folder, project, upper, saved
        self._source, self._pack = source, pack or PackWriter(folder, -1)
        self._ignores = IgnoredPaths(folder, self._read_rules, global_excludes)
        self._moves = 0
        self._kept_names: set[str] | None = None

    def complete(self, entries: list[LedgerEntry], contents: ContentFinder) -> list[LedgerEntry]:
        contents.learn(entries)
        intact = {entry.after.content_id for entry in entries if entry.after}
        for entry in entries:
            if entry.before and entry.owner != "unknown":
                self._check_original(entry, entry.before, intact, contents)
                entry.same_bytes = is_same(entry, contents)
        entries = [entry for entry in entries if not entry.same_bytes or self._matters(entry)]
        if not entries:
            return entries
        self._source.attribute(entries)
        if self._pack.budget > 0 and len(entries) >= _MANY:  # so it has ended, and nobody else saves
            self._kept_names = contents.kept_names()
        for entry in entries:
            entry.ignored = self._ignores.covers(entry.path, is_folder(entry.after or entry.before))
            entry.overwrote &= not entry.ignored
            if self._is_unreadable(entry):
                entry.unsaved = entry.unsaved or COULD_NOT_LOOK
        renames.pair(entries, contents.read)
        origins = {entry.path: entry for entry in entries if entry.moved_to}
        for entry in entries:
            is_new_and_ignored = entry.ignored and not entry.before and not is_git_metadata(entry.path)
            if entry.owner == "unknown" or is_new_and_ignored:
                continue
            if entry.before and is_file(entry.before):
                self._separate(entry, entry.before)
            if entry.changed and not entry.moved_to:
                self._count_and_keep(entry, origins[entry.origin] if entry.origin else entry, contents)
        return sorted(entries, key=attrgetter("path"))

    def _read_rules(self, path: str, limit: int) -> bytes | None:
        """As the file is now or, if the session deleted it, as it was."""
        for tree in filter(None, (self._upper, self._project)):
            if (data := tree.read(path, limit)) is not None:
                return data
        before = self._source.before(path)
        return self._saved.read(before) if before and is_file(before) and before.size <= limit else None

    def _is_unreadable(self, entry: LedgerEntry) -> bool:
        if is_folder(entry.after):
            return (self._upper or self._project).keeps_us_out(entry.path)
        return entry.after is not None and entry.after.links == 0 and entry.after == UNREADABLE

    def _check_original(
        self, entry: LedgerEntry, before: FileState, intact: set[ContentId], contents: ContentFinder
    ) -> None:
        if self._upper or not is_file(before) or before.content_id in intact:
            return
        if kept := contents.as_kept(before):
            entry.before = kept  # with what a writer appended after its deletion
        elif not contents.has(before):
            entry.unsaved = self._source.failure_of(before.content_id) or WRITTEN_UNSEEN

    def _matters(self, entry: LedgerEntry) -> bool:
        """Of a path that holds the same bytes as before."""
        entry.unsaved = None
        if entry.changed or entry.overwrote or self._upper:
            return True
        before, after = entry.before, entry.after
        if not (before and after and is_file(after)):
            return False
        # Its new time must not pass for the user's work.
        return max(before.links, after.links) > 1 or not same_stamp(before, after)

    def _separate(self, entry: LedgerEntry, before: FileState) -> None:
        """Replaces our link to a file that lives on by a copy, which no later edit can reach."""
        if self._upper or self._pack.budget < 0:
            return
        if entry.ignored and before.links > 1:
            return  # a package manager's store: too much to copy, and checked when it is used
        path = f"originals/{before.content_id}"
        try:
            status = os.lstat(f"{self._folder.path}/{path}")
        except FileNotFoundError:
            return
        if status.st_nlink == 1:
            return
        with FileTree(self._folder.path) as session:
            if entry.unsaved is None and status.st_size <= self._pack.budget:
                with FileSlice.whole(session.open(path)) as source:
                    self._pack.budget -= source.save_as(before.content_id, session.folder("originals"))
            elif not entry.changed and before.links == 1:
                os.unlink(before.content_id, dir_fd=session.folder("originals"))

    def _count_and_keep(self, entry: LedgerEntry, origin: LedgerEntry, contents: ContentFinder) -> None:
        """Keeps what `diff` will need and the user may overwrite. `origin` follows a rename."""
        before, after = origin.before, entry.after
        if entry.same_bytes or (entry.origin and before and after and same_content(before, after)):
            if after and is_file(after) and not entry.ignored:
                entry.added = entry.removed = 0
                if entry.origin and after.size <= _LARGEST_EXTRA_COPY and self._moves < _MOVES_KEPT:
                    self._moves += 1
                    self._keep(after, contents)  # or the user's next edit would destroy the only copy
        elif entry.ignored:
            is_small, is_metadata = after and after.size <= _LARGEST_EXTRA_COPY, is_git_metadata(entry.path)
            if (is_small and (before or is_metadata)) or is_git_index(entry.path):
                self._keep(after, contents)
            if self._upper and is_metadata:
                self._keep(before, contents)
        elif _has_text(after) or _has_text(before):
            old = self._keep(before, contents) if before else b""
            earlier = before.content_id if before and not self._upper else None
            if entry.previous and contents.store.has(entry.previous):
                earlier = entry.previous  # or all that was appended since `before` is stored again
            new = self._keep(after, contents, earlier)
            if self._upper and origin.owner == "both" and before and is_file(before):
                return  # `old` holds the user's edit too; `Patcher` counts from the stage's base
            if old is not None and new is not None and lines.is_text(old) and lines.is_text(new):
                entry.added, entry.removed = lines.count_edits(old, new)

    def _keep(
        self, state: FileState | None, contents: ContentFinder, earlier: ContentId | None = None
    ) -> bytes | None:
        """Returns the bytes, if they are few enough to count lines in."""
        if state is None or not is_file(state):
            return contents.read(state)
        is_unlisted = self._kept_names is not None and state.content_id not in self._kept_names
        kept = None if self._upper or is_unlisted else contents.open_kept(state)
        source = kept or contents.open_in_place(state)
        if source is None:
            return None
        with source:
            data = source.read() if source.size <= lines.LARGEST_TEXT else None
            if not kept and isinstance(source, FileSlice):
                self._pack.add(state.content_id, source, data, earlier)
                if self._kept_names is not None:
                    self._kept_names.add(state.content_id)
        return data


def _has_text(state: FileState | None) -> bool:
    """Git shows a link as a file that holds its target."""
    return state is not None and (S_ISREG(state.mode) or S_ISLNK(state.mode))


def is_same(entry: LedgerEntry, contents: ContentFinder) -> bool:
    """Of the same type, and equal but perhaps for the mode and the attributes."""
    before, after = entry.before, entry.after
    if not before or not after or not same_type(before, after):
        return False
    if not is_file(before) or same_content(before, after):
        return same_content(before, after)
    if before.size != after.size or not (old := contents.open(before)):
        return False
    with old:
        if not (new := contents.open(after)):
            return False
        with new:
            return old.equals(new)
