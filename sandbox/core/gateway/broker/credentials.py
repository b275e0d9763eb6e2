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
from sandbox.core.gateway.urls import Url, parse_url
from sandbox.core.ipc.messages import BrokerKey
from sandbox.core.linux.locks import hold
from sandbox.core.policy.model import ClientHabits, CredentialSettings

# The sandbox's network namespace is new, so any port is free. These lie above the ephemeral range.
FIRST_PORT = 61001
STAND_IN_ENDING = "sandbox-stand-in-key"
SHORTEST_SECRET = 8

_FRAMING_HEADERS = {"host", "connection", "content-length", "transfer-encoding", "upgrade", "accept-encoding"}


class Brokered(NamedTuple):
    name: str
    upstream: Url
    header: str  # in lower case
    key: str
    stand_in: str
    port: int  # on the sandbox's loopback
    base_url_variable: str | None
    habits: ClientHabits = ClientHabits()

    @property
    def base_url(self) -> str:
        return f"http://127.0.0.1:{self.port}{self.upstream.path}"

    @property
    def is_secret(self) -> bool:
        """Local models take placeholders such as `x`. Masking those would mangle ordinary text."""
        return len(self.key) >= SHORTEST_SECRET

    @classmethod
    def of(cls, told: BrokerKey) -> "Brokered":
        return cls(
            told.name,
            parse_url(told.upstream),
            told.header,
            told.key,
            told.stand_in,
            told.port,
            None,
            told.habits,
        )

    def for_gateway(self) -> BrokerKey:
        return BrokerKey(
            self.name, str(self.upstream), self.header, self.key, self.stand_in, self.port, self.habits
        )

    def variables(self) -> dict[str, str]:
        base_url = {self.base_url_variable: self.base_url} if self.base_url_variable else {}
        return {self.name: self.stand_in} | base_url

    def describe(self) -> str:
        return f"broker {self.name}: {self.base_url} leads to {self.upstream}, with the key in {self.header}"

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
        planned.append(_plan(credential, environ[credential.name].strip(), stand_in, port))
    return tuple(planned)


def _seed(folders: Folders) -> bytes:
    """Random, so that a stand-in says nothing about its key and cannot be guessed."""
    path = f"{folders.made()}/stand-in-seed-v1"
    with open(hold(path), "r+b") as file:
        if not (seed := file.read()):
            file.write(seed := os.urandom(32))
    return seed


def _plan(credential: CredentialSettings, key: str, stand_in: str, port: int) -> Brokered:
    where = f"credentials.{credential.name}"
    try:
        upstream = parse_url(credential.upstream)
    except ValueError as error:
        raise SandboxError(f"{where}.upstream {error}") from None
    if upstream.login or re.search("[^!-~]|[?#]", upstream.path) or re.search("[?#]", credential.upstream):
        raise SandboxError(f"{where}.upstream may hold only a host, a port and a plain path")
    if upstream.scheme == "http" and not upstream.is_loopback:
        raise SandboxError(
            f"{where}.upstream is {upstream}, which would send the key unencrypted; "
            "use https://, or a server on loopback"
        )
    header = credential.header.lower()
    if not re.fullmatch("[a-z0-9_-]+", header) or header in _FRAMING_HEADERS:
        raise SandboxError(f"{where}.header: {credential.header!r} is not a header that can carry a key")
    if not re.fullmatch("[ -~]+", key):
        raise SandboxError(f"{credential.name} holds a line break or another character that no header takes")
    return Brokered(
        credential.name,
        upstream._replace(path=upstream.path.rstrip("/")),
        header,
        key,
        stand_in,
        port,
        credential.base_url_variable,
        credential.habits,
    )
