import pytest

from tests.support.servers import Internet


@pytest.fixture
def internet(host):
    with Internet(host.root) as made:
        host.env |= made.env
        yield made
