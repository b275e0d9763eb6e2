"""What the broker holds for each key, and the stand-in that the sandbox gets in its place."""

import hashlib
import os
import re
import zlib
from collections.abc import Iterable, Mapping
from itertools import count
from typing import NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.gateway.broker.masking import SHORTEST_SECRET, STAND_IN_ENDING
from sandbox.core.gateway.urls import Url, parse_url
from sandbox.core.ipc.messages import BrokerKey
from sandbox.core.linux.locks import hold
from sandbox.core.policy.hosts import parse_target
from sandbox.core.policy.model import CredentialSettings

# The sandbox's network namespace is new, so any port is free. These lie above the ephemeral range.
FIRST_PORT = 61001

_FRAMING_HEADERS = {"host", "connection", "content-length", "transfer-encoding", "upgrade", "accept-encoding"}


class Brokered(NamedTuple):
    name: str
    upstream: Url | None
    header: str  # in lower case
    key: str  # empty until `from_command` gives it
    stand_in: str
    port: int  # on the sandbox's loopback
    settings: CredentialSettings
    hosts: tuple[Url, ...] = ()

    @property
    def base_url(self) -> str:
        if self.settings.habits.keeps_address or not self.upstream:
            return str(self.upstream or self.hosts[0])
        return f"http://127.0.0.1:{self.port}{self.upstream.path}"

    @property
    def destinations(self) -> tuple[Url, ...]:
        return (*filter(None, [self.upstream]), *self.hosts)

    @property
    def is_secret(self) -> bool:
        return len(self.key) >= SHORTEST_SECRET

    def for_gateway(self) -> BrokerKey:
        return BrokerKey(
            name=self.name,
            upstream=str(self.upstream or ""),
            header=self.header,
            key=self.key,
            stand_in=self.stand_in,
            port=self.port,
            habits=self.settings.habits,
            hosts=tuple(each.origin for each in self.hosts),
            allow=self.settings.allow,
            secret_fields=self.settings.secret_fields,
        )

    def variables(self) -> dict[str, str]:
        variable = self.settings.base_url_variable
        return {self.name: self.stand_in} | ({variable: self.base_url} if variable else {})

    def describe(self) -> str:
        is_moved = self.upstream and not self.settings.habits.keeps_address
        ways = [f"{self.base_url} leads to {self.upstream}"] if is_moved else []
        if self.hosts:
            ways.append(f"TLS ends here for {', '.join(each.authority for each in self.hosts)}")
        source = "" if self.key else f", from `{self.settings.from_command[0]}` when it is first needed"
        allow = self.settings.allow
        limits = "" if "* /**" in allow else f"; it asks about all but: {', '.join(allow) or 'nothing'}"
        return f"broker {self.name}: {' and '.join(ways)}, with the key in {self.header}{source}{limits}"

    def __repr__(self) -> str:
        """Never with the key."""
        return self.describe()


def plan_credentials(
    credentials: Iterable[CredentialSettings],
    environ: Mapping[str, str],
    folders: Folders,
    taken_ports: set[int],
) -> tuple[Brokered, ...]:
    """Agents save stand-ins and base URLs in their settings, so both are the same in every session."""
    seed, planned = _seed(folders), []
    for credential in credentials:
        name = credential.name.encode()
        preferred = FIRST_PORT + zlib.crc32(name) % 4000
        port = next(port for port in count(preferred) if port not in taken_ports)
        taken_ports = taken_ports | {port}
        stand_in = f"{hashlib.sha256(seed + name).hexdigest()[:32]}-{STAND_IN_ENDING}"
        stand_in = f"{credential.habits.prefix}-{stand_in}".removeprefix("-")
        planned.append(_plan(credential, environ.get(credential.name, "").strip(), stand_in, port))
    return tuple(planned)


def _seed(folders: Folders) -> bytes:
    """Random, so that a stand-in says nothing about its key and cannot be guessed."""
    path = f"{folders.made()}/stand-in-seed-v1"
    with open(hold(path), "r+b") as file:
        if not (seed := file.read()):
            file.write(seed := os.urandom(32))
    return seed


def _plan(credential: CredentialSettings, key: str, stand_in: str, port: int) -> Brokered:
    where, header = f"credentials.{credential.name}", credential.header.lower()
    if not re.fullmatch("[a-z0-9_-]+", header) or header in _FRAMING_HEADERS:
        raise SandboxError(f"{where}.header: {credential.header!r} is not a header that can carry a key")
    if not re.fullmatch("[ -~]*", key):
        raise SandboxError(f"{credential.name} holds a line break or another character that no header takes")
    upstream = _upstream(credential.upstream, where) if credential.upstream else None
    hosts = tuple(Url("https", *parse_target(each), "", None) for each in credential.hosts)
    return Brokered(credential.name, upstream, header, key, stand_in, port, credential, hosts)


def _upstream(text: str, where: str) -> Url:
    try:
        upstream = parse_url(text)
    except ValueError as error:
        raise SandboxError(f"{where}.upstream {error}") from None
    if upstream.login or re.search("[^!-~]|[?#]", upstream.path) or re.search("[?#]", text):
        raise SandboxError(f"{where}.upstream may hold only a host, a port and a plain path")
    if upstream.scheme == "http" and not upstream.is_loopback:
        raise SandboxError(
            f"{where}.upstream is {upstream}, which would send the key unencrypted; "
            "use https://, or a server on loopback"
        )
    return upstream._replace(path=upstream.path.rstrip("/"))
