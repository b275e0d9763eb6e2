"""The paths that the quarantine has yet to check: any number of them, in bounded memory."""

import json
import os
from collections.abc import Iterator
from typing import BinaryIO

from sandbox.core.ipc.events import Actor

MOST_IN_MEMORY = 10_000

Suspect = tuple[str, Actor | None]


class Suspects:
    """The older ones wait for the session's end in a nameless file, which is made at `spill_path`."""

    def __init__(self, spill_path: str) -> None:
        self._recent: dict[str, Actor | None] = {}
        self._spill_path = spill_path
        self._spill: BinaryIO | None = None
        self._batches: list[tuple[int, int, int]] = []  # offset, size and number of suspects
        self.lost = 0  # those that could not be written or read back

    def add(self, path: str, actor: Actor | None) -> None:
        if len(self._recent) >= MOST_IN_MEMORY and path not in self._recent:
            self._set_aside(self.recent())
            self._recent.clear()
        self._recent[path] = actor

    def discard(self, path: str) -> None:
        self._recent.pop(path, None)

    def postpone(self, path: str) -> None:
        if path in self._recent:
            self._set_aside([(path, self._recent.pop(path))])

    def recent(self) -> list[Suspect]:
        return list(self._recent.items())

    def may_be_in(self, folder: str) -> bool:
        start = folder + "/"
        return bool(self._batches) or any(path.startswith(start) for path in self._recent)

    def drain(self) -> Iterator[Suspect]:
        """Takes them all out, with those that are added meanwhile. A path may come more than once."""
        while self._recent or self._batches:
            batch = self.recent() or self._read_back(*self._batches.pop())
            self._recent.clear()
            yield from batch
        if self._spill:
            self._spill.close()
            self._spill = None

    def _set_aside(self, batch: list[Suspect]) -> None:
        data = json.dumps(batch).encode()
        try:
            if self._spill is None:
                self._spill = open(self._spill_path, "x+b", buffering=0)  # noqa: SIM115
                os.unlink(self._spill_path)
            offset = self._spill.tell()
            is_whole = self._spill.write(data) == len(data)
        except OSError:
            is_whole = False
        if is_whole:
            self._batches.append((offset, len(data), len(batch)))
        else:
            self.lost += len(batch)

    def _read_back(self, offset: int, size: int, count: int) -> list[Suspect]:
        assert self._spill
        try:
            batch = json.loads(os.pread(self._spill.fileno(), size, offset))
        except OSError:
            self.lost += count
            return []
        return [(path, Actor(*actor) if actor else None) for path, actor in batch]
