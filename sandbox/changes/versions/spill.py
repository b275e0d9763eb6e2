"""A mapping whose memory is bounded: past a limit, its entries move to a temporary database."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any, Generic, TypeVar

from msgspec import msgpack

KeyT = TypeVar("KeyT", int, bytes)
ValueT = TypeVar("ValueT")

IN_MEMORY = 40_000


class SpillMap(Generic[KeyT, ValueT]):
    """`value_type` must fit MessagePack, so a path is bytes. What is read back is checked against it."""

    def __init__(self, folder: str, value_type: object) -> None:
        self._value_type = value_type
        self._folder = folder  # on a real disk, which /tmp may not be
        self._recent: dict[KeyT, ValueT] = {}
        self._database: sqlite3.Connection | None = None

    def __bool__(self) -> bool:
        return bool(self._recent or self._database)

    def __contains__(self, key: KeyT) -> bool:
        return key in self._recent or bool(self._database and self._run("SELECT 1 FROM map WHERE k = ?", key))

    def get(self, key: KeyT) -> ValueT | None:
        value = self._recent.get(key)
        if value is None and self._database and key not in self._recent:
            for (packed,) in self._run("SELECT v FROM map WHERE k = ?", key):
                value = self._decode(packed)
        return value

    def put(self, key: KeyT, value: ValueT) -> None:
        self._recent[key] = value
        if len(self._recent) >= IN_MEMORY:
            self._spill()

    def drop(self, key: KeyT) -> None:
        self._recent.pop(key, None)
        if self._database:
            self._run("DELETE FROM map WHERE k = ?", key)

    def items_in_order(self) -> Iterator[tuple[KeyT, ValueT]]:
        """Nothing may be put in meanwhile."""
        if not self._database:
            return iter(sorted(self._recent.items(), key=itemgetter(0)))
        self._spill()
        rows = self._database.execute("SELECT k, v FROM map ORDER BY k")
        return ((key, self._decode(packed)) for key, packed in rows)

    def keys_in_order(self) -> Iterator[KeyT]:
        return map(itemgetter(0), self.items_in_order())

    def _run(self, statement: str, key: KeyT) -> list[Any]:
        assert self._database
        return self._database.execute(statement, (key,)).fetchall()

    def _spill(self) -> None:
        try:
            if not self._database:
                self._decode: Callable[[bytes], ValueT] = msgpack.Decoder(self._value_type).decode
                path = f"{self._folder}/spill-{os.urandom(4).hex()}"
                self._database = sqlite3.connect(path, isolation_level=None)
                self._database.executescript(
                    "PRAGMA journal_mode = OFF; PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = OFF;"
                    "BEGIN; CREATE TABLE map (k PRIMARY KEY, v) WITHOUT ROWID;"
                )
                os.unlink(path)
            rows = ((key, msgpack.encode(self._recent[key])) for key in sorted(self._recent))
            self._database.executemany("INSERT OR REPLACE INTO map VALUES (?, ?)", rows)
        except sqlite3.Error as error:
            raise OSError(f"cannot write to {self._folder}: {error}") from None
        self._recent.clear()
