"""What the clients' settings come to: hosts to allow, logins to broker, and settings for inside."""

import re
from contextlib import suppress

from sandbox.core.errors import SandboxError
from sandbox.core.gateway.urls import Url, parse_url
from sandbox.core.ipc.messages import RegistryLogin, TlsTrust
from sandbox.core.policy.hosts import join_port, parse_host_rule
from sandbox.core.policy.model import Rule


def without_login(text: str) -> str:
    """For a setting that holds one URL or several."""
    return " ".join(re.sub(r"(?<=://)[^/]*@", "", word, count=1) for word in text.split())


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
        """It covers all below the URL. If the URL's last name is `index`, all below its parent too."""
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
        """For a login that the user gives by a registry's name, whose address only the project sets."""
        with suppress(ValueError):
            if (url := parse_url(text)).scheme == "https" and not url.is_loopback and "*" not in text:
                self.add_login(client, url, authorization, trust, index)
                self.logins[-1] = self.logins[-1]._replace(named_by=path)
                return
        self.note_unopened(path, text)

    def note_unopened(self, path: str, text: str) -> None:
        with suppress(ValueError):
            self.unopened.append((path, parse_url(text)))
