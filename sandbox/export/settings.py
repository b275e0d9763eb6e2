"""The OTEL_* variables, as OpenTelemetry's specification defines them for logs."""

import math
from collections.abc import Mapping
from importlib.util import find_spec
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from sandbox.core.digests import sha256
from sandbox.core.errors import SandboxError

_MODULES = ("opentelemetry.sdk", "opentelemetry.proto", "google.rpc", "requests")


class Endpoint(NamedTuple):
    url: str
    name: str  # to show and store: a password, a query or an unusual path may be a secret
    key: str  # the same for the same collector, whatever the credentials


class OtelSettings:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environ = environ
        self.is_disabled = environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"

    def exporter(self, name: str) -> str:
        """The variable for logs overrides the one for all signals."""
        specific, general = f"OTEL_EXPORTER_OTLP_LOGS_{name}", f"OTEL_EXPORTER_OTLP_{name}"
        return self.environ.get(specific) or self.environ.get(general, "")

    def number(self, *variables: str) -> float | None:
        """The first that is set. An invalid value is ignored, as the specification asks."""
        for variable in variables:
            try:
                if math.isfinite(value := float(self.environ.get(variable, ""))) and value >= 0:
                    return min(value, 1e9)
            except ValueError:
                continue
        return None

    def endpoint(self) -> Endpoint:
        variable = "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT"
        if not (url := self.environ.get(variable)):
            variable = "OTEL_EXPORTER_OTLP_ENDPOINT"
            url = (self.environ.get(variable) or "http://localhost:4318").removesuffix("/") + "/v1/logs"
        try:
            parts = urlsplit(url := url.strip())
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
                origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}"
                key = sha256(f"{origin}{parts.path}?{parts.query}".encode()).hexdigest()[:16]
                return Endpoint(url, origin if parts.path == "/v1/logs" else f"{origin}/...", key)
        except ValueError:
            pass
        raise SandboxError(f"{variable} is not a collector's address; give one such as http://127.0.0.1:4318")


def pairs(text: str) -> dict[str, str]:
    """Of a variable such as `team=a%20b,job=7`."""
    parts = (pair.partition("=") for pair in text.split(","))
    return {unquote(name).strip(): unquote(value).strip() for name, equals, value in parts if equals}


def require_extra(user: str) -> None:
    """Looks for the `otel` extra without importing it, which would delay a launch."""
    try:
        if all(map(find_spec, _MODULES)):
            return
    except ImportError:
        pass
    raise SandboxError(
        f"{user} needs the OpenTelemetry SDK. In the checkout, install sandbox again "
        "with its extra: pipx install --force '.[otel]', or pip install '.[otel]'"
    )
