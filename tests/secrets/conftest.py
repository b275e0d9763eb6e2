import pytest

from tests.support.forge import HTTPS, SSH, Forge


@pytest.fixture
def forge(host, internet):
    """The project's main is at its origin, over HTTPS."""
    host.repository()
    return Forge(host, internet).as_origin()


@pytest.fixture(params=[HTTPS, SSH], ids=["https", "ssh"])
def address(request, host, forge):
    """The pattern of origin's address, over each transport."""
    host.git("remote", "set-url", "origin", request.param.format("app"))
    return request.param
