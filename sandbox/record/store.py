"""Reads a session's store, also while the session writes to it, and also what is left of a damaged one."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from hashlib import sha256
from itertools import chain
from operator import add, itemgetter, methodcaller
from typing import Any, NamedTuple, Self
from urllib.parse import quote

import msgspec

from sandbox.core import versioned
from sandbox.core.errors import SandboxError
from sandbox.core.text import plural
from sandbox.core.walls.plan import LATER_GRANTS
from sandbox.record.rows import Change, OverwrittenEdit, Record, Sample
from sandbox.record.sessions import SessionFolder
from sandbox.record.writer import STORE_VERSION, chain_next, chain_start

# Rows are read in short transactions: a long one, held open by a slow reader, would let the WAL grow.
_BATCH_ROWS = 1000
_BATCH_BYTES = 1 << 20
_ROWS_PER_FETCH = 25  # between two looks at the batch's bytes
_LONGEST_HOLE = 1 << 24
POLL_SECONDS = 0.2

_line_of = itemgetter(1)
_digest = type(sha256()).digest

EventRow = tuple[int, str, bytes]


class EventBatch(NamedTuple):
    """Events that agree with their hashes, as columns."""

    seqs: Sequence[int]
    lines: Sequence[bytes]
    hashes: Sequence[bytes]

    def part(self, which: slice) -> "EventBatch":
        return EventBatch(self.seqs[which], self.lines[which], self.hashes[which])


class DamagedError(SandboxError):
    """Raised by an iterator only after it has given all that can still be read."""

    def __init__(self, folder: SessionFolder, cause: object) -> None:
        super().__init__(f"{folder.store} is damaged: {cause}")


class Store:
    def __init__(self, folder: SessionFolder, is_over: bool = False) -> None:
        """With `is_over`, for reading only events: it opens faster, and leaves the folder's time alone."""
        self.folder = folder
        if not os.path.exists(folder.store):
            raise DamagedError(folder, "the file is missing")
        mode = "immutable=1" if is_over and not os.path.exists(f"{folder.store}-wal") else ""
        try:
            self.database = sqlite3.connect(f"file:{quote(os.fsencode(folder.store))}?{mode}", uri=True)
        except sqlite3.Error as error:
            raise DamagedError(folder, error) from None
        self.database.text_factory = methodcaller("decode", "utf-8", "replace")
        # Without this, SQLite refuses the whole of a file whose end is cut off.
        self.database.execute("PRAGMA writable_schema = ON")
        if next(self.query("PRAGMA user_version"))[0] > STORE_VERSION:
            raise SandboxError(f"{folder.store} was written by a newer sandbox; upgrade to read it")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.database.close()

    def query(self, statement: str, *parameters: object) -> Iterator[Any]:
        try:
            yield from self.database.execute(statement, parameters)
        except sqlite3.Error as error:
            raise DamagedError(self.folder, error) from None

    def rows(self) -> Iterator[EventRow]:
        """As stored, unchecked. Steps over pages that cannot be read, and raises at the end if it met any."""
        return chain.from_iterable(self._batches(0))

    def batches(self, after: int = 0) -> Iterator[EventBatch]:
        """The events that agree with their hashes. If any is unreadable or altered, it raises at the end."""
        while batch := self.intact_batch(after, _BATCH_ROWS):
            yield batch
            after = batch.seqs[-1]
        for rows in filter(None, self._sound_rows(after)):
            seqs, lines, hashes = zip(*rows, strict=True)
            yield EventBatch(seqs, [line.encode() for line in lines], hashes)

    def intact_batch(self, after: int, most: int) -> EventBatch | None:
        """The next events, checked in bulk. None if there are none, or if anything is amiss with one."""
        rows: list[tuple[int, bytes, bytes]] = [] if after else [(0, b"", chain_start(self.folder.id))]
        statement = "SELECT seq, CAST(line AS BLOB), hash FROM events WHERE seq BETWEEN ? AND ? ORDER BY seq"
        try:
            with closing(self.database.execute(statement, (after, after + most))) as cursor:
                weight = 0
                while (weight < _BATCH_BYTES) and (more := cursor.fetchmany(_ROWS_PER_FETCH)):
                    rows += more
                    weight += sum(map(len, map(_line_of, more)))
            if len(rows) < 2:
                return None
            seqs, lines, hashes = zip(*rows, strict=True)
            # `chain_next`, without a Python call for each event.
            due = tuple(map(_digest, map(sha256, map(add, hashes, lines[1:]))))
        except (sqlite3.Error, TypeError):
            return None
        is_intact = due == hashes[1:] and seqs == tuple(range(after, after + len(seqs)))
        return EventBatch(seqs[1:], lines[1:], due) if is_intact else None

    def follow_batches(self, after: int = 0) -> Iterator[EventBatch | None]:
        """`batches` until the session is over. None marks each moment at which it has caught up."""
        while True:
            running = self.folder.state() == "running"
            for batch in self.batches(after):
                after = batch.seqs[-1]
                yield batch
            if not running:
                return
            yield None
            time.sleep(POLL_SECONDS)

    def lines(self, after: int = 0) -> Iterator[tuple[int, str]]:
        for batch in self.batches(after):
            yield from zip(batch.seqs, map(bytes.decode, batch.lines), strict=True)

    def events(self, after: int = 0, follow: bool = False) -> Iterator[Record]:
        for batch in filter(None, self.follow_batches(after) if follow else self.batches(after)):
            yield from parse_lines(batch.lines)

    def head_after(self, seq: int) -> bytes | None:
        """As stored, unchecked."""
        return next(self.query("SELECT CAST(hash AS BLOB) FROM events WHERE seq = ?", seq), [None])[0]

    def event(self, seq: int) -> Record:
        """One that `events` gave earlier."""
        record: Record = json.loads(next(self.query("SELECT line FROM events WHERE seq = ?", seq))[0])
        return record

    def samples(self) -> Iterator[Sample]:
        for row in self.query("SELECT * FROM samples ORDER BY rowid"):
            if not all(isinstance(value, int | float) for value in row):
                raise DamagedError(self.folder, "a sample of CPU and memory cannot be read")
            yield Sample(*row)

    def changes(self) -> Iterator[Change]:
        try:
            for (line,) in self.query("SELECT line FROM changes"):
                yield Change(**json.loads(line))
        except (ValueError, TypeError):
            raise DamagedError(self.folder, "the list of changes cannot be read") from None

    def overwritten(self) -> Iterator[OverwrittenEdit]:
        try:
            if list(self.query("SELECT 1 FROM sqlite_master WHERE name = 'overwritten'")):
                for (line,) in self.query("SELECT line FROM overwritten"):
                    yield OverwrittenEdit(**json.loads(line))
        except (ValueError, TypeError):
            raise DamagedError(self.folder, "the list of changes cannot be read") from None

    def _sound_rows(self, after: int) -> Iterator[list[EventRow]]:
        """Row by row, to save what can be saved."""
        last, head, lost = max(after - 1, 0), chain_start(self.folder.id), 0
        for batch in self._batches(last):
            sound = []
            for seq, line, stored in batch:
                if seq > after:
                    lost += seq - last - 1
                    # After a hole there is no hash to go on from.
                    if chain_next(head, line) == stored if seq == last + 1 else _is_event(line, seq):
                        sound.append((seq, line, stored))
                    else:
                        lost += 1
                last, head = seq, stored
            yield sound
        if lost:
            cause = f"{plural(lost, 'event')} altered or removed; see `sandbox verify`"
            raise DamagedError(self.folder, cause)

    def _batches(self, after: int) -> Iterator[list[EventRow]]:
        failure, hole = None, 0
        while hole < _LONGEST_HOLE:
            batch, error = self._batch(after + hole)
            failure = failure or error
            if batch:
                yield batch
                after, hole = batch[-1][0], 0
            elif error:
                hole += 1 + hole // 16
            else:
                break
        if failure:
            raise failure

    def _batch(self, after: int) -> tuple[list[EventRow], DamagedError | None]:
        batch: list[EventRow] = []
        weight = 0
        statement = """SELECT seq, coalesce(CAST(line AS TEXT), ''), coalesce(CAST(hash AS BLOB), x'')
                       FROM events WHERE seq > ? ORDER BY seq LIMIT ?"""
        try:
            for row in self.query(statement, after, _BATCH_ROWS):
                if row[0] <= after:
                    raise DamagedError(self.folder, "its rows are out of order")
                batch.append(row)
                after = row[0]
                if (weight := weight + len(row[1])) > _BATCH_BYTES:
                    break
        except DamagedError as error:
            return batch, error
        return batch, None


