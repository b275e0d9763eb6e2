"""Finds and runs the user's own programs, so that nothing a sandbox could write has a say in it."""

import os
import select
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.globs import lineage
from sandbox.core.linux.links import follow_partly
from sandbox.core.linux.process import memfd_create, pidfd_open
from sandbox.core.text import duration
from sandbox.core.walls.mounts import View
from sandbox.core.walls.toolchains import paths_named_in

_LONGEST_OUTPUT = 1 << 20
# These would lead git to the project, or a passphrase's prompt to the session's terminal.
_LEFT_OUT = (
    "GIT_DIR",
    "GIT_COMMON_DIR",
    "GIT_WORK_TREE",
    "GIT_CONFIG",
    "GIT_CONFIG_PARAMETERS",
    "GPG_TTY",
    "PWD",
)


class ProgramResult(NamedTuple):
    status: int
    output: bytes
    errors: str


class HostPrograms:
    def __init__(self, view: View, folders: Folders, environ: Mapping[str, str], seconds: float) -> None:
        self._view, self.folders, self._seconds = view, folders, seconds
        self.home = folders.home
        self.environ = {
            name: kept
            for name, value in environ.items()
            if name not in _LEFT_OUT and (kept := self._trusted(name, value))
        }

    def _trusted(self, name: str, value: str) -> str:
        """Without the entries that lead to where a sandbox can write, such as a `.venv` on PATH."""
        if name == "HOME" or not (value.startswith("/") or name.endswith("PATH")):
            return value
        entries = value.split(":")
        return ":".join(
            each for each in entries if not (self.is_plantable(each) if each[:1] == "/" else name == "PATH")
        )

    def is_plantable(self, path: str) -> bool:
        trail = follow_partly(path)[0]
        return any(
            self._view.is_plantable(each)
            or any(os.path.exists(self.folders.of_grant(top)) for top in lineage(each))
            for each in (trail.real, *(link for link, _ in trail.links))
        )

    def scratch(self) -> str:
        """A folder that no sandbox sees."""
        return self.folders.made("scratch")

    def check_paths_in(self, text: str, what: str) -> None:
        for path in paths_named_in(text, self.home):
            if self.is_plantable(path):
                raise SandboxError(f"{what} names {path}, which a sandbox can write, so it is not used")

    def expanded(self, path: str, what: str) -> str:
        path = os.path.join("/", self.home + path[1:] if path.startswith("~/") else path)
        if self.is_plantable(path):
            raise SandboxError(f"{what} is {path}, which a sandbox can write, so it is not used")
        return path

    def find(self, name: str, what: str) -> str:
        if "/" in name:
            candidates = [name]
        else:
            on_path = (f"{folder}/{name}" for folder in self.environ.get("PATH", "").split(":"))
            candidates = [each for each in on_path if os.access(each, os.X_OK)]
        for each in candidates:
            if os.path.isfile(path := self.expanded(each, what)) and os.access(path, os.X_OK):
                return path
        raise SandboxError(f"{what} needs {name}, which is not installed on the host")

    def run(
        self,
        argv: Sequence[str],
        what: str,
        given: bytes = b"",
        variables: Mapping[str, str] = {},
        stream: int | None = None,
    ) -> ProgramResult:
        """`stream` is its input and output, and then it has no time limit. Raises SandboxError."""
        os.pwrite(source := memfd_create("input"), given, 0)
        try:
            child = subprocess.Popen(
                [self.find(argv[0], what), *argv[1:]],
                stdin=source if stream is None else stream,
                stdout=subprocess.PIPE if stream is None else stream,
                stderr=subprocess.PIPE,
                cwd="/",
                env={**self.environ, **variables},
            )
        except OSError as error:
            raise SandboxError(f"{what} cannot be started: {error.strerror}") from None
        finally:
            os.close(source)
        outputs = {pipe.fileno(): bytearray() for pipe in (child.stderr, child.stdout) if pipe}
        if not _read_until_exit(child.pid, outputs, self._seconds if stream is None else None):
            raise SandboxError(
                f"{what} gave no answer within {duration(self._seconds)} (session.helper_timeout)"
            )
        errors, output, *_ = *outputs.values(), b""
        return ProgramResult(child.wait(), bytes(output), errors.decode(errors="replace"))


def _read_until_exit(pid: int, outputs: dict[int, bytearray], seconds: float | None) -> bool:
    """False if the time runs out. Its pipes may never close: it may leave a key agent that has them too."""
    poller, ended, deadline = select.poll(), pidfd_open(pid), seconds and time.monotonic() + seconds
    for fd in (ended, *outputs):
        poller.register(fd, select.POLLIN)
    while not deadline or (time.monotonic() < deadline):
        ready = [fd for fd, _ in poller.poll(deadline and max(deadline - time.monotonic(), 0) * 1000)]
        if ready == [ended]:
            return True
        for fd in outputs.keys() & ready:
            if data := os.read(fd, 1 << 16):
                outputs[fd] += data[: _LONGEST_OUTPUT - len(outputs[fd])]
            else:
                poller.unregister(fd)
    return False
