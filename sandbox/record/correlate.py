"""Joins who tried (paused calls) with what happened (inotify). It does no I/O."""

from collections.abc import Iterator
from os import fsdecode
from typing import Any

from sandbox.core.ipc.events import Actor, Event, Outcome, gap
from sandbox.core.ipc.notes import ACTIONS, EFFECTS, UNWATCHED, Batch, Watching
from sandbox.core.linux import inotify

PATIENCE_NS = 2_000_000_000  # for the effect of a call whose thread has been silent since
_OVERFLOWED = -2  # in place of a watch
_ECHO_NS = 500_000_000
_MOST_OPEN = 20_000

WatchedName = tuple[int, bytes]  # a watch and a name


class _Attempt:
    __slots__ = ("act", "actor", "area", "extra", "key", "likely", "outcome", "path", "time", "wrote")

    def __init__(self, note: tuple[Any, ...]) -> None:
        self.time: int = note[0]
        self.actor: Actor | None = note[2]
        self.act: str = note[3]
        self.key: WatchedName = note[4:6]
        self.path: str = fsdecode(note[6])
        self.area: str = note[7]
        self.likely: bool = note[8]
        self.extra: dict[str, Any] = note[9] or {}
        self.outcome: Outcome | None = None
        self.wrote = False

    def event(self, action: str, outcome: Outcome, time: int) -> Event:
        return Event(
            time, "file", action, outcome, self.actor, {"path": self.path, "area": self.area, **self.extra}
        )


