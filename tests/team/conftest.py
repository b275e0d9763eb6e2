import pytest

from tests.support.servers import Internet
from tests.support.team import Team


@pytest.fixture
def team(host):
    return Team(host)


@pytest.fixture
def internet(host):
    with Internet(host.root) as made:
        yield made
