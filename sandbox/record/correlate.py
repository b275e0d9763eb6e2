"""Joins who tried (paused calls) with what happened (inotify). It does no I/O.

A paused call names the process and not the result. inotify names the result and no process. Both give a
folder's watch and a name in it, and an attempt always arrives before its effect or in the same batch.
So an effect confirms the oldest open attempt on that name that could have caused it.

For `sed -i f`, the attempts `create sedX` and `rename sedX f` meet CREATE, MODIFY, CLOSE_WRITE, MOVED_FROM
and MOVED_TO, and become the events create, write and rename, each `done` by sed.

An attempt with no effect has `failed` once its thread has gone on, and is `unconfirmed` where the effect
could have been missed. An effect with no attempt is recorded with no process: it may be the user's own.
"""

from collections import deque
from collections.abc import Iterator
from os import fsdecode

from sandbox.core.ipc.events import Event, FileAction, FileEvent, Gap, Outcome
from sandbox.core.ipc.notes import ACTS, UNWATCHED, Attempt, Batch, CallOver, MaskOpened, Watching
from sandbox.core.linux import inotify

PATIENCE_NS = 2_000_000_000  # for the effect of a call whose thread has been silent since
_OVERFLOWED = -2  # in place of a watch
_ECHO_NS = 500_000_000
_MOST_OPEN = 20_000

WatchedName = tuple[int, str]  # a watch and a name


class _Pending:
    """An attempt, and what has become of it so far."""

    __slots__ = ("act", "is_folder", "key", "likely", "note", "outcome", "path", "told", "wrote")

    def __init__(self, note: Attempt) -> None:
        self.note, self.act, self.likely, self.path = note, note.act, note.likely, note.path
        self.key: WatchedName = (note.watch, "" if note.watches_itself else note.path.rpartition("/")[2])
        self.outcome: Outcome | None = None
        self.wrote = self.is_folder = False
        self.told = False  # its event has gone out, so a later write is an event of its own

    def event(self, action: FileAction, outcome: Outcome, time: int) -> FileEvent:
        note = self.note
        event = FileEvent(action, self.path, note.area, time_ns=time, outcome=outcome, actor=note.actor)
        event.folder = self.is_folder or None
        return note.target.added_to(event) if note.target else event


