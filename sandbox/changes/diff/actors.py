"""Who changed which path, from the session's events."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.tree import TOP, is_file, parents, split
from sandbox.record.sessions import SessionFolder
from sandbox.record.store import DamagedError, Store, parse_lines


class FileOperation(NamedTuple):
    """One change to the project that happened, or may have."""

    seq: int
    action: str
    process: int | None
    path: str
    target: str | None  # a rename's new path, or the file that a hard link names
    moves_folder: bool
    late: bool  # found by the closing pass


class PathHistory:
    """What the events say of one path."""

    __slots__ = ("first", "process", "seq", "stranger_after", "stranger_before")

    def __init__(self, first: str) -> None:
        self.first = first  # action
        self.seq = 0
        self.process: int | None = None
        self.stranger_before = self.stranger_after = False


class _NewLinks:
    """Who changed a file through a hard link that the session made, and may have removed again."""

    def __init__(self, wanted: set[str]) -> None:
        self.writers: dict[str, int] = {}
        self._wanted = wanted
        self._files: dict[str, str] = {}  # by the link's path

    def add(self, operation: FileOperation) -> None:
        if operation.action == "link" and operation.target:
            if (file := self._files.get(operation.target, operation.target)) in self._wanted:
                self._files[operation.path] = file
        elif operation.action in ("delete", "rename"):
            self._files.pop(operation.target or "", None)
            if (moved := self._files.pop(operation.path, None)) and operation.target:
                self._files[operation.target] = moved
        elif operation.path in self._files and operation.process is not None:
            self.writers[self._files[operation.path]] = operation.process


def file_operations(folder: SessionFolder, project: str, marked: str = "") -> Iterator[FileOperation]:
    """Of the events whose line holds `marked`. A damaged store gives those before the damage."""
    prefix = project.rstrip("/") + "/"

    def relative(path: str) -> str | None:
        return path[len(prefix) :] if path.startswith(prefix) else TOP if path == project else None

    with suppress(DamagedError, ValueError), Store(folder) as store:
        lines = _changes(store.query("SELECT line FROM events ORDER BY seq"), marked)
        while events := parse_lines(islice(lines, 500)):
            for event in events:
                if event["outcome"] not in ("blocked", "failed") and (path := relative(event["path"])):
                    action, target = event["action"], event.get("target")
                    target = relative(target) if target and not event.get("symbolic") else None
                    moves = action == "rename" and bool(event.get("folder") or event.get("exchange"))
                    yield FileOperation(
                        event["seq"], action, event["process"], path, target, moves, "found" in event
                    )


def _changes(rows: Iterable[tuple[str]], marked: str) -> Iterator[str]:
    """Sifted as text, since parsing is what costs. A write tells nothing new right after an event like it."""
    last = ""
    for (line,) in rows:
        head, _, who_and_what = line.partition(',"outcome":')
        if '"kind":"file"' in head and not head.endswith('"read"') and marked in who_and_what:
            if who_and_what != last or not head.endswith(('"write"', '"attributes"')):
                yield line
            last = who_and_what


def unexplained(folder: SessionFolder, project: str) -> Iterator[tuple[str, str]]:
    """Each change that has no known process, as an action and a path."""
    for operation in file_operations(folder, project, '"process":null'):
        yield operation.action, operation.path
        if operation.action == "rename" and operation.target:
            yield "create", operation.target


def follow(folder: SessionFolder, project: str, entries: list[LedgerEntry]) -> dict[str, PathHistory]:
    """Sets each entry's `process`: the last to change the path, another name of it, or a folder above."""
    wanted = {entry.path for entry in entries}
    above: set[str] = set()
    histories: dict[str, PathHistory] = {}
    moves: dict[str, tuple[int, int]] = {}
    links = _NewLinks(wanted)
    for operation in file_operations(folder, project):
        links.add(operation)
        for path in (
            (operation.path, operation.target)
            if operation.action == "rename" and operation.target
            else (operation.path,)
        ):
            if path in wanted:
                _extend(
                    histories.get(path) or histories.setdefault(path, PathHistory(operation.action)),
                    operation,
                )
            if operation.moves_folder and operation.process is not None:
                above = above or _folders_above(wanted)
                if path in above:
                    moves[path] = (operation.seq, operation.process)
    last_moves: dict[str, tuple[int, int]] = {}
    for entry in entries:
        path_history = histories.get(entry.path)
        entry.process = (path_history.process if path_history else None) or links.writers.get(entry.path)
        if moves:
            parent = split(entry.path)[0]
            if parent not in last_moves:
                last_moves[parent] = max(moves.get(path, (0, 0)) for path in (parent, *parents(parent)))
            if path_history and last_moves[parent][0]:
                path_history.first = "rename"
            if last_moves[parent][0] > (path_history.seq if path_history else 0):
                entry.process = last_moves[parent][1]
    if nameless := [e for e in entries if e.process is None and is_file(e.after) and e.owner != "unknown"]:
        files = ((s, e.process) for e in entries if e.process for s in (e.before, e.after))
        by_inode = {state.inode: process for state, process in files if state and is_file(state)}
        for entry in nameless:
            entry.process = by_inode.get(entry.after.inode) if entry.after else None
    return histories


def _folders_above(paths: set[str]) -> set[str]:
    return {above for folder in {split(path)[0] for path in paths} for above in (folder, *parents(folder))}


def _extend(path_history: PathHistory, operation: FileOperation) -> None:
    if operation.process is not None:
        path_history.seq, path_history.process = operation.seq, operation.process
    elif operation.late:
        pass  # it may as well have been written through another of its names
    elif path_history.seq:
        path_history.stranger_after = True
    else:
        path_history.stranger_before = True
