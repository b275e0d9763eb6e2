"""Who changed which path, from the session's events."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import msgspec

from sandbox.changes.versions.ledger import LedgerEntry
from sandbox.changes.versions.state import is_file
from sandbox.changes.versions.tree import parents, split
from sandbox.record.sessions import SessionFolder
from sandbox.record.store import DamagedError, Store, parse_lines


class _EventFields(msgspec.Struct, gc=False):
    """What is needed of a stored event. The decoder steps over the rest, which is most of the line."""

    seq: int
    kind: str
    action: str
    outcome: str
    process: int | None
    # Events of other kinds may use these names for other things.
    path: Any = None
    area: Any = None
    target: Any = None
    symbolic: Any = None
    folder: Any = None
    exchange: Any = None
    found: Any = None
    replaced: Any = None


class FileOperation(NamedTuple):
    """One change to the project that happened, or may have."""

    seq: int
    action: str
    process: int | None
    path: str
    target: str | None  # a rename's new path, or the file that a hard link names
    moves_folder: bool
    late: bool  # found by the closing pass
    replaced: bool  # a rename's new path held something


class PathHistory:
    """What the events say of one path."""

    __slots__ = ("existed", "first", "process", "seq", "stranger_after", "stranger_before")

    def __init__(self, first: str, existed: bool = False) -> None:
        self.first = first  # action
        self.existed = existed  # when that was taken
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


def file_operations(
    folder: SessionFolder, project: str, unexplained: bool = False, granted: bool = False
) -> Iterator[FileOperation]:
    """`unexplained` keeps those with no known process, and `granted` adds those in granted folders.

    DamagedError comes after those before the damage.
    """
    prefix = project.rstrip("/") + "/"

    def relative(path: str) -> str | None:
        if path.startswith(prefix):
            return path[len(prefix) :]
        is_wanted = path == project or (granted and event.area == "granted")
        return os.path.relpath(path, project) if is_wanted else None

    last = None
    with Store(folder) as store:
        for event in _changes(store, unexplained):
            what = (event.action, event.process, event.path, event.found)
            if what == last and event.action in ("write", "attributes"):
                continue  # it tells nothing new
            last = what
            if path := relative(event.path):
                target = relative(event.target) if event.target and not event.symbolic else None
                moves = event.action == "rename" and bool(event.folder or event.exchange)
                late = event.found is not None
                yield FileOperation(
                    event.seq, event.action, event.process, path, target, moves, late, bool(event.replaced)
                )


def _changes(store: Store, unexplained: bool) -> Iterator[_EventFields]:
    rows = store.query("SELECT CAST(line AS BLOB) FROM events ORDER BY seq")
    while lines := [line for (line,) in islice(rows, 500)]:
        try:
            events: list[_EventFields] = parse_lines(lines, list[_EventFields])
        except ValueError:
            raise DamagedError(store.folder, "an event cannot be read") from None
        yield from [
            event
            for event in events
            if (event.process is None or not unexplained)
            and event.kind == "file"
            and event.action != "read"
            and event.outcome not in ("blocked", "failed")
        ]


def unexplained(folder: SessionFolder, project: str) -> Iterator[tuple[str, str]]:
    """Each change that has no known process, as an action and a path."""
    with suppress(DamagedError):  # `follow` tells of it
        for operation in file_operations(folder, project, unexplained=True):
            yield operation.action, operation.path
            if operation.action == "rename" and operation.target:
                yield "create", operation.target


def follow(
    folder: SessionFolder, project: str, entries: list[LedgerEntry]
) -> tuple[dict[str, PathHistory], bool]:
    """Sets each entry's `process`: the last to change the path, another name of it, or a folder above.

    Returns what the events say of each path, and whether all of them could be read.
    """
    wanted = {entry.path for entry in entries}
    above: set[str] = set()
    histories: dict[str, PathHistory] = {}
    moves: dict[str, tuple[int, int]] = {}
    links = _NewLinks(wanted)
    is_whole = False
    with suppress(DamagedError):
        for operation in file_operations(folder, project):
            links.add(operation)
            new_name = operation.target if operation.action == "rename" else None
            for path in (operation.path, new_name) if new_name else (operation.path,):
                if path in wanted:
                    if path not in histories:
                        histories[path] = PathHistory(operation.action, _existed(path, operation))
                    _extend(histories[path], operation)
                if operation.moves_folder and operation.process is not None:
                    above = above or _folders_above(wanted)
                    if path in above:
                        moves[path] = (operation.seq, operation.process)
        is_whole = True
    last_moves: dict[str, tuple[int, int]] = {}
    for entry in entries:
        history = histories.get(entry.path)
        entry.process = (history.process if history else None) or links.writers.get(entry.path)
        if moves:
            parent = split(entry.path)[0]
            if parent not in last_moves:
                last_moves[parent] = max(moves.get(path, (0, 0)) for path in (parent, *parents(parent)))
            if history and last_moves[parent][0]:
                history.first, history.existed = "rename", False
            if last_moves[parent][0] > (history.seq if history else 0):
                entry.process = last_moves[parent][1]
    if nameless := [e for e in entries if e.process is None and is_file(e.after) and e.owner != "unknown"]:
        files = ((s, e.process) for e in entries if e.process for s in (e.before, e.after))
        by_inode = {state.inode: process for state, process in files if state and is_file(state)}
        for entry in nameless:
            entry.process = by_inode.get(entry.after.inode) if entry.after else None
    return histories, is_whole


def _folders_above(paths: set[str]) -> set[str]:
    return {above for folder in {split(path)[0] for path in paths} for above in (folder, *parents(folder))}


def _existed(path: str, operation: FileOperation) -> bool:
    if operation.action == "rename":
        return path == operation.path or operation.replaced
    return operation.action in ("write", "delete", "attributes")


def _extend(history: PathHistory, operation: FileOperation) -> None:
    if operation.process is not None:
        history.seq, history.process = operation.seq, operation.process
    elif operation.late:
        pass  # it may as well have been written through another of its names
    elif history.seq:
        history.stranger_after = True
    else:
        history.stranger_before = True
