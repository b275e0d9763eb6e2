"""The servers that the broker dials, and the HTTP connections at both of its ends."""

import asyncio
import os
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, Literal, NamedTuple

import h11

from sandbox.core.gateway.broker.rewriting import Rejected
from sandbox.core.gateway.context import GatewayContext
from sandbox.core.gateway.dial import DIAL_SECONDS, is_own, reason_for
from sandbox.core.gateway.http import new_connection
from sandbox.core.gateway.relay.inspection import MAX_HEAD
from sandbox.core.gateway.urls import Url
from sandbox.core.ipc.events import Actor, NetworkEvent
from sandbox.core.ipc.messages import TlsTrust
from sandbox.core.policy.addresses import Address, scope_of
from sandbox.core.policy.hosts import HostRules
from sandbox.core.policy.reasons import Reason

READ_SIZE = 1 << 18


class Upstream(NamedTuple):
    url: Url
    reason: Reason
    # Why it may be dialled, which decides how strictly it is checked:
    #   named     the user named it for a secret. It needs no allow rule, and may have a private address
    #   allowed   a host rule allows it, and must go on doing so
    #   approved  a person allowed it once
    #   referred  another server gave its URL, as for an LFS object
    standing: Literal["named", "allowed", "approved", "referred"] = "named"
    trust: TlsTrust = TlsTrust()
    proxy: Url | None = None

    def denial(self, rules: HostRules, address: Address | None) -> Reason | None:
        host, port = self.url.host, self.url.port
        for each in filter(None, (host, address)):
            if verdict := rules.denial(each, port):
                return verdict.reason
        if self.standing == "allowed" and (verdict := rules.judge(host, port)).decision != "allow":
            return verdict.reason
        if address and self.standing != "named":
            verdict = rules.refusal_of_address(host, port, address, is_own, self.standing == "approved")
            return verdict.reason if verdict else None
        if address and not self.url.is_loopback and (scope := scope_of(address)) not in ("public", "private"):
            return Reason("address", scope)
        return None

    def fill_in(self, event: NetworkEvent, actor: Actor | None) -> NetworkEvent:
        """Makes it an event of a connection to this upstream."""
        event.host, event.port = str(self.url.host), self.url.port
        event.rule, event.actor = event.rule or self.reason, actor
        return event


class HttpConnection:
    """One HTTP connection, with the bytes that crossed it."""

    def __init__(self, role: Any, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.http = new_connection(role, MAX_HEAD)
        self.reader = reader
        self.writer = writer
        self.sent = self.received = 0

    @classmethod
    async def accept(cls, client: socket.socket, tls: ssl.SSLContext | None) -> "HttpConnection":
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(READ_SIZE)
        transport, protocol = await loop.connect_accepted_socket(
            partial(asyncio.StreamReaderProtocol, reader), client, ssl=tls
        )
        return cls(h11.SERVER, reader, asyncio.StreamWriter(transport, protocol, reader, loop))

    @property
    def is_reusable(self) -> bool:
        done = self.http.our_state is h11.DONE and self.http.their_state is h11.DONE
        return done and not self.writer.is_closing()

    async def read(self) -> bytes:
        data = await self.reader.read(READ_SIZE)
        self.received += len(data)
        return data

    async def write(self, data: bytes) -> None:
        if self.writer.is_closing():
            raise ConnectionResetError
        self.writer.write(data)
        self.sent += len(data)
        await self.writer.drain()

    async def next(self, seconds: float | None) -> object:
        if (part := self.http.next_event()) is h11.NEED_DATA:
            async with asyncio.timeout(seconds):
                while part is h11.NEED_DATA:
                    self.http.receive_data(await self.read())
                    part = self.http.next_event()
        return part

    async def next_piece(self, seconds: float | None) -> bytes:
        """All of the body that has arrived, so that many small chunks take one write. Empty at its end."""
        if self.http.their_state is not h11.SEND_BODY:
            return b""
        part, pieces = await self.next(seconds), []
        while isinstance(part, h11.Data):
            pieces.append(part.data)
            part = self.http.next_event()
        return b"".join(pieces)

    async def send(self, part: h11.Event) -> None:
        await self.write(self.http.send(part) or b"")


class Upstreams:
    def __init__(self, context: GatewayContext, authorities: tuple[str, ...]) -> None:
        """`authorities` are trusted beside the system's, unless a tool has its own."""
        self._context, self._authorities = context, authorities
        self._tls: dict[TlsTrust, ssl.SSLContext] = {}

    async def connect(self, upstream: Upstream) -> tuple[HttpConnection, Address | None]:
        """Raises Rejected."""
        url = upstream.url
        if rule := upstream.denial(self._context.rules, None):
            raise Rejected(403, str(rule))
        secure: dict[str, Any] = {}
        if url.scheme == "https":
            tls = self._tls_for(upstream.trust)
            secure = {"ssl": tls, "server_hostname": str(url.host), "ssl_handshake_timeout": DIAL_SECONDS}
        try:
            permitted = partial(self._permitted, upstream)
            server, address = await self._context.dialer.dial(url.host, url.port, permitted, upstream.proxy)
            streams = await asyncio.open_connection(sock=server, limit=READ_SIZE, **secure)
        except ssl.SSLCertVerificationError as error:
            raise Rejected(
                502, f"the certificate of {url.host} is not trusted: {error.verify_message}"
            ) from None
        except OSError as error:
            reason = "the TLS handshake failed" if isinstance(error, ssl.SSLError) else reason_for(error)
            raise Rejected(502, f"cannot reach {url.authority}: {reason}") from None
        return HttpConnection(h11.CLIENT, *streams), address

    def _permitted(self, upstream: Upstream, addresses: list[Address]) -> list[Address]:
        rules = self._context.rules
        if permitted := [address for address in addresses if not upstream.denial(rules, address)]:
            return permitted
        denial = upstream.denial(rules, addresses[0])
        advice = "; for a server on this machine, write localhost" * (scope_of(addresses[0]) == "loopback")
        raise Rejected(403, f"blocked {upstream.url.authority} ({denial}){advice}", denial)

    def _tls_for(self, trust: TlsTrust) -> ssl.SSLContext:
        if trust not in self._tls:
            try:
                self._tls[trust] = self._new_tls(trust)
            except (OSError, ValueError):
                raise Rejected(502, "a certificate or a key that your settings name cannot be used") from None
        return self._tls[trust]

    def _new_tls(self, trust: TlsTrust) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if not trust.verifies:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif trust.authorities:
            context.load_verify_locations(cadata=trust.authorities)
            context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in curl, it need not be a root
        else:
            context.load_default_certs()
            for path in self._authorities:
                with suppress(OSError):  # A bundle that cannot be read vouches for nobody.
                    if os.path.isdir(path):
                        context.load_verify_locations(capath=path)
                    else:
                        context.load_verify_locations(cafile=path)
        if trust.certificate:
            load_identity(context, trust.certificate, trust.key)
        return context


def load_identity(context: ssl.SSLContext, certificate: str, key: str) -> None:
    """OpenSSL takes them only from files, and the key must not touch a disk."""
    with _as_file(certificate) as certificate_file, _as_file(key) as key_file:
        context.load_cert_chain(certificate_file, key_file, password=b"")


@contextmanager
def _as_file(text: str) -> Iterator[str]:
    reading, writing = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    try:
        with open(writing, "wb", buffering=0) as pipe:
            pipe.write(text.encode())
        yield f"/proc/self/fd/{reading}"
    finally:
        os.close(reading)
