"""Where our own files live."""

import contextlib
import os
from collections.abc import Mapping
from typing import NamedTuple

from sandbox.core.digests import path_digest
from sandbox.core.errors import SandboxError
from sandbox.core.linux.links import real_path

PACKAGE = os.path.dirname(os.path.dirname(real_path(__file__)))
WORKBENCH = "mounting"  # in the state folder: our helpers mount things below it, in namespaces of their own


class Folders(NamedTuple):
    """Real paths. `config` and `state` are never visible inside a sandbox."""

    home: str
    config: str
    state: str

    @classmethod
    def of(cls, environ: Mapping[str, str] = os.environ) -> "Folders":
        home = environ.get("HOME") or os.path.expanduser("~")
        if not os.path.isabs(home):
            raise SandboxError(f"HOME is {home!r}; set it to an absolute path")
        config, state = unresolved_folders(environ, home)
        for path in (config, state):
            refuse_broken_link(path)
        return cls(real_path(home), real_path(config), real_path(state))

    @classmethod
    def at(cls, state: str) -> "Folders":
        """For looking among the sessions beside a known one."""
        return cls("", "", state)

    def made(self, *parts: str) -> str:
        """A folder in the state folder, created with mode 0700 all the way."""
        path = self.state
        os.makedirs(path, 0o700, exist_ok=True)
        for part in parts:
            path = f"{path}/{part}"
            os.makedirs(path, 0o700, exist_ok=True)
        return path

    def of_grant(self, path: str) -> str:
        """An empty file, which says that some session could write that path."""
        return f"{self.state}/granted/{project_key(path)}"

    def of_project(self, project: str) -> str:
        """Holds a project's private home, its trust record and its standing answers."""
        return f"{self.state}/projects/{project_key(project)}"


def unresolved_folders(environ: Mapping[str, str], home: str) -> tuple[str, str]:
    """The config and state folders, before links are followed. As XDG says, a relative path is ignored."""

    def xdg(variable: str, default: str) -> str:
        base = environ.get(variable, "")
        return f"{base if os.path.isabs(base) else f'{home}/{default}'}/sandbox"

    return xdg("XDG_CONFIG_HOME", ".config"), xdg("XDG_STATE_HOME", ".local/state")


def project_key(project: str) -> str:
    name = "".join(c for c in os.path.basename(project) if c.isascii() and c.isalnum())[:24]
    return f"{name}-{path_digest(project, 20)}"


def shipped(name: str) -> str:
    """`profiles` or `bwrap`: inside the package in a wheel, beside it in a checkout."""
    installed = f"{PACKAGE}/data/{name}"
    return installed if os.path.isdir(installed) else f"{os.path.dirname(PACKAGE)}/{name}"


def is_present(path: str) -> bool:
    """Unlike `os.path.exists`, it takes neither an error nor a link that leads nowhere for absence."""
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        refuse_broken_link(path)
        return False
    except OSError as error:
        raise SandboxError(f"cannot look at {path}: {error.strerror}") from None
    return True


def refuse_broken_link(missing: str) -> None:
    """A link to a disk that is not mounted, at the path or above it, may lead to rules."""
    while missing != os.path.dirname(missing) and not os.path.lexists(missing):
        missing = os.path.dirname(missing)
    if os.path.islink(missing) and not os.path.exists(missing):
        raise SandboxError(f"{missing} is a link to a file that does not exist")


def write_atomically(path: str, data: bytes, durable: bool = False) -> None:
    """Replaces one of our own files, so that a reader sees all of it or none. `durable`: also on disk."""
    temporary = f"{path}.{os.urandom(4).hex()}.tmp"
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(temporary, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
