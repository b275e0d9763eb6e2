import pytest

from tests.support.host import write
from tests.support.install_agents import agents_path
from tests.support.model_server import ModelServer
from tests.support.servers import Internet


@pytest.fixture
def internet(host):
    with Internet(host.root) as internet:
        host.env |= internet.env | {"PATH": agents_path(), "LANG": "C.UTF-8"}
        yield internet


@pytest.fixture
def model(host, internet):
    """A user who has only made-up keys. In this namespace, the providers' names lead to a scripted model."""
    names = ("api.anthropic.com", "api.openai.com")
    address = internet.name(names[1], internet.name(names[0]))
    with ModelServer(address=(address, 443), tls=internet.tls(*names)) as server:
        server.key = host.env["ANTHROPIC_API_KEY"] = host.env["OPENAI_API_KEY"] = "made-up-key-0123456789"
        # Codex's default model would call a JavaScript tool, which the scripted one does not write.
        write(host.home / ".codex/config.toml", 'model = "scripted"\n')
        yield server
