"""Exports each event as an OpenTelemetry log record, over OTLP/HTTP. The OTEL_* variables say where."""

import json
import socket
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from sandbox.plugins import Info, Plugin, Record
from sandbox.report.log import log_line

try:
    from opentelemetry._logs import SeverityNumber
    from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
    from opentelemetry.sdk._logs import LoggerProvider, ReadableLogRecord
    from opentelemetry.sdk._logs.export import BatchLogRecordProcessor, LogRecordExportResult
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
except ImportError as error:
    raise ImportError("the otel plugin needs its extra: pip install '.[otel]' in the checkout") from error

BATCH = 512
LONGEST_TEXT = 8192

# Fields that OpenTelemetry's conventions have a name for. The others become `sandbox.FIELD`.
_CONVENTIONAL = {
    "pid": "process.pid",
    "program": "process.executable.path",
    "argv": "process.command_args",
    "cwd": "process.working_directory",
    "host": "server.address",
    "port": "server.port",
    "method": "http.request.method",
}
_EPOCH = datetime.fromtimestamp(0, UTC)


class _CountingExporter(OTLPLogExporter):
    """The SDK only logs a failed export, and an audit trail with a hole must say so."""

    delivered = 0

    def export(self, batch: Sequence[ReadableLogRecord]) -> LogRecordExportResult:
        result = super().export(batch)
        if result is LogRecordExportResult.SUCCESS:
            self.delivered += len(batch)
        return result


class Exporter(Plugin):
    def __init__(self, session: Info) -> None:
        super().__init__(session)
        ours = {
            "service.name": "sandbox",
            "host.name": socket.gethostname(),
            "sandbox.session.id": session.id,
            "sandbox.session.name": session.name,
            "sandbox.project": session.project,
            "sandbox.agent": session.agent,
        }
        resource = Resource.create(_attributes(ours)).merge(OTELResourceDetector().detect())
        self._exporter = _CountingExporter()
        self._provider = LoggerProvider(resource, shutdown_on_exit=False)
        self._provider.add_log_record_processor(
            BatchLogRecordProcessor(self._exporter, max_export_batch_size=BATCH, max_queue_size=4 * BATCH)
        )
        self._logger = self._provider.get_logger("sandbox")
        self._count = 0

    def on_event(self, event: Record) -> None:
        names = _CONVENTIONAL | ({"path": "file.path"} if event["kind"] == "file" else {})
        fields = {names.get(key, f"sandbox.{key}"): value for key, value in event.items() if key != "time"}
        notable = event["outcome"] == "blocked" or event["action"] == "gap"
        severity = SeverityNumber.WARN if notable else SeverityNumber.INFO
        self._count += 1
        self._logger.emit(
            timestamp=(datetime.fromisoformat(event["time"]) - _EPOCH) // timedelta(microseconds=1) * 1000,
            severity_number=severity,
            severity_text=severity.name,
            event_name=f"sandbox.{event['kind']}.{event['action']}",
            body=log_line(event, self.session.project),
            attributes=_attributes(fields),
        )
        # The SDK drops what its queue cannot hold. The store keeps everything, so we can wait instead.
        if self._count % BATCH == 0:
            self._provider.force_flush()

    def close(self) -> None:
        self._provider.force_flush()
        self._provider.shutdown()
        if lost := self._count - self._exporter.delivered:
            raise ConnectionError(f"the collector did not take {lost:,} of {self._count:,} events")


def _attributes(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: _attribute(value) for name, value in fields.items() if value is not None}


def _attribute(value: object) -> object:
    """OTLP's strings are UTF-8, which a file's name need not be."""
    if isinstance(value, list) and all(isinstance(each, str) for each in value):
        return [_attribute(each) for each in value]
    if isinstance(value, dict | list):
        return json.dumps(value)
    if isinstance(value, str):
        return value[:LONGEST_TEXT].encode(errors="surrogateescape").decode(errors="backslashreplace")
    return value
