"""Every saved version of one file, across sessions.

A version occurs wherever a step, a ledger or a restore names it. Most occur several times, since what one
session left is what the next one found. Each content is listed once, for whoever wrote it first.
"""

import json
import mmap
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from sandbox.changes.diff import closing
from sandbox.changes.timeline import journal
from sandbox.changes.timeline.journal import Author
from sandbox.changes.timeline.timeline import Timeline
from sandbox.changes.versions import ledger, transactions
from sandbox.changes.versions.contents import ContentFinder
from sandbox.changes.versions.file_slice import Content
from sandbox.changes.versions.state import FileState, is_file
from sandbox.changes.versions.tree import FileTree
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.ipc.codec import to_json
from sandbox.core.text import iso_time
from sandbox.record import sessions
from sandbox.record.sessions import Info, SessionFolder
from sandbox.record.store import DamagedError, Store
from sandbox.report.processes import command_of

_AUTHORS: dict[ledger.ChangeOwner, Author] = {"session": "session", "both": "shared", "unknown": "outside"}


class SavedVersion(NamedTuple):
    number: int  # from 1, oldest first
    time: str  # when it was written, as in an event
    session: str  # that wrote it, or else that came upon it
    author: Author
    process: int | None
    command: str | None
    checkpoint: int | None  # after which it was written or come upon, while the session ran
    staged: bool  # it was written to a stage
    size: int


class _Occurrence(NamedTuple):
    time: float
    folder: SessionFolder
    state: FileState
    author: Author
    process: int | None = None
    checkpoint: int | None = None
    staged: bool = False

    @property
    def stamp(self) -> tuple[int, int, int]:
        return self.state.inode, self.state.size, self.state.mtime


class SavedVersions:
    def __init__(self, folders: Folders, cwd: str, given: str) -> None:
        """Of the sessions of the project at `cwd`, and of any other project that holds the path."""
        if not given or "\0" in given:
            raise SandboxError("name a file")
        folder, name = os.path.split(os.path.abspath(os.path.join(cwd, given)))
        self._given, path = given, os.path.join(os.path.realpath(folder), name)
        self.problems: list[str] = []  # with sessions whose versions may be missing
        self.versions: list[SavedVersion] = []
        self._kept: list[_Occurrence] = []
        self._list(self._occurrences(folders, cwd, path))
        if not self.versions and os.path.islink(path):
            self._list(self._occurrences(folders, cwd, os.path.realpath(path)))
        if not self.versions and os.path.isdir(path):
            raise SandboxError(f"{given} is a folder; name a file in it")

    @contextmanager
    def open(self, number: int) -> Iterator[Content]:
        if not 1 <= number <= len(self.versions):
            known = f"its last is {len(self.versions)}" if self.versions else "none is saved"
            raise SandboxError(f"{self._given} has no version {number}: {known}")
        with _opened(self._kept[number - 1]) as content:
            if content is None:
                raise SandboxError(f"version {number} of {self._given} has just been removed from history")
            yield content

    def _occurrences(self, folders: Folders, cwd: str, path: str) -> list[_Occurrence]:
        project, found = sessions.project_at(folders, cwd), list[_Occurrence]()
        for folder, info in reversed(sessions.every(folders)):
            if info.project == project or path.startswith(info.project.rstrip("/") + "/"):
                for source in (_in_steps, _in_ledger, _in_restores):
                    with self._noting_problems(folder):
                        found += source(folder, info, os.path.relpath(path, info.project))
        return sorted(found, key=lambda occurrence: occurrence.time)

    def _list(self, occurrences: list[_Occurrence]) -> None:
        writers = {each.stamp: each for each in reversed(occurrences) if each.author in ("session", "shared")}
        alike: dict[tuple[int, int], list[_Occurrence]] = {}  # by size, and the hash of their start
        met = set()
        with _Finders() as finders:
            for occurrence in occurrences:
                if (name := (occurrence.folder, occurrence.state.content_id)) in met:
                    continue
                met.add(name)
                with self._noting_problems(occurrence.folder), finders.opened(occurrence) as content:
                    if content is None:
                        continue
                    others = alike.setdefault((content.size, hash(next(content.chunks(), b""))), [])
                    if any(_holds(other, content) for other in others):
                        continue
                    others.append(occurrence)
                    # One session may have written it, and only another have saved it.
                    writer = writers.get(occurrence.stamp, occurrence)
                    is_theirs = writer.folder != occurrence.folder and writer.time <= occurrence.time
                    self._add(occurrence, writer if is_theirs else occurrence, content.size)

    def _add(self, kept: _Occurrence, writer: _Occurrence, size: int) -> None:
        written = min(writer.time, writer.state.mtime / 1e9) if writer.author == "outside" else writer.time
        version = SavedVersion(
            number=len(self.versions) + 1,
            time=max(iso_time(max(written, 0)), self.versions[-1].time if self.versions else ""),
            session=writer.folder.id,
            author=writer.author,
            process=writer.process,
            command=_command(writer.folder, writer.process),
            checkpoint=writer.checkpoint,
            staged=writer.staged,
            size=size,
        )
        self.versions.append(version)
        self._kept.append(kept)

    @contextmanager
    def _noting_problems(self, folder: SessionFolder) -> Iterator[None]:
        try:
            yield
        except (SandboxError, OSError) as error:
            if (problem := f"versions of session {folder.id} may be missing: {error}") not in self.problems:
                self.problems.append(problem)


