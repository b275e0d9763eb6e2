"""Reads a session's store, also while the session writes to it."""

import json
import os
import sqlite3
from collections.abc import Iterator
from typing import Any, Self

from sandbox.audit.events import Change, Record, Sample
from sandbox.audit.sessions import SessionFolder
from sandbox.audit.writer import STORE_VERSION
from sandbox.errors import SandboxError


class Store:
    def __init__(self, folder: SessionFolder) -> None:
        self.folder = folder
        if not os.path.exists(folder.store):
            raise SandboxError(f"session {folder.id} has no store: {folder.store} is missing")
        self.database = sqlite3.connect(folder.store)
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
            raise SandboxError(f"{self.folder.store} is damaged: {error}") from None

    def lines(self, after: int = 0) -> Iterator[tuple[int, str]]:
        return self.query("SELECT seq, line FROM events WHERE seq > ? ORDER BY seq", after)

    def events(self, after: int = 0) -> Iterator[Record]:
        return (json.loads(line) for _, line in self.lines(after))

    def samples(self) -> Iterator[Sample]:
        return (Sample(*row) for row in self.query("SELECT * FROM samples ORDER BY time"))

    def changes(self) -> Iterator[Change]:
        return (Change(**json.loads(line)) for (line,) in self.query("SELECT line FROM changes"))
