"""What the clients' settings come to, and how they are read on the host."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.gateway.authorities import certificates_in
from sandbox.core.gateway.urls import Url, parse_url
from sandbox.core.globs import within
from sandbox.core.ipc.messages import RegistryLogin, TlsTrust
from sandbox.core.linux.beneath import read_file
from sandbox.core.linux.links import real_path
from sandbox.core.policy.cache import remembered
from sandbox.core.policy.hosts import join_port, parse_host_rule
from sandbox.core.policy.model import Rule

_LARGEST_PROJECT_FILE = 1 << 18


def trust_of(bundle: str | None, verifies: bool = True) -> TlsTrust:
    """A bundle that cannot be used is not passed in either, and the launch says so."""
    with suppress(OSError, ValueError):
        return TlsTrust(certificates_in(bundle) if bundle else "", verifies)
    return TlsTrust("", verifies)


class Registries:
    def __init__(self) -> None:
        self.rules: list[Rule] = []
        self.host_ports: list[int] = []  # of mirrors on the host's loopback
        self.logins: list[RegistryLogin] = []
        # The private home has none of the user's settings.
        self.environment: dict[str, str] = {}
        self.files: dict[str, str] = {}
        self.unopened: list[tuple[str, Url]] = []  # what a file in the project names
        self.notes: list[str] = []

    def parse(self, client: Rule, text: str) -> Url:
        try:
            url = parse_url(text)
            if not url.is_loopback:
                parse_host_rule(join_port(url.host, url.port))
        except ValueError as error:
            raise SandboxError(f"network.registries: {client.text}'s registry {error}") from None
        return url

    def allow(self, client: Rule, url: Url) -> None:
        if url.is_loopback:
            self.host_ports.append(url.port)
        else:
            self.rules.append(
                Rule(join_port(url.host, url.port), f"{client.text}'s registry, {client.source}")
            )

    def add_login(self, client: Rule, url: Url, authorization: str, trust: TlsTrust, index: str = "") -> None:
        """It is for all below the URL. If that ends in `index`, the files lie beside it."""
        if not (authorization.isascii() and authorization.isprintable()):
            raise SandboxError(
                f"network.registries: the login for {url.authority} holds a character that no header takes"
            )
        top, _, last = (path := url.path.rstrip("/")).rpartition("/")
        prefix = f"{url.origin}{top if index and last.lstrip('+') == index else path}/"
        self.logins.append(RegistryLogin(client.text, prefix, authorization, trust))

    def add_projects_login(
        self, client: Rule, path: str, text: str, authorization: str, trust: TlsTrust, index: str
    ) -> None:
        """The user's login goes by a name, and a file in the project says which address that name has."""
        with suppress(ValueError):
            if (url := parse_url(text)).scheme == "https" and not url.is_loopback and "*" not in text:
                self.add_login(client, url, authorization, trust, index)
                self.logins[-1] = self.logins[-1]._replace(named_by=path)
                return
        self.note_unopened(path, text)

    def note_unopened(self, path: str, text: str) -> None:
        with suppress(ValueError):
            self.unopened.append((path, parse_url(text)))


class HostSettings(NamedTuple):
    """Reads files and runs programs, but trusts none in the project, which a sandbox can write."""

    environ: Mapping[str, str]
    folders: Folders
    project: str | None

    def is_outside_project(self, path: str) -> bool:
        try:
            spellings = (os.path.normpath(path), real_path(os.path.dirname(path)), real_path(path))
        except OSError:
            return False
        inside = self.project and any(within(each, self.project) for each in spellings)
        return os.path.isabs(path) and not inside

    def read(self, path: str) -> str:
        if not (self.is_outside_project(path) and os.path.isfile(path)):
            return ""
        try:
            with open(path, encoding="utf-8-sig") as file:
                return file.read()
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
        if not (self.is_outside_project(path) and os.path.isfile(path)):
            return None
        from sandbox.core.gateway.netrc_logins import netrc_login

        return netrc_login(path, str(url.host))

    def search_path(self) -> list[str]:
        return list(filter(self.is_outside_project, self.environ.get("PATH", "").split(":")))

    def programs(self, name: str) -> list[str]:
        paths = (f"{folder}/{name}" for folder in self.search_path())
        return [path for path in paths if os.access(path, os.X_OK) and self.is_outside_project(path)]

    def ask(self, programs: list[str], *arguments: str) -> list[str]:
        """The words that the first working program prints. Clients start slowly, so they are kept."""

        def first_answer() -> list[str]:
            for program in programs:
                if output := self._run(program, *arguments):
                    return os.fsdecode(output).split()
            raise LookupError  # which is not kept: the client may be installed later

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
