"""Reads a session's store, also while the session writes to it, and also what is left of a damaged one."""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from operator import methodcaller
from typing import Any, NamedTuple, Self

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
_LONGEST_HOLE = 1 << 24
_POLL_SECONDS = 0.2

EventRow = tuple[int, str, bytes]


class DamagedError(SandboxError):
    """Raised by an iterator only after it has given all that can still be read."""

    def __init__(self, folder: SessionFolder, cause: object) -> None:
        super().__init__(f"{folder.store} is damaged: {cause}")


class Store:
    def __init__(self, folder: SessionFolder) -> None:
        self.folder = folder
        if not os.path.exists(folder.store):
            raise DamagedError(folder, "the file is missing")
        self.database = sqlite3.connect(folder.store)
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

    def lines(self, after: int = 0) -> Iterator[tuple[int, str]]:
        """The events that agree with their hashes. If any is unreadable or altered, it raises at the end."""
        return chain.from_iterable(self._sound_batches(after))

    def follow(self, after: int = 0) -> Iterator[tuple[int, str] | None]:
        """`lines` until the session is over. None marks each moment at which it has caught up."""
        while True:
            running = self.folder.state() == "running"
            for line in self.lines(after):
                after = line[0]
                yield line
            if not running:
                return
            yield None
            time.sleep(_POLL_SECONDS)

    def events(self, after: int = 0) -> Iterator[Record]:
        for batch in self._sound_batches(after):
            yield from parse_lines([line for _, line in batch])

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

    def _sound_batches(self, after: int) -> Iterator[list[tuple[int, str]]]:
        last, head, lost = max(after - 1, 0), chain_start(self.folder.id), 0
        for batch in self._batches(last):
            sound = []
            for seq, line, stored in batch:
                if seq > after:
                    lost += seq - last - 1
                    # After a hole there is no hash to go on from.
                    if chain_next(head, line) == stored if seq == last + 1 else _is_event(line, seq):
                        sound.append((seq, line))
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


def parse_lines(lines: Iterable[str]) -> list[Record]:
    """In one call, which takes less than half as long as a call for each."""
    records: list[Record] = json.loads(f"[{','.join(lines)}]")
    return records


def _is_event(line: str, seq: int) -> bool:
    try:
        record = json.loads(line)
        return (
            line.isascii() and record["seq"] == seq and {"time", "kind", "action", "outcome"} <= set(record)
        )
    except (ValueError, KeyError, TypeError):
        return False
