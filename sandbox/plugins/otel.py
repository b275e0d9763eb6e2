"""Exports each event as an OpenTelemetry log record, over OTLP/HTTP. The OTEL_* variables say where."""

import os
import threading
from collections.abc import Callable

from sandbox.export.direct import DirectExport
from sandbox.export.live import LiveExport
from sandbox.export.settings import OtelSettings
from sandbox.plugins.store_reader import StoreReader
from sandbox.record.rows import Record
from sandbox.record.sessions import SessionFolder
from sandbox.session.plugin_host import LONGEST_FAREWELL_SECONDS


class Exporter(StoreReader):
    """Follows the store with a cursor. Events given to `on_event`, as by a subclass, are sent without one."""

    _direct: DirectExport | None = None

    def reads_the_store(self) -> bool:
        return type(self).on_event is Exporter.on_event

    def on_event(self, event: Record) -> None:
        if not OtelSettings(os.environ).is_disabled:
            self._direct = self._direct or DirectExport(self.session)
            self._direct.add(event)

    def close(self) -> None:
        if self._direct:
            self._direct.close()

    def read(
        self, folder: SessionFolder, closed: threading.Event, show_progress: Callable[[], None]
    ) -> list[str]:
        if OtelSettings(os.environ).is_disabled:
            return []
        export = LiveExport(folder, os.environ, closed)
        closed.wait()
        return export.finish(LONGEST_FAREWELL_SECONDS - 2, show_progress)
