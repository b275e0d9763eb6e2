"""One connection through the gateway, from its first byte to its `close` event."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Literal

from sandbox.core.gateway.context import GatewayContext
from sandbox.core.gateway.dial import reason_for
from sandbox.core.gateway.pump import Flow, reset, run_both
from sandbox.core.gateway.record import GAVE_UP, Refused
from sandbox.core.gateway.relay.inspection import Inspector, Malformed
from sandbox.core.ipc.events import Actor, NetworkEvent, Outcome
from sandbox.core.policy.addresses import Address
from sandbox.core.policy.hosts import Host
from sandbox.core.policy.reasons import Reason

OPENING_SECONDS = 30.0  # to finish a ClientHello or the head of a request, once it has begun

_READ_SIZE = 1 << 15


class RelayedConnection:
    def __init__(
        self, context: GatewayContext, client: socket.socket, actor: Actor | None, host: Host, port: int
    ) -> None:
        self.client = client
        self.actor = actor
        self.host = host
        self.port = port
        self.reason: Reason | None = None  # set once it is allowed
        self.address: Address | None = None
        self.approved = False  # by a person, for this connection alone
        self.inbound = False  # through a published port, so the client is on the host
        self.inspector: Inspector | None = None
        self.delivered: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._context = context
        self._task = asyncio.current_task()
        self._revoked_by: Reason | None = None
        self._opening = b""
        self._deadline: float | None = None

    def revoke(self, reason: Reason) -> None:
        assert self._task
        self._revoked_by = reason
        self._task.cancel()

    async def run(self, dial: Callable[[], Awaitable[socket.socket]]) -> None:
        """Whatever goes wrong ends this connection only, with a reset."""
        try:
            if server := await self._reach(dial):
                await self._carry(server)
        except Refused as refusal:
            self._context.record.refusal(self.actor, refusal.host or self.host, self.port, refusal.reason)
        finally:
            self._mark_delivered()
            if self._revoked_by:
                self._context.record.refusal(
                    self.actor, self.host, self.port, Reason("revoked", str(self._revoked_by))
                )
            if self.client.fileno() >= 0:
                reset(self.client)

    async def hear_opening(self, seconds: float) -> None:
        """Gives the client a moment to name its server, so that a refused one is never dialled."""
        loop = asyncio.get_running_loop()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not self._opening and (data := await loop.sock_recv(self.client, _READ_SIZE)):
                    self._opening = self._inspect(data)

    async def _reach(self, dial: Callable[[], Awaitable[socket.socket]]) -> socket.socket | None:
        try:
            server = await dial()
        except OSError as error:
            self._record("connect", "failed", error=reason_for(error))
            return None
        except asyncio.CancelledError:
            if not self.reason:
                self._context.record.refusal(self.actor, self.host, self.port, GAVE_UP)
            elif not self._revoked_by:
                self._record("connect", "unconfirmed")
            raise
        self._record("connect", "done")
        return server

    async def _carry(self, server: socket.socket) -> None:
        pipes = self._context.pipes
        up, down = Flow(self.client, server, pipes), Flow(server, self.client, pipes)
        try:
            with suppress(OSError):
                await run_both(up, down, lambda: self._send(up), self._mark_delivered)
                self.client.close()
        finally:
            if up.is_complete:
                server.close()
            else:
                reset(server)
            sent, received = (down, up) if self.inbound else (up, down)
            self._record("close", "done", sent=sent.moved, received=received.moved)

    async def _send(self, up: Flow) -> None:
        if self._opening:
            await up.send(self._opening)
            self._opening = b""
        while self.inspector and not self.inspector.finished and await self._send_inspected(up):
            await asyncio.sleep(0)  # Neither reading nor writing yields while its socket is ready.
        await up.run()

    async def _send_inspected(self, up: Flow) -> bool:
        """Returns False at the end of the stream."""
        try:
            async with asyncio.timeout_at(self._deadline):
                data = await asyncio.get_running_loop().sock_recv(self.client, _READ_SIZE)
        except TimeoutError:
            raise Refused(Reason("limit", f"{OPENING_SECONDS:g} s to name the server")) from None
        await up.send(self._inspect(data))
        return bool(data)

    def _inspect(self, data: bytes) -> bytes:
        assert self.inspector
        try:
            released = self.inspector.feed(data)
        except Malformed as error:
            raise Refused(Reason("protocol", str(error))) from None
        if not self.inspector.is_holding:
            self._deadline = None
        elif released or self._deadline is None:
            self._deadline = asyncio.get_running_loop().time() + OPENING_SECONDS
        return released

    def _mark_delivered(self) -> None:
        if not self.delivered.done():
            self.delivered.set_result(None)

    def _record(
        self,
        action: Literal["connect", "close"],
        outcome: Outcome,
        error: str | None = None,
        sent: int | None = None,
        received: int | None = None,
    ) -> None:
        event = NetworkEvent(
            action, str(self.host), self.port, self.reason, outcome=outcome, actor=self.actor
        )
        event.address, event.inbound = str(self.address) if self.address else None, self.inbound or None
        event.error, event.sent, event.received = error, sent, received
        self._context.record.add(event)