class _Finders(ExitStack):
    """Keeps one session open at a time: there can be more of them than of descriptors."""

    _folder: SessionFolder | None = None

    @contextmanager
    def opened(self, occurrence: _Occurrence) -> Iterator[Content | None]:
        if occurrence.folder != self._folder:
            self._folder = None
            self.close()
            # Only what is saved is looked for, so the project itself need not exist.
            tree = self.enter_context(FileTree(occurrence.folder.path, 0))
            self._finder = self.enter_context(ContentFinder(occurrence.folder, tree, None))
            self._folder = occurrence.folder
        state = self._finder.as_kept(occurrence.state)
        content = self._finder.open_kept(state) if state else None
        try:
            yield content
        finally:
            if content:
                content.close()


@contextmanager
def _opened(occurrence: _Occurrence) -> Iterator[Content | None]:
    with _Finders() as finders, finders.opened(occurrence) as content:
        yield content


def _holds(occurrence: _Occurrence, content: Content) -> bool:
    with _opened(occurrence) as other:
        return other is not None and other.equals(content)


def _in_steps(folder: SessionFolder, info: Info, path: str) -> Iterator[_Occurrence]:
    name = os.fsencode(path)
    if journal.is_first_format(folder.path) or (info.ended and not _mentions(folder, journal.STEPS, name)):
        return
    timeline, latest = Timeline(folder), info.started
    starts = [*(checkpoint.time for checkpoint in timeline.checkpoints), info.ended or time.time()]
    for number, steps in timeline.numbered():
        for step in steps:
            if step.path != name:
                continue
            sides: list[tuple[FileState | None, Author]] = [
                (step.before, "outside"),
                (step.after, step.author),
            ]
            for state, author in sides:
                if state and is_file(state):
                    latest = max(latest, _written(state, starts[number], starts[number + 1]))
                    process = timeline.seq_of(step.process) if author in ("session", "shared") else None
                    yield _Occurrence(latest, folder, state, author, process, number)


def _in_ledger(folder: SessionFolder, info: Info, path: str) -> Iterator[_Occurrence]:
    """All that is known of a staged session, and of one that has no timeline."""
    location, has_steps = ledger.location(folder), not (info.stage or journal.is_first_format(folder.path))
    if os.path.exists(location):
        spellings = {to_json(path), json.dumps(path).encode()}  # a line is in UTF-8, or has escapes
        if not any(_mentions(folder, os.path.basename(location), each) for each in spellings):
            return
    elif has_steps:
        return
    for entry in (entry for batch in closing.batches(folder) for entry in batch if entry.path == path):
        if entry.before and is_file(entry.before) and not has_steps:
            yield _Occurrence(info.started, folder, entry.before, "outside")
        if entry.after and is_file(entry.after):
            # The end, so that the steps, which know more, come first.
            ended = info.ended or _written(entry.after, info.started, time.time())
            yield _Occurrence(
                ended, folder, entry.after, _AUTHORS[entry.owner], entry.process, None, bool(info.stage)
            )


def _in_restores(folder: SessionFolder, info: Info, path: str) -> Iterator[_Occurrence]:
    for transaction in transactions.every(folder):
        began = transaction.time or os.stat(transaction.path).st_mtime
        for step in transaction.steps:
            if step.path == path and step.current and is_file(step.current):
                yield _Occurrence(began, folder, step.current, "outside", None, transaction.checkpoint)
            if step.path == path and step.wanted and is_file(step.wanted):
                yield _Occurrence(began, folder, step.wanted, "restore", None, transaction.checkpoint)


def _written(state: FileState, earliest: float, latest: float) -> float:
    """A file's time can be set at will, so it counts only within what we know."""
    return max(earliest, min(state.mtime / 1e9, latest))


def _mentions(folder: SessionFolder, file_name: str, text: bytes) -> bool:
    """Most sessions never touched the path, and this spares decoding their files."""
    with (
        suppress(FileNotFoundError, ValueError),  # an empty file cannot be mapped
        open(f"{folder.path}/{file_name}", "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        return data.find(text) >= 0
    return False


def _command(folder: SessionFolder, process: int | None) -> str | None:
    if process is not None:
        with suppress(DamagedError, StopIteration, ValueError, KeyError), Store(folder) as store:
            return command_of(store, process, 200)
    return None
