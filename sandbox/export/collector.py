"""One OTLP/HTTP request at a time. The SDK's exporter hides the answer, which a cursor depends on."""

import gzip
import zlib
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import entry_points
from itertools import islice
from typing import NamedTuple

import requests
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse

from sandbox.core.errors import SandboxError
from sandbox.core.text import printable, shorten
from sandbox.export.failures import CollectorError, UnavailableError, failure_for
from sandbox.export.settings import OtelSettings, pairs

_COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {"gzip": gzip.compress, "deflate": zlib.compress}
_ANSWER_CHUNKS, _CHUNK_BYTES = 64, 1 << 14


class Receipt(NamedTuple):
    rejected: int
    message: str  # why, or with none rejected a warning


class Collector:
    def __init__(self, settings: OtelSettings) -> None:
        self.endpoint = settings.endpoint()
        # In seconds, as Python's SDK has it.
        self.timeout = settings.number("OTEL_EXPORTER_OTLP_LOGS_TIMEOUT", "OTEL_EXPORTER_OTLP_TIMEOUT") or 10
        self.has_accepted = False
        self.open_request: object | None = None  # a new one for each request, for another thread to time
        self._headers = {"content-type": "application/x-protobuf", "user-agent": "sandbox-otlp-exporter"}
        self._headers |= {name.lower(): value for name, value in pairs(settings.exporter("HEADERS")).items()}
        compression = settings.exporter("COMPRESSION").strip().lower()
        self._compress = _COMPRESSORS.get(compression, bytes)
        if compression in _COMPRESSORS:
            self._headers["content-encoding"] = compression
        self._verify = settings.exporter("CERTIFICATE") or None
        self._http = _http_session(settings)
        if certificate := settings.exporter("CLIENT_CERTIFICATE"):
            self._http.cert = (certificate, key) if (key := settings.exporter("CLIENT_KEY")) else certificate

    def close(self) -> None:
        self._http.close()

    def post(self, request: bytes) -> Receipt:
        response, body = self._exchange(self._compress(request))
        content_type = response.headers.get("content-type", "")
        if not 200 <= response.status_code < 300:
            cause = f"HTTP {response.status_code} {_shown(response.reason or '')}".strip()
            if explanation := _explanation(body, content_type):
                cause += f": {_shown(explanation)}"
            raise failure_for(response.status_code, cause, response.headers.get("retry-after", ""))
        if content_type.startswith("text/html") and body:
            raise CollectorError("the answer is a web page, not a collector's")
        self.has_accepted = True
        try:
            partial = ExportLogsServiceResponse.FromString(body).partial_success
        except DecodeError:  # some answer `{}` or `OK`
            return Receipt(0, "")
        return Receipt(max(partial.rejected_log_records, 0), _shown(partial.error_message))

    def _exchange(self, data: bytes) -> tuple[requests.Response, bytes]:
        self.open_request = object()
        try:
            # A redirect would take the events and the keys to a place that nobody chose.
            with self._http.post(
                self.endpoint.url,
                data,
                headers=self._headers,
                verify=self._verify,
                timeout=self.timeout,
                allow_redirects=False,
                stream=True,
            ) as response:
                return response, b"".join(islice(response.iter_content(_CHUNK_BYTES), _ANSWER_CHUNKS))
        except requests.Timeout:
            raise UnavailableError(f"no answer in {self.timeout:g}s") from None
        except ValueError:  # its text would quote the key
            raise CollectorError("the OTEL_* variables give an address or header that HTTP forbids") from None
        except requests.exceptions.SSLError as error:
            raise CollectorError(_root_cause(error)) from None
        except requests.RequestException as error:
            raise UnavailableError(_root_cause(error)) from None
        except OSError as error:  # a certificate's file is missing
            raise CollectorError(_shown(str(error))) from None
        finally:
            self.open_request = None


def _http_session(settings: OtelSettings) -> requests.Session:
    variables = (f"OTEL_PYTHON_EXPORTER_OTLP_HTTP_{signal}CREDENTIAL_PROVIDER" for signal in ("", "LOGS_"))
    if not (name := next(filter(None, map(settings.environ.get, variables)), None)):
        return requests.Session()
    for provider in entry_points(group="opentelemetry_otlp_credential_provider", name=name):
        if isinstance(session := provider.load()(), requests.Session):
            return session
    raise SandboxError(f"no OpenTelemetry credential provider {name!r} for HTTP is installed")


def _explanation(body: bytes, content_type: str) -> str:
    if content_type.startswith(("text/plain", "application/json")):
        return body.decode(errors="replace").strip()
    with suppress(DecodeError):
        return str(Status.FromString(body).message)
    return ""


def _root_cause(error: BaseException) -> str:
    """The outer ones quote the whole URL."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return _shown(getattr(error, "strerror", None) or type(error).__name__)


def _shown(text: str) -> str:
    return shorten(printable(text[:200]), 150)
