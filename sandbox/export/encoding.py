"""Events as OTLP log records."""

import json
import os
import socket
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue
from opentelemetry.proto.logs.v1.logs_pb2 import SEVERITY_NUMBER_INFO, SEVERITY_NUMBER_WARN, LogRecord
from opentelemetry.sdk.resources import Resource

from sandbox.export.settings import OtelSettings, pairs
from sandbox.record.rows import Record
from sandbox.record.sessions import Info
from sandbox.report.log import log_line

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
_OF_FILES = _CONVENTIONAL | {"path": "file.path"}
_EPOCH = datetime.fromtimestamp(0, UTC)


def resource_of(session: Info, settings: OtelSettings) -> dict[str, Any]:
    ours = {
        "service.name": "sandbox",
        "host.name": socket.gethostname(),
        "sandbox.session.id": session.id,
        "sandbox.session.name": session.name,
        "sandbox.project": session.project,
        "sandbox.agent": session.agent,
    }
    # The SDK reads this process's variables, which a caller of the API may have replaced.
    detected, inherited = Resource.create().attributes, _labels(os.environ)
    resource = {name: value for name, value in detected.items() if name not in inherited}
    return resource | {name: value for name, value in ours.items() if value} | _labels(settings.environ)


def _labels(environ: Mapping[str, str]) -> dict[str, str]:
    labels = pairs(environ.get("OTEL_RESOURCE_ATTRIBUTES", ""))
    return labels | ({"service.name": service} if (service := environ.get("OTEL_SERVICE_NAME")) else {})


class LogEncoder:
    def __init__(self, settings: OtelSettings) -> None:
        def limit(name: str, default: int) -> int:
            given = settings.number(f"OTEL_LOGRECORD_ATTRIBUTE_{name}_LIMIT", f"OTEL_ATTRIBUTE_{name}_LIMIT")
            return default if given is None else min(int(given), default)

        self._most_attributes, self._longest_text = limit("COUNT", 128), limit("VALUE_LENGTH", LONGEST_TEXT)

    def request(
        self, events: Iterable[tuple[Record, bytes]], resource: dict[str, Any], project: str
    ) -> bytes:
        """Each with the chain's head after it, if that is known."""
        request, now = ExportLogsServiceRequest(), _nanoseconds(datetime.now(UTC))
        logs = request.resource_logs.add()
        for name, value in resource.items():
            _assign(logs.resource.attributes.add(key=_utf8(name)).value, value, LONGEST_TEXT)
        scope = logs.scope_logs.add()
        scope.scope.name = "sandbox"
        for event, head in events:
            record = scope.log_records.add(observed_time_unix_nano=now)
            self._fill(record, event, project)
            if head:
                record.attributes.add(key="sandbox.head").value.string_value = head.hex()
        return bytes(request.SerializeToString())

    def _fill(self, record: LogRecord, event: Record, project: str) -> None:
        if event["outcome"] == "blocked" or event["action"] == "gap":
            record.severity_number, record.severity_text = SEVERITY_NUMBER_WARN, "WARN"
        else:
            record.severity_number, record.severity_text = SEVERITY_NUMBER_INFO, "INFO"
        record.time_unix_nano = _nanoseconds(datetime.fromisoformat(event["time"]))
        record.event_name = f"sandbox.{event['kind']}.{event['action']}"
        record.body.string_value = _utf8(log_line(event, project))
        names = _OF_FILES if event["kind"] == "file" else _CONVENTIONAL
        fields = [(field, value) for field, value in event.items() if value is not None and field != "time"]
        for field, value in islice(fields, self._most_attributes):
            attribute = record.attributes.add(key=names.get(field) or f"sandbox.{field}")
            _assign(attribute.value, value, self._longest_text)
        record.dropped_attributes_count = len(fields) - len(record.attributes)


def _assign(target: AnyValue, value: object, longest_text: int) -> None:
    if isinstance(value, str):
        target.string_value = _utf8(value[:longest_text])
    elif isinstance(value, bool):
        target.bool_value = value
    elif isinstance(value, int) and value.bit_length() < 64:
        target.int_value = value
    elif isinstance(value, float):
        target.double_value = value
    elif isinstance(value, list | tuple) and all(isinstance(each, str) for each in value):
        target.array_value.SetInParent()
        for each in value:
            _assign(target.array_value.values.add(), each, longest_text)
    else:  # JSON that is cut cannot be parsed, so only a limit that the user set applies
        text = json.dumps(value)
        target.string_value = text if longest_text == LONGEST_TEXT else text[:longest_text]


def _utf8(text: str) -> str:
    """OTLP's strings are UTF-8, which a file's name need not be."""
    try:
        return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
    except UnicodeEncodeError:  # half of a pair, as a prompt's JSON can hold
        return text.encode(errors="backslashreplace").decode()


def _nanoseconds(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1) * 1000
