"""The credential broker: plain HTTP from the sandbox, and the real key added on the way to one upstream."""

import asyncio
import json
import os
import socket
import ssl
from contextlib import suppress
from functools import cached_property
from typing import Any

import h11

from sandbox.core.gateway.broker.credentials import Brokered
from sandbox.core.gateway.broker.masking import Masker
from sandbox.core.gateway.broker.rewriting import Rejected, client_response, path_of, upstream_request
from sandbox.core.gateway.context import GatewayContext
from sandbox.core.gateway.dial import DIAL_SECONDS, reason_for
from sandbox.core.gateway.http import new_connection
from sandbox.core.gateway.relay.inspection import MAX_HEAD
from sandbox.core.ipc.events import Actor, BrokerRequest, NetworkEvent, Outcome
from sandbox.core.policy.addresses import Address, scope_of
from sandbox.core.policy.reasons import Reason
from sandbox.core.text import shorten

CLIENT_IDLE_SECONDS = 120.0  # for a request's head, and for each piece of its body
UPSTREAM_IDLE_SECONDS = 3600.0  # a model may think for a long time before its first byte

_READ_SIZE = 1 << 16
_LINGER_SECONDS = 2.0


class Broker:
    def __init__(self, context: GatewayContext, credential: Brokered, authorities: tuple[str, ...]) -> None:
        self.context = context
        self.credential = credential
        self._authorities = authorities
        self._dialogues: dict[_Dialogue, asyncio.Task[Any] | None] = {}

    @cached_property
    def tls(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_default_certs()
        for path in (path for paths in self._authorities for path in paths.split(":")):
            with suppress(OSError):  # A bundle that cannot be read vouches for nobody.
                context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path, None)))
        return context

    async def serve(self, client: socket.socket, actor: Actor | None) -> None:
        dialogue = _Dialogue(
            self, _HttpConnection(h11.SERVER, *await asyncio.open_connection(sock=client)), actor
        )
        self._dialogues[dialogue] = asyncio.current_task()
        try:
            await dialogue.run()
        finally:
            del self._dialogues[dialogue]

    def rejudge(self) -> None:
        for dialogue, task in self._dialogues.items():
            if task and (rule := self.denial(dialogue.address)):
                dialogue.record(NetworkEvent("connect", rule=Reason("revoked", str(rule)), outcome="blocked"))
                task.cancel()

    def denial(self, address: Address | None) -> Reason | None:
        """The upstream needs no `allow` rule, but a `deny` rule wins here too."""
        upstream, rules = self.credential.upstream, self.context.rules
        for host in filter(None, (upstream.host, address)):
            if verdict := rules.denial(host, upstream.port):
                return verdict.reason
        if address and not upstream.is_loopback and (scope := scope_of(address)) not in ("public", "private"):
            return Reason("address", scope)
        return None

    def permitted(self, addresses: list[Address]) -> list[Address]:
        if permitted := [address for address in addresses if not self.denial(address)]:
            return permitted
        raise Rejected(403, str(self.denial(addresses[0])))


