"""One HTTP connection from the sandbox to the broker, and the upstream connection that serves it.

Requests are served one at a time, and each is recorded once: with its reply's status, as refused, or as
`unconfirmed` if the client left first. A client that leaves also ends its request at the upstream, so that a
model does not go on generating for nobody.
"""

import asyncio
import json
import os
import traceback
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

import h11

from sandbox.core.gateway.broker.exchange import CLIENT_IDLE_SECONDS, Exchange, next_from_client
from sandbox.core.gateway.broker.rewriting import Rejected, check_request
from sandbox.core.gateway.broker.upstreams import HttpConnection, Upstream, Upstreams
from sandbox.core.gateway.context import GatewayContext
from sandbox.core.gateway.pump import TCP_ESTABLISHED, tcp_state
from sandbox.core.ipc.events import Actor, BrokerRequest, NetworkEvent, Outcome
from sandbox.core.policy.addresses import Address
from sandbox.core.policy.reasons import Reason
from sandbox.core.text import printable, shorten

BrokerService = Callable[[Exchange], Awaitable[None]]

_LINGER_SECONDS = 2.0
# A half-closed client looks like one that has left. It is dropped only if no byte moves for this long.
_SILENCE_SECONDS = 1.0


class _OpenUpstream(NamedTuple):
    upstream: Upstream
    connection: HttpConnection
    address: Address | None


class ClientConnection:
    def __init__(
        self,
        context: GatewayContext,
        upstreams: Upstreams,
        client: HttpConnection,
        actor: Actor | None,
        destination: Upstream | None,
    ) -> None:
        """Requests are recorded under `destination`, unless their service sets another."""
        self.client, self.actor = client, actor
        self._context, self._upstreams, self._destination = context, upstreams, destination
        self._task = asyncio.current_task()
        self._server: _OpenUpstream | None = None
        self._exchange: Exchange | None = None
        self._is_recorded = True

    async def run(self, serve: BrokerService) -> None:
        self._context.on_new_rules.append(self._rejudge)
        try:
            with suppress(OSError, h11.ProtocolError):  # The client left, or was idle for too long.
                try:
                    while await self._serve_one(serve):
                        self.client.http.start_next_cycle()
                except Rejected as rejection:
                    await self._reject(rejection)
                self._release()
                await self._close()
        finally:
            self._context.on_new_rules.remove(self._rejudge)
            self._release()
            self.client.writer.transport.abort()

    async def reach(self, upstream: Upstream) -> HttpConnection:
        """Requests share a connection for as long as they have one upstream."""
        if self._server:
            before, kept, _ = self._server
            is_same = before._replace(reason=upstream.reason) == upstream
            if is_same and kept.is_reusable and not kept.reader.at_eof():
                kept.http.start_next_cycle()
                return kept
        self._close_upstream()
        server, address = await self._upstreams.connect(upstream)
        self._server = _OpenUpstream(upstream, server, address)
        self._record(upstream, NetworkEvent("connect", address=str(address) if address else None))
        return server

    def note_reply(self, status: int) -> None:
        self._record_request("done", status)

    async def _serve_one(self, serve: BrokerService) -> bool:
        self._exchange = None
        if not isinstance(request := await next_from_client(self.client), h11.Request):
            return False
        self._exchange = exchange = Exchange(self, request, self._destination)
        self._is_recorded = False
        check_request(request)
        serving = asyncio.ensure_future(serve(exchange))
        try:
            while not serving.done():
                moved = self._moved()
                await asyncio.wait([serving], timeout=_SILENCE_SECONDS)
                if not serving.done() and moved == self._moved() and self._has_left():
                    raise ConnectionResetError
            serving.result()
        except (Rejected, OSError, h11.ProtocolError):
            raise
        except Exception as error:  # Only this request fails. What the error says could hold a secret.
            where = traceback.extract_tb(error.__traceback__)[-1]
            fault = f"{os.path.basename(where.filename)}:{where.lineno}: {type(error).__name__}"
            raise Rejected(500, f"the broker failed at {fault}") from None
        finally:
            serving.cancel()
            await asyncio.gather(serving, return_exceptions=True)
            await exchange.close()
        self._is_recorded = True
        return self.client.is_reusable

    def _moved(self) -> int:
        return self.client.sent + self.client.received

    def _has_left(self) -> bool:
        writer = self.client.writer
        return writer.is_closing() or tcp_state(writer.get_extra_info("socket")) != TCP_ESTABLISHED

    def _rejudge(self) -> None:
        if not (self._server and self._task):
            return
        upstream = self._server.upstream
        if rule := upstream.denial(self._context.rules, self._server.address):
            revoked = Reason("revoked", str(rule))
            self._record(upstream, NetworkEvent("connect", rule=revoked, outcome="blocked"))
            self._task.cancel()

    async def _reject(self, rejection: Rejected) -> None:
        exchange, status, client = self._exchange, rejection.status, self.client
        if client.http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            raise ConnectionAbortedError  # The reply has begun, and the client will see that it is cut short.
        # Agents probe their base URL with a bare HEAD, which the upstream would turn down too.
        is_head = exchange is not None and exchange.method == "HEAD"
        self._is_recorded = False
        if status >= 500 or (is_head and status == 401):
            self._record_request("failed", status, error=rejection.message)
        else:
            rule = rejection.rule or Reason("protocol", rejection.message)
            self._record_request("blocked", status, rule, allow=rejection.allow)
        line = printable(f"sandbox: {rejection.message}")
        if exchange and exchange.is_for_git:
            body, kind = f"{line}\n".encode(), "text/plain; charset=utf-8"
        else:
            fields = {"message": line, "error": {"type": "sandbox", "message": line}}
            body, kind = json.dumps(fields).encode(), "application/json"
        headers = [("Content-Type", kind), ("Content-Length", str(len(body))), ("Connection", "close")]
        await client.send(h11.Response(status_code=status, headers=headers))
        await client.write(b"" if is_head else body)
        # Closing with a request unread would reset the connection, and the client might miss the reply.
        if client.writer.can_write_eof():
            client.writer.write_eof()
        async with asyncio.timeout(_LINGER_SECONDS):
            while await client.read():
                pass

    async def _close(self) -> None:
        """Lets the client take what is still unsent."""
        if self.client.writer.is_closing():
            return
        self.client.writer.close()
        async with asyncio.timeout(CLIENT_IDLE_SECONDS):
            await self.client.writer.wait_closed()

    def _release(self) -> None:
        self._record_request("unconfirmed", None)
        self._close_upstream()

    def _record_request(
        self,
        outcome: Outcome,
        status: int | None,
        reason: Reason | None = None,
        error: str | None = None,
        allow: str | None = None,
    ) -> None:
        """Once for each request: the first outcome counts."""
        exchange, was_recorded, self._is_recorded = self._exchange, self._is_recorded, True
        if not was_recorded and (destination := exchange.destination if exchange else self._destination):
            method = shorten(exchange.method, 32) if exchange else None
            path = shorten(exchange.path, 1024) if exchange else None
            event = BrokerRequest(
                str(destination.url.host),
                destination.url.port,
                reason or destination.reason,
                method,
                path,
                status,
            )
            event.error, event.allow, event.outcome, event.actor = error, allow, outcome, self.actor
            self._context.record.add(event)

    def _record(self, upstream: Upstream, event: NetworkEvent) -> None:
        self._context.record.add(upstream.fill_in(event, self.actor))

    def _close_upstream(self) -> None:
        if self._server:
            (upstream, server, _), self._server = self._server, None
            server.writer.transport.abort()
            self._record(upstream, NetworkEvent("close", sent=server.sent, received=server.received))
