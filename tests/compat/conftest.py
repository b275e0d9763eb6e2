import copy

import pytest

from tests.support.installed import RELEASE, install_release


@pytest.fixture(scope="session")
def released_program(tmp_path_factory):
    return install_release(tmp_path_factory.mktemp("release") / "venv")


@pytest.fixture
def release(host, released_program):
    """The user of `host`, with the same home and project, running the released version."""
    same_user = copy.copy(host)
    same_user.program = released_program
    return same_user


@pytest.fixture(params=[RELEASE, "current"])
def either(request, host):
    """Each version in turn. The release's turn shows that the test asks only for what was promised."""
    return request.getfixturevalue("release") if request.param == RELEASE else host
