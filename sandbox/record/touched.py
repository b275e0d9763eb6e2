"""The project's paths that the record already explains. Past a limit they move to a temporary table."""

import os
import sqlite3

from sandbox.core.globs import lineage
from sandbox.core.ipc.events import FileEvent

_MOST_IN_MEMORY = 20_000


class Touched:
    def __init__(self, folder: str) -> None:
        self._spill_path = f"{folder}/touched"
        self._recent: set[int] = set()
        self._table: sqlite3.Connection | None = None
        self._any_folder_moved = False

    def add(self, event: FileEvent) -> None:
        self._recent.add(hash(event.path))
        if event.target and not event.symbolic:
            self._recent.add(hash(event.target))
            # What was changed in a folder before it moved is on record under its old name.
            if event.folder or event.exchange:
                self._recent.add(hash(event.target + "/"))
                self._recent.update([hash(event.path + "/")] if event.exchange else [])
                self._any_folder_moved = True
        if len(self._recent) > _MOST_IN_MEMORY:
            self._spill()

    def has_lately(self, path: str) -> bool:
        """Without the table, so a fork may ask."""
        return hash(path) in self._recent

    def explains(self, path: str) -> bool:
        return self._holds(path) or (
            self._any_folder_moved and any(self._holds(p + "/") for p in lineage(path))
        )

    def _holds(self, path: str) -> bool:
        if hash(path) in self._recent:
            return True
        return bool(
            self._table and self._table.execute("SELECT 1 FROM paths WHERE id = ?", (hash(path),)).fetchone()
        )

    def _spill(self) -> None:
        if self._table is None:
            self._table = sqlite3.connect(self._spill_path)
            self._table.executescript(
                "PRAGMA journal_mode = OFF; PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = OFF;"
                "CREATE TABLE paths (id INTEGER PRIMARY KEY)"
            )
            os.unlink(self._spill_path)
        with self._table:
            self._table.executemany("INSERT OR IGNORE INTO paths VALUES (?)", zip(sorted(self._recent)))
        self._recent.clear()
