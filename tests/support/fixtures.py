"""Fixtures that several folders of tests share. Each one's conftest.py imports those that it needs."""

import pytest

from tests.support.servers import Internet


@pytest.fixture
def internet(host):
    """Servers of the test's own, whose certificates the host's variables trust."""
    with Internet(host.root) as made:
        host.env |= made.env
        yield made