class _LaterGrants(NamedTuple):
    mounts: list[dict[str, str]]
    hidden: list[str]


def start_event(folder: SessionFolder) -> Record:
    """Empty if the store has lost it. Its plan also has what was granted while the session ran."""
    start: Record = {}
    with suppress(DamagedError), Store(folder) as store:
        start = next((event for event in store.events() if event["action"] == "start"), {})
    if "plan" in start and (later := versioned.load_if_any(f"{folder.path}/{LATER_GRANTS}", 1, _LaterGrants)):
        start["plan"] |= {key: [*start["plan"].get(key, ()), *more] for key, more in later._asdict().items()}
    return start


def parse_lines(lines: Sequence[bytes], schema: Any = list) -> list[Any]:
    """In one call, which takes less than half as long as a call for each."""
    array = b"[%b]" % b",".join(lines)
    try:
        records: list[Any] = msgspec.json.decode(array, type=schema)
    except ValueError:  # it refuses the lone surrogates that stand for the bytes of a name that is not UTF-8
        records = msgspec.convert(json.loads(array), schema)
    return records


def _is_event(line: str, seq: int) -> bool:
    try:
        record = json.loads(line)
        return (
            line.isascii() and record["seq"] == seq and {"time", "kind", "action", "outcome"} <= set(record)
        )
    except (ValueError, KeyError, TypeError):
        return False
