"""A session and the project's later ones, opened for review as one."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

from sandbox.changes.diff import session_chain
from sandbox.changes.diff.comparing import ContentComparer
from sandbox.changes.diff.ledger_builder import LedgerBuilder, in_batches
from sandbox.changes.diff.review import ProgressCallback, SessionReview, hidden_paths, is_below_any
from sandbox.changes.diff.session_chain import ChainedChange, ChainLink
from sandbox.changes.stage import stages
from sandbox.changes.timeline.timeline import WHOLE, Timeline
from sandbox.changes.versions import transactions
from sandbox.changes.versions.contents import ContentFinder
from sandbox.changes.versions.file_slice import Content
from sandbox.changes.versions.ledger import ChangeOwner, LedgerEntry, is_git_index
from sandbox.changes.versions.state import ContentId, FileState, is_folder, split_id
from sandbox.changes.versions.tree import READ, FileTree, parents
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.git.user import global_excludes
from sandbox.core.linux import locks
from sandbox.core.text import plural
from sandbox.record import sessions
from sandbox.record.sessions import SessionFolder
from sandbox.record.store import start_event

# What is whole only together: a repository's folder, or a database with its logs.
_WHOLE = re.compile(
    r"((?:.*?/)??(?:[^/]*\.git|\.jj|\.hg|\.svn|\.sl|\.pijul|_darcs|\.bzr))(?:/.*)?|(.*?)(?:-wal|-shm|-journal)?",
    re.DOTALL,
)
_MOST_FINDERS = 32


def sessions_since(first: SessionFolder) -> list[SessionFolder]:
    """Oldest first. One that failed to start has left no record."""
    start = first.info()
    later = (
        folder
        for folder, info in reversed(sessions.every(Folders.at(first.state_folder)))
        if info.project == start.project and info.started >= start.started and info.id != start.id
    )
    return [first, *(folder for folder in later if os.path.exists(folder.store))]


class _ChainFinder(ContentFinder):
    """A version lies with the session that named it, or with one whose `undo --since` displaced it."""

    def __init__(self, latest: SessionFolder, project: FileTree, holders: set[str]) -> None:
        super().__init__(latest, project, None, use_pack=False)
        self._latest, self._holders = latest, holders
        self._finders: dict[str, ContentFinder] = {}
        self._exits.callback(self._close_finders)
        self.other_names: dict[ContentId, list[ContentId]] = {}

    def _open_whole(self, state: FileState) -> Content | None:
        for name in (state.content_id, *self.other_names.get(state.content_id, ())):
            own_name, session = split_id(name)
            for holder, there in (
                (session or self._latest.id, own_name),
                *((h, name) for h in self._holders),
            ):
                finder = self._finder(holder)
                if finder and (found := finder._open_whole(state.holding(there))):
                    return found
        return None

    def _finder(self, session: str) -> ContentFinder | None:
        if session not in self._finders:
            folder = self._latest.sibling(session)
            if not os.path.isdir(folder.path):
                return None
            if len(self._finders) >= _MOST_FINDERS:
                self._finders.pop(next(iter(self._finders))).__exit__()
            self._finders[session] = ContentFinder(folder, self._project, None, folder.state() != "running")
        return self._finders[session]

    def _close_finders(self) -> None:
        while self._finders:
            self._finders.popitem()[1].__exit__()


class _ChainedChanges:
    """A `ChangeSource`."""

    spent = 0

    def __init__(self, changes: dict[str, ChainedChange], links: list[ChainLink]) -> None:
        self._changes, self._links = changes, links
        every = (entry for link in links for entry in link.entries)
        self._failures = {e.before.content_id: e.unsaved for e in every if e.before and e.unsaved}

    def entries(self, strays: Iterable[tuple[str, str]] = ()) -> Iterator[LedgerEntry]:
        every = [entry for link in self._links for entry in link.entries]
        folders = {entry.path: entry.before for entry in every if is_folder(entry.before)}
        needed = {above for path, change in self._changes.items() if change.before for above in parents(path)}
        for path, change in self._changes.items():
            # The sessions may have made and removed a folder in which a file of the user's lay meanwhile.
            before = change.before or (folders.get(path) if path in needed and not change.after else None)
            if before or change.after:
                owner: ChangeOwner = "both" if change.mixed else "session"
                yield LedgerEntry(path, before, change.after, owner=owner, process=change.last.process)
        yield from {e.path: e for e in every if e.owner == "unknown" and e.path not in self._changes}.values()

    def before(self, path: str) -> FileState | None:
        return self._changes[path].before if path in self._changes else None

    def failure_of(self, content_id: ContentId) -> str | None:
        return self._failures.get(content_id) or "no session has kept that version"

    def attribute(self, entries: list[LedgerEntry]) -> None:
        """Each has its process already."""


class SinceReview(SessionReview):
    """Its `folder` is the latest session's, so that is where its undo is stored, and `--redo` finds it."""

    def __init__(
        self,
        first: SessionFolder,
        progress: ProgressCallback = lambda *_: None,
        last: SessionFolder | None = None,
    ) -> None:
        self.folders, start = sessions_since(first), first.info()
        if last in self.folders:
            del self.folders[self.folders.index(last) + 1 :]
        self.folder, self.progress, self.first_session = self.folders[-1], progress, first.id
        # From the first one's end on, the user may have changed what no ledger lists.
        self.info = start._replace(id=self.folder.id, stage=None)
        self.timeline, self.span = Timeline(self.folder), WHOLE
        self._running = [folder.id for folder in self.folders if folder.state() == "running"]
        self.running = bool(self._running)
        if not os.path.isdir(start.project):
            raise SandboxError(f"the project of session {first.id} is gone: {start.project}")
        self._links = session_chain.links_of(self.folders)
        self._commands = {}
        self._exits = ExitStack()
        with self._exits as exits:
            self.project = exits.enter_context(FileTree(start.project, 0 if self.running else READ))
            self._trees = [self.project]
            holders = {self.folder.id, *(link.folder.id for link in self._links if link.restores)}
            self.contents = finder = exits.enter_context(_ChainFinder(self.folder, self.project, holders))
            finder.other_names = session_chain.unify_versions(self._links)
            for link in self._links:
                finder.learn(link.entries)
            self._changes = session_chain.fold(self._links, ContentComparer(finder))
            self._hidden = set(self._hidden_from_their_sessions())
            self.entries = self._entries(self._changes)
            self._exits = exits.pop_all()

    @property
    def since(self) -> float:
        return self.info.started

    @property
    def title(self) -> str:
        later = len(self.folders) - 1
        return f"session {self.first_session}" + (f" and {plural(later, 'later one')}" if later else "")

    def cause(self, entry: LedgerEntry) -> str | None:
        change = self._changes.get(entry.path)
        command = change and self.command(entry.process, change.session)
        return f"[{change.session.id} {entry.process}] {command}" if change and command else None

    def claim(self, is_paused: bool = False) -> None:
        for session in self._running:
            raise SandboxError(f"session {session} is still running; wait for it, or `sandbox stop` it")
        super().claim()
        for folder in self.folders:
            if folder != self.folder and locks.is_held(f"{folder.path}/edits.lock"):
                raise SandboxError(f"another undo or apply of session {folder.id} is under way")
            if earlier := transactions.unfinished(folder):
                command = "apply" if earlier.kind == "apply" else "undo"
                raise SandboxError(
                    f"the interrupted {earlier.kind} of session {folder.id} must be settled first; "
                    f"run `sandbox {command} {folder.id}`"
                )

    def entries_after_edits(self) -> tuple[list[LedgerEntry], list[str]]:
        """Each path only as far back as the user's last edit between two sessions; and those paths."""
        edited = {p: c.edited_before for p, c in self._changes.items() if c.mixed and c.edited_before}
        first_links: dict[str, int] = {}
        for path, link in edited.items():
            if not is_git_index(path):  # `git status` rewrites it
                first_links[_whole(path)] = max(link, first_links.get(_whole(path), 0))
        if not first_links:
            return self.entries, []
        cut = {path: first_links[_whole(path)] for path in self._changes if _whole(path) in first_links}
        changes = session_chain.fold(self._links, ContentComparer(self.contents), cut)
        return self._entries(changes), [path for path in edited if path in cut]

    def unapplied(self) -> list[str]:
        """The sessions whose stages still hold changes, which are no part of it."""
        infos = (folder.info() for folder in self.folders)
        return [info.id for info in infos if stages.is_pending(Folders.at(self.folder.state_folder), info)]

    def _entries(self, changes: dict[str, ChainedChange]) -> list[LedgerEntry]:
        source = _ChainedChanges(changes, self._links)
        excludes = global_excludes(Folders.of().home, os.environ)
        builder = LedgerBuilder(self.folder, self.project, None, source, self.contents, excludes)
        return [e for batch in in_batches(source.entries()) for e in builder.complete(batch, self.contents)]

    def _hidden_from_their_sessions(self) -> Iterator[str]:
        for link in self._links:
            if link.entries and not link.restores:
                hidden = hidden_paths(start_event(link.folder).get("plan"), self.info.project)
                yield from (entry.path for entry in link.entries if is_below_any(entry.path, hidden))


def _whole(path: str) -> str:
    found = _WHOLE.fullmatch(path)
    return found[1] or found[2] if found else path
