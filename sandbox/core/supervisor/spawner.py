"""Starts the spawner: the process that the workers are forked from, and that has never read a key.

A later fork of the supervisor would hold all that it has read, in freed memory too. So the spawner is forked
before any variable or setting is read, and erases its environment. Arguments cannot be erased, since Python
copies them about as it starts. Where they may hold a key, the spawner executes a new interpreter instead.
That one repeats most imports and shares no memory with the supervisor, so it is not the rule.
"""

import contextlib
import importlib
import os
import socket
import sys
from typing import NamedTuple

from sandbox.core.folders import PACKAGE
from sandbox.core.ipc.channel import LONGEST_MESSAGE
from sandbox.core.ipc.codec import encode
from sandbox.core.ipc.messages import Preload, Role
from sandbox.core.linux.process import erase_environment

# For Python itself, the encoding of file names, the resolver and OpenSSL.
_KEPT = (
    "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPYCACHEPREFIX", "PYTHONDONTWRITEBYTECODE", "LC_ALL", "LC_CTYPE",
    "LANG", "LOCALDOMAIN", "RES_OPTIONS", "HOSTALIASES", "OPENSSL_CONF",
)  # fmt: skip
_NEW_INTERPRETER = (
    "import gc, sys; gc.set_threshold(100_000); sys.path[:] = sys.argv[1:]; "
    "from sandbox.core.quick_import import import_msgspec; import_msgspec(); "
    "from {module} import main; main()"
)


class Spawner(NamedTuple):
    pid: int
    requests: int  # a socket
    complaints: int  # its standard error
    module: str


def start_spawner(module: str, may_hold_keys: bool) -> Spawner:
    """`module.main()` must call `serve_forks`. `may_hold_keys`: anywhere but in the untouched environment."""
    ours, theirs = socket.socketpair()
    complaints, complaining = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
    if not (pid := os.fork()):
        try:
            for target, fd in enumerate((theirs.fileno(), complaining, complaining)):
                os.dup2(fd, target)
            _become_spawner(module, may_hold_keys)
        except BaseException as error:
            os.write(2, f"{type(error).__name__}: {error}".encode(errors="replace"))
        finally:
            os._exit(1)
    theirs.close()
    os.close(complaining)
    return Spawner(pid, ours.detach(), complaints, module)


def preload(spawner: Spawner, role: Role, command_rules: tuple[str, ...] = ()) -> None:
    with contextlib.suppress(ConnectionError):  # `PendingWorkers` says what became of it
        os.write(spawner.requests, encode(Preload(role, command_rules), LONGEST_MESSAGE))


def own_import_path() -> list[str]:
    """Without the script's folder or the current one, where a sandbox could plant a module."""
    return [*sys.path[not sys.flags.safe_path :], os.path.dirname(PACKAGE)]


def _become_spawner(module: str, may_hold_keys: bool) -> None:
    kept = {name: os.environ[name] for name in _KEPT if name in os.environ}
    if may_hold_keys:
        program = _NEW_INTERPRETER.format(module=module)
        flags = ["-PS", f"-Xutf8={sys.flags.utf8_mode}"]
        os.execve(sys.executable, [sys.executable, *flags, "-c", program, *own_import_path()], kept)
    erase_environment()
    os.environ.update(kept)
    sys.path[:] = own_import_path()
    importlib.import_module(module).main()