class _HttpConnection:
    """One HTTP connection, with the bytes that crossed it."""

    def __init__(self, role: Any, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.http = new_connection(role, MAX_HEAD)
        self.reader = reader
        self.writer = writer
        self.sent = self.received = 0

    @property
    def is_reusable(self) -> bool:
        done = self.http.our_state is h11.DONE and self.http.their_state is h11.DONE
        return done and not self.writer.is_closing()

    async def read(self) -> bytes:
        data = await self.reader.read(_READ_SIZE)
        self.received += len(data)
        return data

    async def write(self, data: bytes) -> None:
        self.writer.write(data)
        self.sent += len(data)
        await self.writer.drain()

    async def next(self, seconds: float) -> object:
        async with asyncio.timeout(seconds):
            while (part := self.http.next_event()) is h11.NEED_DATA:
                self.http.receive_data(await self.read())
        return part

    async def send(self, part: h11.Event) -> None:
        await self.write(self.http.send(part) or b"")


class _Dialogue:
    """The requests of one client connection, which share one connection to the upstream."""

    def __init__(self, broker: Broker, client: _HttpConnection, actor: Actor | None) -> None:
        self.address: Address | None = None
        self._broker = broker
        self._credential = broker.credential
        self._client = client
        client.writer.transport.set_write_buffer_limits(0)  # Closing then never has to wait for the client.
        self._upstream: _HttpConnection | None = None
        self._actor = actor
        self._reason = Reason("credential", broker.credential.name)
        self._unrecorded: h11.Request | None = None

    def record(self, event: NetworkEvent) -> None:
        event.host, event.port = str(self._credential.upstream.host), self._credential.upstream.port
        event.rule, event.actor = event.rule or self._reason, self._actor
        self._broker.context.record.add(event)

    async def run(self) -> None:
        try:
            with suppress(OSError, h11.ProtocolError):  # The client left, or was idle for too long.
                try:
                    while await self._exchange():
                        self._client.http.start_next_cycle()
                except Rejected as rejection:
                    await self._reject(rejection)
        finally:
            if self._unrecorded:
                self._record_request("unconfirmed", None)
            self._hang_up()
            self._client.writer.transport.abort()

    async def _exchange(self) -> bool:
        request = await self._from_client()
        if not isinstance(request, h11.Request):
            return False
        self._unrecorded = request
        rewritten = upstream_request(request, self._credential)
        upstream = await self._connect()
        upload = asyncio.create_task(self._upload(rewritten, upstream))
        download = asyncio.create_task(self._download(upstream))
        try:
            for ended in asyncio.as_completed((upload, download)):
                await ended
                if download.done():
                    download.result()
                    break
        finally:
            upload.cancel()
            download.cancel()
            await asyncio.gather(upload, download, return_exceptions=True)
        if self._client.http.our_state is h11.SWITCHED_PROTOCOL:
            await self._tunnel(upstream)
        return self._client.is_reusable

    async def _from_client(self) -> object:
        try:
            return await self._client.next(CLIENT_IDLE_SECONDS)
        except h11.RemoteProtocolError as error:
            raise Rejected(431 if error.error_status_hint == 431 else 400, "malformed HTTP request") from None

    async def _connect(self) -> _HttpConnection:
        if (kept := self._upstream) and kept.is_reusable and not kept.reader.at_eof():
            kept.http.start_next_cycle()
            return kept
        self._hang_up()
        broker, url = self._broker, self._credential.upstream
        if rule := broker.denial(None):
            raise Rejected(403, str(rule))
        secure: dict[str, Any] = {}
        if url.scheme == "https":
            secure = {
                "ssl": broker.tls,
                "server_hostname": str(url.host),
                "ssl_handshake_timeout": DIAL_SECONDS,
            }
        try:
            server, self.address = await broker.context.dialer.dial(url.host, url.port, broker.permitted)
            self._upstream = _HttpConnection(
                h11.CLIENT, *await asyncio.open_connection(sock=server, **secure)
            )
        except ssl.SSLCertVerificationError as error:
            raise Rejected(
                502, f"the certificate of {url.host} is not trusted: {error.verify_message}"
            ) from None
        except OSError as error:
            reason = "the TLS handshake failed" if isinstance(error, ssl.SSLError) else reason_for(error)
            raise Rejected(502, f"cannot reach {url.authority}: {reason}") from None
        self.record(NetworkEvent("connect", address=str(self.address) if self.address else None))
        return self._upstream

    async def _upload(self, request: h11.Request, upstream: _HttpConnection) -> None:
        part: h11.Event = request
        while True:
            try:
                await upstream.send(part)
            except OSError:
                return  # The upstream may have answered early, and the download will tell.
            if isinstance(part, h11.EndOfMessage):
                return
            received = await self._from_client()
            part = received if isinstance(received, h11.Data) else h11.EndOfMessage()

    async def _download(self, upstream: _HttpConnection) -> None:
        masker = self._masker()
        while True:
            try:
                part = await upstream.next(UPSTREAM_IDLE_SECONDS)
            except (OSError, h11.RemoteProtocolError):
                # h11's own message may quote the reply, and so the key.
                raise Rejected(502, "the upstream's reply broke off, or is not HTTP") from None
            if isinstance(part, h11.Response | h11.InformationalResponse):
                response = client_response(part, masker)
                if part.status_code >= 200 or part.status_code == 101:
                    self._record_request("done", part.status_code)
                await self._client.send(response)
                if part.status_code == 101:
                    return
            elif data := masker.feed(part.data) if isinstance(part, h11.Data) else masker.flush():
                await self._client.send(h11.Data(data))
            if isinstance(part, h11.EndOfMessage):
                return await self._client.send(h11.EndOfMessage())

    async def _tunnel(self, upstream: _HttpConnection) -> None:
        """A WebSocket, until the upstream ends it or the client is gone."""

        async def send() -> None:
            with suppress(OSError):
                await upstream.write(self._client.http.trailing_data[0])
                while data := await self._client.read():
                    await upstream.write(data)
            upstream.writer.close()

        # A frame that happens to end as the key begins must not wait for the next frame.
        masker = self._masker(harmless=min(4, len(self._credential.key) // 4))
        sending = asyncio.create_task(send())
        try:
            await self._client.write(masker.feed(upstream.http.trailing_data[0]))
            while data := await upstream.read():
                await self._client.write(masker.feed(data))
            await self._client.write(masker.flush())
        finally:
            sending.cancel()

    async def _reject(self, rejection: Rejected) -> None:
        request, status = self._unrecorded, rejection.status
        if self._client.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            return  # The reply has begun, and the client will see that it is cut short.
        # Agents probe their base URL with a bare HEAD, which the upstream would turn down too.
        is_head = request is not None and request.method == b"HEAD"
        if status >= 500 or (is_head and status == 401):
            self._record_request("failed", status, error=rejection.reason)
        else:
            self._record_request("blocked", status, Reason("protocol", rejection.reason))
        body = json.dumps({"error": {"type": "sandbox", "message": f"sandbox: {rejection.reason}"}}).encode()
        headers = {
            "Content-Type": "application/json",
            "Content-Length": str(len(body)),
            "Connection": "close",
        }
        await self._client.send(h11.Response(status_code=status, headers=list(headers.items())))
        await self._client.write(b"" if is_head else body)
        # Closing with a request unread would reset the connection, and the client might miss the reply.
        self._client.writer.write_eof()
        async with asyncio.timeout(_LINGER_SECONDS):
            while await self._client.read():
                pass

    def _record_request(
        self, outcome: Outcome, status: int | None, reason: Reason | None = None, error: str | None = None
    ) -> None:
        request, self._unrecorded = self._unrecorded, None
        method = shorten(request.method.decode(), 32) if request else None
        path = shorten(path_of(request), 1024) if request else None
        host, port, reason = (
            str(self._credential.upstream.host),
            self._credential.upstream.port,
            reason or self._reason,
        )
        self._broker.context.record.add(
            BrokerRequest(host, port, reason, method, path, status, error, outcome=outcome, actor=self._actor)
        )

    def _masker(self, harmless: int = 0) -> Masker:
        return Masker(self._credential.key.encode() if self._credential.is_secret else b"", harmless)

    def _hang_up(self) -> None:
        if upstream := self._upstream:
            self._upstream = None
            upstream.writer.transport.abort()
            self.record(NetworkEvent("close", sent=upstream.sent, received=upstream.received))
