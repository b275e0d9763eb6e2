"""Reads a package client's settings on the host, and asks the client for its defaults."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.gateway.authorities import certificates_in, may_vouch
from sandbox.core.gateway.urls import Url
from sandbox.core.globs import within
from sandbox.core.ipc.messages import TlsTrust
from sandbox.core.linux.beneath import read_file
from sandbox.core.linux.links import follow, real_path
from sandbox.core.policy.cache import remembered
from sandbox.core.walls.user_files import planted_part, read_real

_LARGEST_PROJECT_FILE = 1 << 18
_LARGEST_OWN_FILE = 64 << 20


class HostSettings(NamedTuple):
    """Reads files and runs programs, but trusts none that a sandbox could have written."""

    environ: Mapping[str, str]
    folders: Folders
    project: str | None
    notes: list[str]  # for the launch

    @property
    def config_home(self) -> str:
        return self.environ.get("XDG_CONFIG_HOME") or f"{self.folders.home}/.config"

    @property
    def config_dirs(self) -> list[str]:
        return self.environ.get("XDG_CONFIG_DIRS", "/etc/xdg").split(":")

    def is_outside_project(self, path: str) -> bool:
        try:
            spellings = (os.path.normpath(path), real_path(os.path.dirname(path)), real_path(path))
        except OSError:
            return False
        inside = self.project and any(within(each, self.project) for each in spellings)
        return os.path.isabs(path) and not inside

    def _own_file(self, path: str) -> str | None:
        """Its real path, unless a sandbox could have chosen which file it is."""
        if not (self.is_outside_project(path) and os.path.isfile(path)):
            return None
        if not (planted := planted_part(self.folders, follow(path))):
            return real_path(path)
        if (note := f"{path} is not read: a sandbox could have planted {planted}") not in self.notes:
            self.notes.append(note)
        return None

    def _may_run(self, path: str) -> bool:
        return self.is_outside_project(path) and not planted_part(self.folders, follow(path))

    def read(self, path: str) -> str:
        try:
            data = read_real(real, _LARGEST_OWN_FILE) if (real := self._own_file(path)) else b""
            return re.sub(r"\r\n?", "\n", data.decode("utf-8-sig"))
        except (OSError, UnicodeError) as error:
            raise SandboxError(f"network.registries: cannot read {path}: {error}") from None

    def read_in_project(self, path: str) -> str:
        """A sandbox could have written it, so no fault of it stops a launch."""
        try:
            return read_file(path, _LARGEST_PROJECT_FILE).decode("utf-8-sig")
        except (OSError, UnicodeError):
            return ""

    def netrc_login(self, url: Url) -> str | None:
        path = self.environ.get("NETRC") or f"{self.folders.home}/.netrc"
        if not self._own_file(path):
            return None
        from sandbox.core.gateway.netrc_logins import netrc_login

        return netrc_login(path, str(url.host))

    def trust_of(self, bundle: str | None, verifies: bool = True) -> TlsTrust:
        """A bundle that cannot be used is not passed in either, and the launch says so."""
        with suppress(OSError, ValueError):
            if bundle and may_vouch(follow(bundle), self.folders, self.project, self.notes):
                return TlsTrust(certificates_in(bundle), verifies)
        return TlsTrust("", verifies)

    def search_path(self) -> list[str]:
        return list(filter(self._may_run, self.environ.get("PATH", "").split(":")))

    def programs(self, name: str) -> list[str]:
        paths = (f"{folder}/{name}" for folder in self.search_path())
        return [path for path in paths if os.access(path, os.X_OK) and self._may_run(path)]

    def ask(self, programs: list[str], *arguments: str) -> list[str]:
        """The words that the first working program prints. Clients start slowly, so this is cached."""

        def first_answer() -> list[str]:
            for program in programs:
                if output := self._run(program, *arguments):
                    return os.fsdecode(output).split()
            raise LookupError  # a failure is not cached: the client may be installed later

        identity = [(path, os.stat(path).st_ctime_ns) for path in programs], arguments
        try:
            return list(remembered(self.folders, f"registry {identity!r}".encode(), first_answer))
        except LookupError:
            return []

    def _run(self, *argv: str) -> bytes:
        import subprocess

        environ = {"HOME": self.folders.home, "PATH": ":".join(self.search_path())}
        try:
            return subprocess.run(
                argv, cwd="/", env=environ, input=b"", capture_output=True, timeout=30, check=True
            ).stdout.strip()
        except (OSError, subprocess.SubprocessError):
            return b""
