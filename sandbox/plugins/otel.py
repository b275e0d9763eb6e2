"""Exports each event as an OpenTelemetry log record, over OTLP/HTTP. The OTEL_* variables say where."""

import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

from sandbox.export.live import LiveExport
from sandbox.export.settings import OtelSettings
from sandbox.plugins.store_reader import StoreReader
from sandbox.record.rows import Record
from sandbox.record.sessions import SessionFolder
from sandbox.session.plugin_host import LONGEST_FAREWELL_SECONDS

if TYPE_CHECKING:
    from sandbox.export.direct import DirectExport


class Exporter(StoreReader):
    """A program that hands it events itself, or a subclass that chooses among them, gets no cursor."""

    _direct: "DirectExport | None" = None

    def reads_the_store(self) -> bool:
        return type(self).on_event is Exporter.on_event

    def on_event(self, event: Record) -> None:
        from sandbox.export.direct import DirectExport

        if not OtelSettings(os.environ).is_disabled:
            self._direct = self._direct or DirectExport(self.session)
            self._direct.add(event)

    def close(self) -> None:
        if self._direct:
            self._direct.close()

    def read(
        self, folder: SessionFolder, closed: threading.Event, show_life: Callable[[], None]
    ) -> list[str]:
        if OtelSettings(os.environ).is_disabled:
            return []
        export = LiveExport(folder, os.environ, closed)
        closed.wait()
        return export.finish(LONGEST_FAREWELL_SECONDS - 2, show_life)
