"""What the tests of held paths share."""

import os

from sandbox import api
from tests.support.host import write

HOOK = "mkdir -p $(dirname {0}); printf '#!/bin/sh\\n{1}\\n' > {0}; chmod +x {0}".format


def held(host, session=None):
    """The paths that the latest session holds."""
    return [change["path"] for change in api.find(session, cwd=host.project, env=host.env).held()]


def tree(folder):
    """Each file's content, outside .git."""
    found = {}
    for top, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for name in names:
            path = os.path.join(top, name)
            with open(path) as file:
                found[os.path.relpath(path, folder)] = file.read()
    return found


def branch(host, name, files, start="main"):
    """Commits `files` on a new branch, where None removes one, and goes back."""
    host.git("switch", "-qc", name, start)
    for path, text in files.items():
        host.git("rm", "-rq", path) if text is None else write(host.project / path, text)
    host.git("add", "-A")
    host.git("commit", "-qm", name)
    host.git("switch", "-q", "main")


def paused(host, script, *flags):
    """A session that has run up to the script's `read go`."""
    session = host.start("run", *flags, "sh", "-c", script.replace("read go", "echo ready; read go"))
    assert session.stdout.readline() == "ready\n"
    return session
