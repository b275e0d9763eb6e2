import contextlib

import pytest

from tests.support.host import write
from tests.support.sessions import start


@pytest.fixture
def shell(host):
    """Starts sessions that run `sh`, and stops them afterwards."""
    with contextlib.ExitStack() as sessions:
        yield lambda **options: sessions.enter_context(start(host, "sh", **options))


@pytest.fixture
def sibling(host):
    """A repository beside the project, with a secret."""
    host.repository()
    folder = write(host.project.parent / "lib/code.py", "first\n").parent
    write(folder / ".gitignore", ".env\nbuild/\n")
    for arguments in (("init", "-qb", "main"), ("add", "-A"), ("commit", "-qm", "start")):
        host.git(*arguments, cwd=folder)
    write(folder / ".env", "SECRET=canary\n")
    return folder
