"""Sends the events that it is handed, with no cursor and no second try."""

import os
from contextlib import suppress

from sandbox.export.collector import Collector
from sandbox.export.delivery import BATCH_EVENTS
from sandbox.export.encoding import LogEncoder, resource_of
from sandbox.export.failures import PostError
from sandbox.export.settings import OtelSettings
from sandbox.record.rows import Record
from sandbox.record.sessions import Info


class DirectExport:
    def __init__(self, session: Info) -> None:
        settings = OtelSettings(os.environ)
        self._project, self._resource = session.project, resource_of(session, settings)
        self._encoder, self._collector = LogEncoder(settings), Collector(settings)
        self._waiting: list[tuple[Record, bytes]] = []
        self._count = self._taken = 0

    def add(self, event: Record) -> None:
        self._waiting.append((event, b""))
        self._count += 1
        if len(self._waiting) == BATCH_EVENTS:
            self._send()

    def close(self) -> None:
        self._send()
        self._collector.close()
        if lost := self._count - self._taken:
            raise ConnectionError(f"the collector did not take {lost:,} of {self._count:,} events")

    def _send(self) -> None:
        events, self._waiting = self._waiting, []
        if events:
            with suppress(PostError):  # `close` reports the loss
                receipt = self._collector.post(self._encoder.request(events, self._resource, self._project))
                self._taken += len(events) - receipt.rejected