class Correlator:
    def __init__(self) -> None:
        self.folders: dict[int, str] = {}  # the project's, by watch
        self._waiting: list[_Attempt] = []
        self._by_key: dict[WatchedName, list[_Attempt]] = {}
        self._last_of_thread: dict[int, _Attempt] = {}
        self._writers: dict[WatchedName, list[_Attempt]] = {}  # who has each file open for writing
        self._altered: set[WatchedName] = (
            set()
        )  # by calls whose merged or repeated events may still be on their way
        self._unfinished: list[tuple[WatchedName, int]] = []
        self._last_unclaimed: dict[WatchedName, str] = {}
        self._moving: tuple[int, WatchedName, bool] | None = None
        self._coming_back: tuple[WatchedName, WatchedName] | None = None  # the second move of an exchange
        self._found: list[Event] = []
        # Writes to files opened in an earlier batch. Those before any move precede this batch's attempts.
        self._overdue: list[Event] = []
        self._any_moved = False
        self._unwatched = {UNWATCHED}
        self._without_watch = 0

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting or self._moving)

    def feed(self, batch: Batch, now: int) -> Iterator[Event]:
        """Events come in the order of their attempts, as soon as the outcome is known."""
        line: list[_Attempt | Event] = [*self._waiting]
        # A run of changes can be confirmed by one event while its last call has yet to cause its own.
        recent = self._altered = {key for key, time in self._unfinished if now - time < _ECHO_NS}
        last, by_key = self._last_of_thread, self._by_key
        for note in batch.notes:
            if type(note) is tuple:
                line.append(attempt := _Attempt(note))
                by_key.setdefault(attempt.key, []).append(attempt)
                if attempt.act == "attributes":
                    recent.add(attempt.key)
                last[note[1]] = attempt
            elif type(note) is int:
                last.pop(note, None)
            elif type(note) is Watching:
                self.folders[note.watch] = fsdecode(note.folder)
            else:
                line.append(note)
        for watch, mask, cookie, name in inotify.parse(batch.effects):
            self._effect((watch, name), mask, cookie, now)
        if not batch.effects:
            self._moved_away(now)

        # Only the last call of a thread can still be under way.
        self._unfinished = [(a.key, a.time) for a in last.values() if a.act == "attributes"]
        self._last_of_thread = {
            tid: a for tid, a in last.items() if not a.outcome and now - a.time < PATIENCE_NS
        }
        under_way, slow = set(self._last_of_thread.values()), set(last.values())
        self._waiting, self._by_key = [], {}
        yield from self._overdue
        self._overdue, self._any_moved = [], False
        for item in line:
            if not isinstance(item, _Attempt):
                yield item
            elif item in under_way:
                self._waiting.append(item)
                self._by_key.setdefault(item.key, []).append(item)
            else:
                yield from self._conclude(item, item in slow)
        yield from self._found
        self._found = []
        self._unwatched = {UNWATCHED} | self._unwatched & {attempt.key[0] for attempt in self._waiting}

    def finish(self, now: int) -> Iterator[Event]:
        self._last_of_thread.clear()
        yield from self.feed(Batch([], b""), now)
        if self._without_watch:
            yield gap(
                "file calls are unconfirmed, because their folder had no inotify watch", self._without_watch
            )

    def _conclude(self, attempt: _Attempt, slow: bool) -> Iterator[Event]:
        outcome = attempt.outcome
        if outcome is None:
            # An open for writing may have its effect much later, or through mmap. Setting the
            # access time alone has none that we watch for.
            unknown = (
                slow or attempt.key[0] in self._unwatched or attempt.act in ("write", "attributes", "read")
            )
            unknown = unknown or attempt.key[0] == _OVERFLOWED
            outcome = "unconfirmed" if attempt.likely and unknown else "failed"
            self._without_watch += attempt.likely and attempt.key[0] in self._unwatched
            if attempt.act == "write" and attempt.likely:
                self._opened(attempt)
        attempt.outcome = outcome
        yield attempt.event(ACTIONS[attempt.act], outcome, attempt.time)
        if attempt.wrote and attempt.act == "create":
            yield attempt.event("write", "done", attempt.time)
        attempt.time = 0  # it has been told, so a later write is an event of its own

    def _effect(self, key: WatchedName, mask: int, cookie: int, now: int) -> None:
        if self._moving and cookie != self._moving[0]:
            self._moved_away(now)
        is_folder = bool(mask & inotify.IS_FOLDER)
        if mask & inotify.CREATE:
            if attempt := self._claim(key, mask):
                if attempt.act == "create":
                    self._opened(attempt)
            else:
                self._unclaimed(key, "mkdir" if is_folder else "create", now)
        elif mask & inotify.MODIFY:
            self._modified(key, now)
        elif mask & inotify.CLOSE_WRITE:
            self._closed(key)
        elif mask & (inotify.ATTRIB | inotify.OPEN):
            # The kernel merges equal events that follow each other, so one confirms a whole run.
            mask &= ~inotify.IS_FOLDER
            if not self._claim(key, mask, every=True) and mask & inotify.ATTRIB and key[1]:
                self._unclaimed(key, "attributes", now)
        elif mask & inotify.DELETE:
            self._writers.pop(key, None)
            self._last_unclaimed.pop(key, None)
            if attempt := self._claim(key, inotify.DELETE):
                attempt.extra = {"folder": True} if is_folder else attempt.extra
            else:
                self._unclaimed(key, "delete", now, is_folder)
        elif mask & inotify.MOVED_FROM:
            self._moving, self._any_moved = (cookie, key, is_folder), True
        elif mask & inotify.MOVED_TO:
            self._moved_to(key, is_folder, now)
        elif mask & (inotify.IGNORED | inotify.OVERFLOW):
            self._lost(key[0], bool(mask & inotify.OVERFLOW))

    def _claim(self, key: WatchedName, mask: int, every: bool = False) -> _Attempt | None:
        claimed = doubtful = None
        for attempt in self._by_key.get(key, ()):
            if attempt.outcome is None and EFFECTS[attempt.act] == mask:
                if attempt.likely:
                    attempt.outcome, claimed = "done", attempt
                    if not every:
                        break
                elif not every:
                    doubtful = attempt
        if doubtful and not claimed:
            doubtful.outcome, claimed = "done", doubtful
        return claimed

    def _opened(self, attempt: _Attempt) -> None:
        writers = self._writers.setdefault(attempt.key, [])
        writers[:] = [*writers[-7:], attempt]
        if len(self._writers) > _MOST_OPEN:
            del self._writers[next(iter(self._writers))]

    def _modified(self, key: WatchedName, now: int) -> None:
        writer = self._writers[key][-1] if key in self._writers else None
        if writer and writer.time:  # opened in this very batch, and not closed since
            writer.wrote = True
        elif attempt := self._claim(key, inotify.MODIFY):
            attempt.wrote = True
            if attempt.act == "write":
                self._opened(attempt)
        elif writer:
            if not writer.wrote:
                writer.wrote = True
                (self._found if self._any_moved else self._overdue).append(writer.event("write", "done", now))
        elif not self._claim(key, inotify.ATTRIB):  # setting the modification time alone
            self._unclaimed(key, "write", now)

    def _closed(self, key: WatchedName) -> None:
        writers = self._writers.get(key)
        if not (writers and writers[-1].time):
            # Opened and closed with no write(2) between: left alone, or changed through mmap.
            for attempt in self._by_key.get(key, ()):
                if attempt.outcome is None and attempt.act == "write" and attempt.likely:
                    attempt.outcome = "unconfirmed"
                    return
        if writers:
            writers.pop()
            if not writers:
                del self._writers[key]
        self._last_unclaimed.pop(key, None)

    def _moved_to(self, key: WatchedName, is_folder: bool, now: int) -> None:
        if self._moving is None:
            self._unclaimed(key, "mkdir" if is_folder else "create", now)
            return
        _, source, _ = self._moving
        self._moving = None
        if self._coming_back == (source, key):
            self._coming_back = None
            return
        old, new = self._path(source), self._path(key)
        attempt = self._claim_move(source, key[1], new)
        exchange = attempt is not None and "exchange" in attempt.extra
        self._coming_back = (key, source) if exchange else None
        if (writers := self._writers.pop(source, None)) and new:
            self._writers[key] = writers
            for writer in writers:
                writer.path = writer.path if writer.time else new
        if old and new and (is_folder or exchange):
            self._folders_moved({old: new, new: old} if exchange else {old: new})
        if not attempt:  # with no new path, it has left the project
            self._unclaimed(source, "rename" if new else "delete", now, is_folder, new)

    def _claim_move(self, source: WatchedName, name: bytes, new: str | None) -> _Attempt | None:
        """By its target too: an earlier rename of the same source may have failed."""
        ending = "/" + fsdecode(name)
        renames = [a for a in self._by_key.get(source, ()) if a.outcome is None and a.act == "rename"]
        fitting = [a for a in renames if a.extra["target"].endswith(ending)]
        attempt = min(fitting, key=lambda a: (a.extra["target"] != new, not a.likely), default=None)
        if attempt:
            attempt.outcome = "done"
        return attempt

    def _moved_away(self, now: int) -> None:
        """To a folder that has no watch."""
        if self._moving:
            _, source, is_folder = self._moving
            self._moving = None
            if not self._claim(source, inotify.MOVED_FROM):
                self._unclaimed(source, "delete", now, is_folder)

    def _folders_moved(self, moves: dict[str, str]) -> None:
        for watch, folder in self.folders.items():
            for old, new in moves.items():
                if folder == old or folder.startswith(old + "/"):
                    self.folders[watch] = new + folder[len(old) :]

    def _lost(self, watch: int, overflow: bool) -> None:
        self.folders.pop(watch, None)
        if overflow:
            unknown = [a for attempts in self._by_key.values() for a in attempts if a.outcome is None]
            for attempt in unknown:
                attempt.key = (_OVERFLOWED, b"")
            self._found.append(
                gap("the inotify queue overflowed, so some file calls are unconfirmed", len(unknown))
            )
        else:
            self._unwatched.add(watch)

    def _path(self, key: WatchedName) -> str | None:
        folder = self.folders.get(key[0])
        return None if folder is None else f"{folder}/{fsdecode(key[1])}" if key[1] else folder

    def _unclaimed(
        self, key: WatchedName, action: str, now: int, is_folder: bool = False, target: str | None = None
    ) -> None:
        """The user's own edit, or a call that raced the observer. Only the project's are recorded."""
        path = self._path(key)
        if path is None:
            return
        if action in ("write", "attributes"):
            if key in self._altered or self._last_unclaimed.get(key) == action:
                return
            if len(self._last_unclaimed) > _MOST_OPEN:
                self._last_unclaimed.clear()
            self._last_unclaimed[key] = action
        fields: dict[str, Any] = {"path": path, "area": "project"}
        if target:
            fields["target"] = target
        if is_folder:
            fields["folder"] = True
        self._found.append(Event(now, "file", action, "done", None, fields))
