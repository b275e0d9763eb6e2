"""A long session's digest, which the recorder keeps up so that `report` need not read the events.

It counts only while the store is the very file that it was made from, and `verify` makes it again to compare.
"""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from sandbox.core import versioned
from sandbox.core.errors import SandboxError
from sandbox.record import verify as chain
from sandbox.record.sessions import Info, SessionFolder
from sandbox.record.store import DamagedError, Store, parse_lines
from sandbox.record.writer import Writer
from sandbox.report.digest import EventDigest

# Raise it whenever a digest of the same events would differ. One of another version is passed over.
_VERSION = 2


class DigestWriter:
    def __init__(self, writer: Writer, project: str) -> None:
        self._writer, self._digest = writer, EventDigest(project)

    def catch_up(self) -> None:
        for record in parse_lines([line.encode() for line in self._writer.take_notable()]):
            self._digest.add(record)

    def finish(self, folder: SessionFolder, info: Info) -> None:
        """Once the writer is closed."""
        self.catch_up()
        self._digest.counts |= {"events": self._writer.count, "unconfirmed": self._writer.unconfirmed}
        save(folder, info, self._digest)


def save(folder: SessionFolder, info: Info, digest: EventDigest) -> None:
    with suppress(OSError, SandboxError):  # then the events are read
        fields = {"made_for": _stamp(folder, info), "digest": digest.state()}
        versioned.save(_location(folder), _VERSION, fields)


def load(folder: SessionFolder, info: Info) -> EventDigest | None:
    digest = EventDigest(info.project)
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        if (state := _state(folder, info)) is not None:
            digest.restore(state)
            return digest
    return None


def verify(
    folder: SessionFolder, kept_head: str | None = None, progress: Callable[[int], None] = lambda seq: None
) -> chain.Verification:
    """The events against their chain, and then the digest against the events."""
    result, info = chain.verify(folder, kept_head, progress), folder.info()
    if not result.problems and (state := _state(folder, info)) is not None:
        digest = EventDigest(info.project)
        with suppress(DamagedError), Store(folder) as store:
            for record in store.events():
                digest.add(record)
        if json.loads(json.dumps(digest.state())) != state:
            result.problems.append(f"{_location(folder)} disagrees with the events; delete it")
    return result


def _state(folder: SessionFolder, info: Info) -> Any:
    with suppress(OSError, ValueError, LookupError, TypeError), open(_location(folder), "rb") as file:
        fields = json.load(file)
        if (fields["version"], fields["made_for"]) == (_VERSION, _stamp(folder, info)):
            return fields["digest"]
    return None


def _stamp(folder: SessionFolder, info: Info) -> list[object]:
    """No program can set a ctime back. A change through an open connection shows in the write-ahead log."""
    status, log = os.stat(folder.store), f"{folder.store}-wal"
    return [info.head, status.st_size, status.st_ctime_ns, os.path.exists(log) and os.path.getsize(log) > 0]


def _location(folder: SessionFolder) -> str:
    return f"{folder.path}/digest.json"