class Correlator:
    def __init__(self) -> None:
        self.folders: dict[int, str] = {}  # the project's, by watch
        self.opened_masks: deque[MaskOpened] = deque()  # for the caller to take
        self._waiting: list[_Pending] = []
        self._by_key: dict[WatchedName, list[_Pending]] = {}
        self._last_of_thread: dict[int, _Pending] = {}
        self._writers: dict[WatchedName, list[_Pending]] = {}  # who has each file open for writing
        # By calls whose merged or repeated events may still be on their way.
        self._altered: set[WatchedName] = set()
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
        self._removals: set[str] | None = None  # of this batch, once needed

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting or self._moving)

    def feed(self, batch: Batch, now: int) -> Iterator[Event]:
        """Events come in the order of their attempts, as soon as the outcome is known."""
        line: list[_Pending | Event] = [*self._waiting]
        # A run of changes can be confirmed by one event while its last call has yet to cause its own.
        recent = self._altered = {key for key, time in self._unfinished if now - time < _ECHO_NS}
        last, by_key, self._removals = self._last_of_thread, self._by_key, None
        for note in batch.notes:
            if isinstance(note, Attempt):
                line.append(attempt := _Pending(note))
                by_key.setdefault(attempt.key, []).append(attempt)
                if attempt.act == "attributes":
                    recent.add(attempt.key)
                last[note.thread] = attempt
            elif isinstance(note, CallOver):
                last.pop(note.thread, None)
            elif isinstance(note, Watching):
                self.folders[note.watch] = note.folder
            elif isinstance(note, MaskOpened):
                self.opened_masks.append(note)
            else:
                line.append(note)
        for watch, mask, cookie, name in inotify.parse(batch.effects):
            self._effect((watch, fsdecode(name)), mask, cookie, now)
        if not batch.effects:
            self._moved_away(now)

        # Only the last call of a thread can still be under way.
        self._unfinished = [(a.key, a.note.time_ns) for a in last.values() if a.act == "attributes"]
        self._last_of_thread = {
            tid: a for tid, a in last.items() if not a.outcome and now - a.note.time_ns < PATIENCE_NS
        }
        under_way, slow = set(self._last_of_thread.values()), set(last.values())
        self._waiting, self._by_key = [], {}
        yield from self._overdue
        self._overdue, self._any_moved = [], False
        for item in line:
            if not isinstance(item, _Pending):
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
        yield from self.feed(Batch([]), now)
        if self._without_watch:
            yield Gap(
                "file calls are unconfirmed, because their folder had no inotify watch", self._without_watch
            )

    def _conclude(self, attempt: _Pending, slow: bool) -> Iterator[Event]:
        outcome = attempt.outcome
        if outcome is None:
            # An open for writing may have its effect much later, or through mmap. Setting the
            # access time alone has none that we watch for.
            is_unheard = attempt.key[0] in self._unwatched or attempt.key[0] == _OVERFLOWED
            unknown = slow or is_unheard or attempt.act in ("write", "attributes", "read")
            outcome = "unconfirmed" if attempt.likely and unknown else "failed"
            if attempt.likely and attempt.key[0] in self._unwatched:
                # The sandbox's own folders are neither compared nor undone, so nothing is lost there.
                self._without_watch += attempt.note.area not in ("scratch", "home")
            if attempt.act == "write" and attempt.likely:
                self._opened(attempt)
        attempt.outcome = outcome
        yield attempt.event(ACTS[attempt.act][0], outcome, attempt.note.time_ns)
        if attempt.wrote and attempt.act == "create":
            yield attempt.event("write", "done", attempt.note.time_ns)
        attempt.told = True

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
                attempt.is_folder = is_folder
            else:
                self._unclaimed(key, "delete", now, is_folder)
        elif mask & inotify.MOVED_FROM:
            self._moving, self._any_moved = (cookie, key, is_folder), True
        elif mask & inotify.MOVED_TO:
            self._moved_to(key, is_folder, now)
        elif mask & (inotify.IGNORED | inotify.OVERFLOW):
            self._lost(key[0], bool(mask & inotify.OVERFLOW))

    def _claim(self, key: WatchedName, mask: int, every: bool = False) -> _Pending | None:
        claimed = doubtful = None
        for attempt in self._by_key.get(key, ()):
            if attempt.outcome is None and ACTS[attempt.act][1] == mask:
                if attempt.likely:
                    attempt.outcome, claimed = "done", attempt
                    if not every:
                        break
                elif not every:
                    doubtful = attempt
        if doubtful and not claimed:
            doubtful.outcome, claimed = "done", doubtful
        return claimed

    def _opened(self, attempt: _Pending) -> None:
        writers = self._writers.setdefault(attempt.key, [])
        writers[:] = [*writers[-7:], attempt]
        if len(self._writers) > _MOST_OPEN:
            del self._writers[next(iter(self._writers))]

    def _modified(self, key: WatchedName, now: int) -> None:
        writer = self._writers[key][-1] if key in self._writers else None
        if writer and not writer.told:  # opened in this very batch, and not closed since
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
        if not (writers and not writers[-1].told):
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
        exchange = bool(attempt and attempt.note.target and attempt.note.target.exchange)
        self._coming_back = (key, source) if exchange else None
        if (writers := self._writers.pop(source, None)) and new:
            self._writers[key] = writers
            for writer in writers:
                writer.path = new if writer.told else writer.path
        if old and new and (is_folder or exchange):
            self._folders_moved({old: new, new: old} if exchange else {old: new})
        if not attempt:  # with no new path, it has left the project
            self._unclaimed(source, "rename" if new else "delete", now, is_folder, new)

    def _claim_move(self, source: WatchedName, name: str, new: str | None) -> _Pending | None:
        """By its target too: an earlier rename of the same source may have failed."""
        targets = {
            a: a.note.target.path
            for a in self._by_key.get(source, ())
            if a.outcome is None and a.act == "rename" and a.note.target
        }
        fitting = [a for a, target in targets.items() if target.endswith("/" + name)]
        attempt = min(fitting, key=lambda a: (targets[a] != new, not a.likely), default=None)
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
        folder = self.folders.pop(watch, None)
        if overflow:
            unknown = [a for attempts in self._by_key.values() for a in attempts if a.outcome is None]
            for attempt in unknown:
                attempt.key = (_OVERFLOWED, "")
            self._found.append(
                Gap("the inotify queue overflowed, so some file calls are unconfirmed", len(unknown))
            )
        elif not self._is_being_removed(folder):  # else its watch has lasted for as long as it did
            self._unwatched.add(watch)

    def _is_being_removed(self, folder: str | None) -> bool:
        if self._removals is None:
            attempts = (a for each in self._by_key.values() for a in each)
            self._removals = {a.path for a in attempts if a.act == "delete" and a.likely}
        return folder in self._removals

    def _path(self, key: WatchedName) -> str | None:
        folder = self.folders.get(key[0])
        return None if folder is None else f"{folder}/{key[1]}" if key[1] else folder

    def _unclaimed(
        self,
        key: WatchedName,
        action: FileAction,
        now: int,
        is_folder: bool = False,
        target: str | None = None,
    ) -> None:
        """The user's own edit, or a call that raced the observer. Only the project's are recorded."""
        path = self._path(key)
        if path is None:
            return
        if action in ("write", "attributes"):
            if key[1][:1] == "#" and key[1][1:].isdecimal():
                return  # the kernel's name for an O_TMPFILE that is not linked yet
            if key in self._altered or self._last_unclaimed.get(key) == action:
                return
            if len(self._last_unclaimed) > _MOST_OPEN:
                self._last_unclaimed.clear()
            self._last_unclaimed[key] = action
        self._found.append(
            FileEvent(action, path, "project", target=target, folder=is_folder or None, time_ns=now)
        )
