"""Who changed which path, from the session's events."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from sandbox.changes.ledger import Entry
from sandbox.changes.tree import TOP, is_file, parents, split
from sandbox.record.sessions import SessionFolder
from sandbox.record.store import DamagedError, Store, parse_lines


class Act(NamedTuple):
    """One change to the project that happened, or may have."""

    seq: int
    action: str
    process: int | None
    path: str
    target: str | None  # a rename's new path, or the file that a hard link names
    moves_folder: bool
    late: bool  # found by the closing pass


class Trail:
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

    def add(self, act: Act) -> None:
        if act.action == "link" and act.target:
            if (file := self._files.get(act.target, act.target)) in self._wanted:
                self._files[act.path] = file
        elif act.action in ("delete", "rename"):
            self._files.pop(act.target or "", None)
            if (moved := self._files.pop(act.path, None)) and act.target:
                self._files[act.target] = moved
        elif act.path in self._files and act.process is not None:
            self.writers[self._files[act.path]] = act.process


def acts(folder: SessionFolder, project: str, marked: str = "") -> Iterator[Act]:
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
                    yield Act(event["seq"], action, event["process"], path, target, moves, "found" in event)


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
    for act in acts(folder, project, '"process":null'):
        yield act.action, act.path
        if act.action == "rename" and act.target:
            yield "create", act.target


def follow(folder: SessionFolder, project: str, entries: list[Entry]) -> dict[str, Trail]:
    """Sets each entry's `process`: the last to change the path, another name of it, or a folder above."""
    wanted = {entry.path for entry in entries}
    above: set[str] = set()
    trails: dict[str, Trail] = {}
    moves: dict[str, tuple[int, int]] = {}
    links = _NewLinks(wanted)
    for act in acts(folder, project):
        links.add(act)
        for path in (act.path, act.target) if act.action == "rename" and act.target else (act.path,):
            if path in wanted:
                _extend(trails.get(path) or trails.setdefault(path, Trail(act.action)), act)
            if act.moves_folder and act.process is not None:
                above = above or _folders_above(wanted)
                if path in above:
                    moves[path] = (act.seq, act.process)
    last_moves: dict[str, tuple[int, int]] = {}
    for entry in entries:
        trail = trails.get(entry.path)
        entry.process = (trail.process if trail else None) or links.writers.get(entry.path)
        if moves:
            parent = split(entry.path)[0]
            if parent not in last_moves:
                last_moves[parent] = max(moves.get(path, (0, 0)) for path in (parent, *parents(parent)))
            if trail and last_moves[parent][0]:
                trail.first = "rename"
            if last_moves[parent][0] > (trail.seq if trail else 0):
                entry.process = last_moves[parent][1]
    if nameless := [e for e in entries if e.process is None and is_file(e.after) and e.owner != "unknown"]:
        files = ((s, e.process) for e in entries if e.process for s in (e.before, e.after))
        by_inode = {state.inode: process for state, process in files if state and is_file(state)}
        for entry in nameless:
            entry.process = by_inode.get(entry.after.inode) if entry.after else None
    return trails


def _folders_above(paths: set[str]) -> set[str]:
    return {above for folder in {split(path)[0] for path in paths} for above in (folder, *parents(folder))}


def _extend(trail: Trail, act: Act) -> None:
    if act.process is not None:
        trail.seq, trail.process = act.seq, act.process
    elif act.late:
        pass  # it may as well have been written through another of its names
    elif trail.seq:
        trail.stranger_after = True
    else:
        trail.stranger_before = True
