import pytest

from tests.support.forge import HTTPS, SSH, Forge
from tests.support.servers import Internet


@pytest.fixture
def internet(host):
    with Internet(host.root) as made:
        host.env |= made.env
        yield made


@pytest.fixture
def forge(host, internet):
    """The project's main is at its origin, over HTTPS."""
    host.repository()
    made = Forge(host, internet)
    made.create("app")
    host.git("remote", "add", "origin", HTTPS.format("app"))
    return made


@pytest.fixture(params=[HTTPS, SSH], ids=["https", "ssh"])
def address(request, host, forge):
    """The pattern of origin's address, over each transport."""
    host.git("remote", "set-url", "origin", request.param.format("app"))
    return request.param
