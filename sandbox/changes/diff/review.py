"""A session opened for review: its ledger, the project, and the saved versions of its files."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Any, Self

from sandbox.changes.diff import closing, spans
from sandbox.changes.diff.finder import TimelineFinder
from sandbox.changes.stage import stages
from sandbox.changes.timeline.timeline import WHOLE, CheckpointSpan, Timeline
from sandbox.changes.versions.contents import ContentFinder
from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.state import FileState, is_folder
from sandbox.changes.versions.tree import READ, TOP, FileTree, is_outside, parents
from sandbox.core.errors import SandboxError
from sandbox.core.linux import locks
from sandbox.core.policy.protection import FloorPaths
from sandbox.core.policy.reasons import FLOOR_FILE
from sandbox.record.sessions import SessionFolder
from sandbox.record.store import DamagedError, Store, start_event
from sandbox.report.processes import command_of

BARRED = f"{FLOOR_FILE} protects it"
HIDDEN = "it was hidden from the session"

ProgressCallback = Callable[[str, int, int], None]  # what is going on, how much is done, and of how much


class SessionReview:
    def __init__(
        self,
        folder: SessionFolder,
        progress: ProgressCallback = lambda *_: None,
        span: CheckpointSpan = WHOLE,
        is_paused: bool = False,
    ) -> None:
        self.folder, self.info, self.progress = folder, folder.info(), progress
        self.timeline, self.span = Timeline(folder), span
        self.running = not self.timeline.is_over
        if not os.path.isdir(self.info.project):
            raise SandboxError(f"the project of session {folder.id} is gone: {self.info.project}")
        if span != WHOLE and self.info.stage:
            raise SandboxError(f"session {folder.id} is staged, and a stage keeps only its latest state")
        if not self.running:
            closing.ensure_ledger(folder)  # now, before a restore changes what it is made from
        self._exits = ExitStack()
        needed = 0 if self.running and not is_paused else READ  # no mode is borrowed under its feet
        self.project = self._exits.enter_context(FileTree(self.info.project, needed))
        staged = stages.stage_of(folder, self.info.stage) if self.info.stage else None
        upper = (
            self._exits.enter_context(FileTree(staged.upper, needed)) if staged and staged.exists() else None
        )
        self._trees = [tree for tree in (self.project, upper) if tree]
        self._commands: dict[tuple[SessionFolder, int | None], str] = {}
        with self._exits as exits:
            whole = [entry for batch in closing.batches(folder) for entry in batch] if span == WHOLE else []
            self.contents: ContentFinder = exits.enter_context(
                TimelineFinder(self.timeline, span.first, self.project, upper)
            )
            self.contents.learn(whole)
            self.entries = (
                whole if span == WHOLE else spans.entries_of(self.timeline, span, self.project, self.contents)
            )
            self._exits = exits.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    @property
    def since(self) -> float:
        """When its span began."""
        return self.timeline.checkpoints[self.span.first].time

    @property
    def title(self) -> str:
        """Such as `session 1f0c from checkpoint 3 to 5`."""
        first, last = self.span
        reach = (
            f" from checkpoint {first}{'' if last is None else f' to {last}'}" if self.span != WHOLE else ""
        )
        return f"session {self.folder.id}{reach}"

    @cached_property
    def launch_plan(self) -> dict[str, Any] | None:
        """None if the store has lost it."""
        return start_event(self.folder).get("plan")

    @property
    def floor(self) -> FloorPaths:
        """As it was at the launch."""
        return FloorPaths.recorded_in(self.launch_plan or {})

    @cached_property
    def _hidden(self) -> set[str]:
        return hidden_paths(self.launch_plan, self.info.project)

    def is_hidden(self, entry: LedgerEntry) -> bool:
        ends = filter(None, (entry.path, entry.origin, entry.moved_to)) if self._hidden else ()
        return any(is_below_any(path, self._hidden) for path in ends)

    def command(self, process: int | None, folder: SessionFolder | None = None) -> str | None:
        key = (folder := folder or self.folder, process)
        if process is not None and key not in self._commands:
            with suppress(DamagedError, StopIteration, ValueError, KeyError), Store(folder) as store:
                self._commands[key] = command_of(store, process, 80)
        return self._commands.get(key)

    def cause(self, entry: LedgerEntry) -> str | None:
        """The last command to change it, with its number."""
        return (command := self.command(entry.process)) and f"[{entry.process}] {command}"

    def selection(self, given: Sequence[str]) -> Callable[[str], bool]:
        """Says which paths lie at or below those that the user gave. With none given, all do."""
        wanted = {self.relative(path): path for path in given}
        if not wanted:
            return lambda _: True
        changed = {p for entry in self.entries if entry.changed for p in (entry.path, *parents(entry.path))}
        for path in wanted.keys() - changed - {TOP}:
            if is_outside(path) and not any(map(is_outside, changed)):
                raise SandboxError(f"{wanted[path]} is outside the project, {self.info.project}")
            raise SandboxError(f"{self.title} changed nothing at {wanted[path]}; see `sandbox diff --stat`")
        return lambda path: (
            path in wanted
            or not wanted.keys().isdisjoint(parents(path))
            or (TOP in wanted and not is_outside(path))
        )

    def claim(self, is_paused: bool = False) -> None:
        """Before the project is changed."""
        if self.running and not is_paused:
            rewind = "" if self.info.stage else "; `undo --to 0` takes it back to its start while it runs"
            raise SandboxError(
                f"session {self.folder.id} is still running; wait for it, or `sandbox stop` it{rewind}"
            )
        try:
            self._exits.callback(os.close, locks.hold(f"{self.folder.path}/edits.lock", wait=False))
        except BlockingIOError:
            raise SandboxError(f"another undo or apply of session {self.folder.id} is under way") from None

    def close_with(self, close: Callable[[], object]) -> None:
        self._exits.callback(close)

    def hold(self, lock: str) -> None:
        self._exits.callback(os.close, locks.hold(lock))

    def rest(self) -> None:
        """Gives closed folders their modes back, as before a question that may never be answered."""
        for tree in self._trees:
            tree.release()

    def relative(self, given: str) -> str:
        """A path as the user gave it, from the project."""
        if not given:
            raise SandboxError("--path is empty; name a file or folder, or leave it out to take them all")
        project = self.info.project
        inside = os.path.commonpath([os.getcwd(), project]) == project
        path = os.path.normpath(os.path.join(os.getcwd() if inside else project, given))
        # The way to the project may lead through links, but none inside it is followed.
        for top in reversed([path, *parents(path)]):
            if os.path.realpath(top) == project:
                return os.path.relpath(path, top)
        return os.path.relpath(
            os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path)), project
        )


def hidden_paths(launch_plan: dict[str, Any] | None, project: str) -> set[str]:
    return {os.path.relpath(path, project) for path in (launch_plan or {}).get("hidden", ())}


def is_below_any(path: str, tops: set[str]) -> bool:
    """Or is one of them."""
    return bool(tops) and not tops.isdisjoint((path, *parents(path)))


def with_companions(
    entries: Iterable[LedgerEntry],
    is_chosen: Callable[[str], bool],
    goal: Callable[[LedgerEntry], FileState | None],
) -> set[str]:
    """The chosen paths, the other ends of their renames, and the folders that must be made to hold them."""
    by_path = {entry.path: entry for entry in entries}
    chosen = set(filter(is_chosen, by_path))
    if len(chosen) == len(by_path):
        return chosen
    ends = (by_path[path].origin or by_path[path].moved_to for path in chosen)
    chosen |= {end for end in ends if end in by_path}
    for parent in {parent for path in chosen if goal(by_path[path]) for parent in parents(path)}:
        entry = by_path.get(parent)
        if entry and not (is_folder(entry.before) and is_folder(entry.after)):
            chosen.add(parent)
    return chosen
