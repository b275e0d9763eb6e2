"""Starts the interpreter that the workers are forked from.

A fork of the supervisor would hold all that the supervisor has ever read, the user's keys included. This
interpreter is new, and has almost no environment. It starts before the supervisor's own imports, and makes
its own beside them, so keep this module's few.
"""

import os
import socket
import sys
from typing import NamedTuple

# For Python itself, the encoding of file names, the resolver and OpenSSL.
_PASSED = (
    "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPYCACHEPREFIX", "PYTHONDONTWRITEBYTECODE", "LC_ALL", "LC_CTYPE",
    "LANG", "LOCALDOMAIN", "RES_OPTIONS", "HOSTALIASES", "OPENSSL_CONF",
)  # fmt: skip
# Imports leave no garbage, and a batch is many small objects of which none is in a cycle.
_PROGRAM = "import gc, sys; gc.set_threshold(20_000); sys.path[:] = sys.argv[1:]; from {} import main; main()"


class Spawner(NamedTuple):
    pid: int
    requests: int  # a socket
    complaints: int  # its standard error


def start_spawner(module: str) -> Spawner:
    """`module.main()` must call `worker_process.serve_forks`."""
    ours, theirs = socket.socketpair()
    complaints, complaining = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
    # The first entry is the script's folder or the current one, where a sandbox could plant a module.
    root = os.path.abspath(f"{__file__}/../../../..")
    path = [*sys.path[not sys.flags.safe_path :], root]
    with theirs:
        pid = os.posix_spawn(
            sys.executable,
            [sys.executable, "-PS", f"-Xutf8={sys.flags.utf8_mode}", "-c", _PROGRAM.format(module), *path],
            {name: os.environ[name] for name in _PASSED if name in os.environ},
            file_actions=[
                (os.POSIX_SPAWN_DUP2, theirs.fileno(), 0),
                (os.POSIX_SPAWN_DUP2, complaining, 1),
                (os.POSIX_SPAWN_DUP2, complaining, 2),
            ],
            setsid=True,
        )
    os.close(complaining)
    return Spawner(pid, ours.detach(), complaints)
