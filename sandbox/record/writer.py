"""Appends to a session's store. The recorder is its only user while the session runs."""

import json
import sqlite3
import time
from array import array
from collections.abc import Iterable, Iterator
from hashlib import sha256
from json.encoder import encode_basestring_ascii as _quote

from sandbox.core.ipc.codec import to_json
from sandbox.core.ipc.events import Actor, Event, Exec, Exit, FileEvent
from sandbox.record.rows import Change, OverwrittenEdit, Sample

STORE_VERSION = 1
MANY_EVENTS = 30_000  # a report reads fewer in less time than its imports take
_MANY_BYTES = 2 << 20

# Each event is stored as the very line that is hashed and printed, so no column can disagree with it.
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE events (seq INTEGER PRIMARY KEY, line TEXT NOT NULL, hash BLOB NOT NULL);
CREATE TABLE samples (time REAL, cpu REAL, memory INTEGER, processes INTEGER);
CREATE TABLE changes (line TEXT NOT NULL);
CREATE TABLE execs (number INTEGER PRIMARY KEY, seq INTEGER NOT NULL);
PRAGMA user_version = {STORE_VERSION};
COMMIT;
"""

_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def chain_start(session_id: str) -> bytes:
    return sha256(f"sandbox session {session_id}".encode()).digest()


def chain_next(head: bytes, line: str) -> bytes:
    return sha256(head + line.encode()).digest()


def replace_changes(database: sqlite3.Connection, changes: Iterable[Change | OverwrittenEdit]) -> None:
    edits: list[tuple[str]] = []

    def lines() -> Iterator[tuple[str]]:
        for change in changes:
            row = (to_json(change._asdict()).decode(),)
            if isinstance(change, Change):
                yield row
            else:
                edits.append(row)

    with database:
        database.execute("DELETE FROM changes")
        database.executemany("INSERT INTO changes VALUES (?)", lines())
        database.execute("DROP TABLE IF EXISTS overwritten")
        if edits:
            database.execute("CREATE TABLE overwritten (line TEXT NOT NULL)")
            database.executemany("INSERT INTO overwritten VALUES (?)", edits)


class Writer:
    def __init__(self, path: str, session_id: str) -> None:
        self.database = sqlite3.connect(path)
        # A killed process loses nothing that it committed; only a power cut can.
        # Rows are only appended, so a small cache serves as well as the usual 2 MB.
        self.database.executescript("PRAGMA synchronous = OFF; PRAGMA cache_size = -256;" + _SCHEMA)
        self.count = self.unconfirmed = 0
        self._notable: list[str] = []  # the lines that a report does more with than count them
        self._notable_bytes = 0
        self.head = chain_start(session_id)
        self._rows: list[tuple[int, str, bytes]] = []
        self._execs: list[tuple[int, int]] = []  # the timeline names a process by the observer's number
        self._seq_of_exec = array("q")
        self._second = (0, "")
        self._actor: Actor | None = None
        self._actor_json = self._spell(None)

    def seq_of(self, exec_number: int | None) -> int | None:
        if exec_number is None or exec_number >= len(self._seq_of_exec):
            return None
        return self._seq_of_exec[exec_number] or None

    def add(self, event: Event) -> None:
        actor = event.actor
        self.count += 1
        if isinstance(event, Exec) and actor:
            self._seq_of_exec.extend([0] * (actor.exec_number + 1 - len(self._seq_of_exec)))
            self._seq_of_exec[actor.exec_number] = self.count
            self._execs.append((actor.exec_number, self.count))
        # Put together by hand, because this runs for every event and most of a line repeats.
        if actor != self._actor:
            self._actor, self._actor_json = actor, self._spell(actor)
        if isinstance(event, FileEvent) and not (event.rule or event.target or event.folder or event.found):
            rest = f',"path":{_quote(event.path)},"area":"{event.area}"}}'
        elif isinstance(event, Exit) and event.status is not None:
            rest = f',"status":{event.status:d}}}'
        elif isinstance(event, Exec):
            rest = "," + _encode(event.details() | {"parent": self.seq_of(event.parent)})[1:]
        else:
            rest = "," + _encode(event.details())[1:]
        line = (
            f'{{"seq":{self.count},"time":"{self._timestamp(event.time_ns)}","kind":"{event.kind}",'
            f'"action":"{event.action}","outcome":"{event.outcome}",{self._actor_json}{rest}'
        )
        if isinstance(event, FileEvent) and event.outcome == "unconfirmed":
            self.unconfirmed += 1
        if not isinstance(event, FileEvent) or event.outcome == "blocked" or event.area == "granted":
            self._notable.append(line)
            self._notable_bytes += len(line)
        self.head = chain_next(self.head, line)
        self._rows.append((self.count, line, self.head))

    @property
    def is_long(self) -> bool:
        return self.count >= MANY_EVENTS or self._notable_bytes > _MANY_BYTES

    def take_notable(self) -> list[str]:
        lines, self._notable = self._notable, []
        return lines

    def sample(self, sample: Sample) -> None:
        self.database.execute("INSERT INTO samples VALUES (?, ?, ?, ?)", sample)

    def commit(self) -> None:
        with self.database:
            self.database.executemany("INSERT INTO events VALUES (?, ?, ?)", self._rows)
            if self._execs:
                self.database.executemany("INSERT OR REPLACE INTO execs VALUES (?, ?)", self._execs)
        self._rows.clear()
        self._execs.clear()

    def close(self) -> None:
        self.commit()
        self.database.close()

    def _spell(self, actor: Actor | None) -> str:
        if actor is None:
            return '"process":null,"pid":null,"program":null'
        number, pid, program = actor
        return f'"process":{self.seq_of(number) or "null"},"pid":{pid},"program":{_quote(program)}'

    def _timestamp(self, time_ns: int) -> str:
        second, nanoseconds = divmod(time_ns, 1_000_000_000)
        if second != self._second[0]:
            self._second = (second, time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second)))
        return f"{self._second[1]}.{nanoseconds // 1000:06}Z"
