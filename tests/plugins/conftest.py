import pytest

from tests.plugins.collector import Collector
from tests.support.host import PATIENCE, write


@pytest.fixture
def collector(host):
    """The one that `host` exports to. A run waits for its answers however busy the machine is."""
    with Collector() as server:
        host.env |= server.env | {"OTEL_BLRP_EXPORT_TIMEOUT": str(PATIENCE * 1000)}
        write(host.config / "config.toml", '[session]\nplugins = ["otel"]\n')
        yield server
