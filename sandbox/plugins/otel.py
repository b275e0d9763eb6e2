"""Exports each event as an OpenTelemetry log record, over OTLP/HTTP. The OTEL_* variables say where."""

import os
import threading
from collections.abc import Callable

from sandbox.export.live import LiveExport
from sandbox.export.settings import OtelSettings
from sandbox.plugins.store_reader import StoreReader
from sandbox.record.sessions import SessionFolder
from sandbox.session.plugin_host import LONGEST_FAREWELL_SECONDS


class Exporter(StoreReader):
    def read(
        self, folder: SessionFolder, closed: threading.Event, show_life: Callable[[], None]
    ) -> list[str]:
        if OtelSettings(os.environ).is_disabled:
            return []
        export = LiveExport(folder, os.environ, closed)
        closed.wait()
        return export.finish(LONGEST_FAREWELL_SECONDS - 2, show_life)
