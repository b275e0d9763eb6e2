import pytest

from sandbox.core.folders import Folders
from sandbox.record import sessions
from tests.support.host import write


@pytest.fixture(autouse=True)
def _stop_leftover_sessions(host):
    """Sessions outlive their terminals, so a failing test would leave one behind."""
    yield
    for folder, _ in sessions.every(Folders.of(host.env)):
        if folder.state() == "running":
            host.sandbox("stop", folder.id)


@pytest.fixture
def remote(host):
    """A bare repository that the project can push to. Calling it lists its branches."""
    host.repository()
    path = host.root / "remote.git"
    host.git("init", "-q", "--bare", path)
    host.git("remote", "add", "origin", path)
    write(host.config / "config.toml", f'[filesystem]\nwrite = ["{path}"]\n')
    return lambda: host.git("-C", path, "branch", "--format=%(refname:short)").split()
