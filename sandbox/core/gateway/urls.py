"""The URLs in the host's settings: upstreams, proxies and registries."""

import base64
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from sandbox.core.policy.hosts import Host, apparent_scope, join_port, parse_host

_DEFAULT_PORTS = {"http": 80, "https": 443}


class Url(NamedTuple):
    scheme: str
    host: Host
    port: int
    path: str
    login: str | None  # user:password

    @property
    def authority(self) -> str:
        return join_port(self.host, self.port).removesuffix(f":{_DEFAULT_PORTS.get(self.scheme)}")

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    @property
    def is_loopback(self) -> bool:
        return apparent_scope(self.host) == "loopback"

    def __repr__(self) -> str:
        """Never with the login."""
        return self.origin + self.path


def parse_url(text: str) -> Url:
    """Raises ValueError, whose message does not repeat the URL: that may hold a password."""
    try:
        parts = urlsplit(text.strip())
        host, port = parse_host(parts.hostname or ""), parts.port
    except ValueError:
        raise ValueError("is not a URL with a valid host and port") from None
    if parts.scheme not in _DEFAULT_PORTS:
        raise ValueError("must start with http:// or https://")
    login = unquote(f"{parts.username}:{parts.password or ''}") if parts.username is not None else None
    return Url(parts.scheme, host, port or _DEFAULT_PORTS[parts.scheme], parts.path, login)


def basic_auth(login: str) -> str:
    """The Authorization header for USER:PASSWORD."""
    return f"Basic {base64.b64encode(login.encode(errors='surrogateescape')).decode()}"
