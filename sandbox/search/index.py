"""For one session, the events in which each term occurs. Only a cache.

It is made from a record that was whole and agreed with its hashes, and is used only while the session's files
are as they were then. One that is missing, stale or damaged is made again, so it cannot hide an event.
"""

import os
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Self

import msgspec
from msgspec import msgpack

from sandbox.core.folders import write_atomically
from sandbox.core.text import plural
from sandbox.record.rows import Record
from sandbox.record.sessions import SessionFolder
from sandbox.record.store import DamagedError, Store
from sandbox.search import index_path
from sandbox.search.filters import EventFilter
from sandbox.search.patterns import TermPattern
from sandbox.search.terms import Term, TermReader

_VERSION = 1  # also of what `TermReader` gives
_SEGMENT_EVENTS = 20_000  # bounds the memory that a long session takes
_CHECKSUM_BYTES = 4

_decode_terms = msgpack.Decoder(dict[bytes, msgspec.Raw]).decode


class _Segment(msgspec.Struct, array_like=True):
    first: int
    last: int
    latest_time: str
    # By facet, each term with its events. It stays encoded, and terms stand in it as they are, so most
    # segments are ruled out by looking for a pattern's literal parts.
    facets: dict[str, bytes]

    def events_with(self, pattern: TermPattern, project: str) -> Iterator[int]:
        encoded = self.facets.get(pattern.facet)
        if encoded and all(_bytes(literal) in encoded for literal in pattern.literals):
            needle = _bytes(pattern.literals[-1]) if pattern.literals else b""
            for term, seqs in _decode_terms(encoded).items():
                if needle in term and pattern.matches(term.decode(errors="surrogatepass"), project):
                    yield from msgpack.decode(seqs)


class SessionIndex(msgspec.Struct, array_like=True):
    stamp: list[int]
    started: float
    project: bytes
    segments: list[_Segment]

    @classmethod
    def load(cls, folder: SessionFolder) -> Self | None:
        with suppress(OSError, ValueError):
            with open(index_path(folder.state_folder, folder.id), "rb", buffering=0) as file:
                stored = memoryview(file.readall())
            if stored[:_CHECKSUM_BYTES] == _checksum(body := stored[_CHECKSUM_BYTES:]):
                index = msgpack.decode(body, type=cls)
                return index if index.stamp == _stamp(folder) else None
        return None

    @classmethod
    def build(cls, folder: SessionFolder) -> Self:
        """Checks the whole record. Saves the result if the session is over, and if it can."""
        is_over, info = folder.state() != "running", folder.info()
        with Store(folder, is_over) as store:
            stamp, events, reader, segments = _stamp(folder), store.events(), TermReader(), []
            while segment := _segment(islice(events, _SEGMENT_EVENTS), reader):
                segments.append(segment)
        if (missing := (info.events or 0) - (segments[-1].last if segments else 0)) > 0:
            raise DamagedError(folder, f"{plural(missing, 'event')} cut from its end; see `sandbox verify`")
        index = cls(stamp, info.started, _bytes(info.project), segments)
        if is_over:
            with suppress(OSError):
                os.makedirs(index_path(folder.state_folder), 0o700, exist_ok=True)
                body = msgpack.encode(index)
                write_atomically(index_path(folder.state_folder, folder.id), _checksum(body) + body)
        return index

    def spans(self, wanted: EventFilter) -> list[range]:
        """The events that meet the conditions, in order. Some may still be too old."""
        project, spans = self.project.decode(errors="surrogatepass"), list[range]()
        for segment in (each for each in self.segments if each.latest_time >= wanted.since):
            found: set[int] | None = None
            for condition in wanted.conditions:
                seqs = {seq for pattern in condition for seq in segment.events_with(pattern, project)}
                if not (found := seqs if found is None else found & seqs):
                    break
            if found is None:
                spans.append(range(segment.first, segment.last + 1))
            for seq in sorted(found or ()):
                spans.append(range(spans.pop().start if spans and spans[-1].stop == seq else seq, seq + 1))
        return spans


def _segment(events: Iterator[Record], reader: TermReader) -> _Segment | None:
    occurrences, times, seq = defaultdict[Term, list[int]](list), [], 0
    for event in events:
        seq = event["seq"]
        times.append(event["time"])
        for term in reader.terms(event):
            occurrences[term].append(seq)
    if not times:
        return None
    facets = defaultdict[str, dict[bytes, list[int]]](dict)
    for (facet, text), seqs in occurrences.items():
        facets[facet][_bytes(text)] = seqs
    encoded = {facet: msgpack.encode(terms) for facet, terms in facets.items()}
    return _Segment(seq - len(times) + 1, seq, max(times), encoded)


def _stamp(folder: SessionFolder) -> list[int]:
    """With ctime, which no edit can set back. An interrupted session has events in its write-ahead log."""
    store, info = os.stat(folder.store), os.stat(f"{folder.path}/session.json")
    try:
        logged = os.stat(f"{folder.store}-wal").st_size
    except FileNotFoundError:
        logged = 0
    return [_VERSION, store.st_ino, store.st_size, store.st_ctime_ns, info.st_ctime_ns, logged]


def _checksum(body: bytes | memoryview) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES)


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
