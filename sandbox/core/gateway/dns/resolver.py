"""The sandbox's name server. Only a name that is already allowed is looked up on the host."""

import asyncio
import socket

from sandbox.core.gateway.context import GatewayContext
from sandbox.core.gateway.dial import LOOPBACK, MAX_LOOKUPS, reason_for
from sandbox.core.gateway.dns import packets as dns
from sandbox.core.gateway.dns.server import ClientAddress, DnsSocket
from sandbox.core.ipc.events import Actor, NetworkEvent, Outcome
from sandbox.core.policy.hosts import apparent_scope, canonical_name
from sandbox.core.policy.reasons import Reason


class Resolver:
    def __init__(self, context: GatewayContext, listener: socket.socket) -> None:
        self._context = context
        self._server = DnsSocket(listener)
        self._lookups = 0
        context.watch(listener, self._receive)

    def _receive(self) -> None:
        for query, client in self._server.queries():
            actor = self._context.actor_at(socket.SOCK_DGRAM, client[1])
            if query:
                self._judge(query, client, actor)
            else:
                self._context.record.refusal(
                    actor, LOOPBACK[0], dns.PORT, Reason("protocol", "malformed DNS query")
                )

    def _judge(self, query: dns.Query, client: ClientAddress, actor: Actor | None) -> None:
        context = self._context
        try:
            name = canonical_name(query.name)
        except ValueError:
            return self._refuse(query, client, actor, query.name, Reason("protocol", "not a host name"))
        if apparent_scope(name) == "loopback":
            return self._server.reply(query, client, dns.NO_ERROR, LOOPBACK[0].packed)
        if name.endswith(dns.REVERSE_ZONES):
            return self._server.reply(query, client, dns.NO_SUCH_NAME)
        verdict = context.judge(name, None)
        if verdict.decision == "deny":
            return self._refuse(query, client, actor, name, verdict.reason)
        if query.type not in (dns.TYPE_A, dns.TYPE_AAAA):
            self._record("failed", actor, name, None, f"no records of type {query.type}")
        if query.type != dns.TYPE_A:
            return self._server.reply(query, client, dns.NO_ERROR)
        if verdict.decision == "ask":
            # The question waits for the connection, which has a port, and more patience than a lookup.
            return self._grant(query, client, actor, name, Reason("rule", "asks when it connects"))
        if context.dialer.proxy_for(name, None):
            return self._grant(query, client, actor, name, verdict.reason)
        if self._lookups == MAX_LOOKUPS:
            context.record.refusal(actor, name, None, Reason("limit", f"{MAX_LOOKUPS} lookups"))
            return self._server.reply(query, client, dns.SERVER_FAILURE)
        self._lookups += 1
        context.spawn(self._look_up(query, client, actor, name, verdict.reason))

    async def _look_up(
        self, query: dns.Query, client: ClientAddress, actor: Actor | None, name: str, reason: Reason
    ) -> None:
        try:
            await self._context.dialer.resolve(name)
        except OSError as error:
            self._record("failed", actor, name, reason, reason_for(error))
            unknown = error.errno in (socket.EAI_NONAME, socket.EAI_NODATA)
            self._server.reply(query, client, dns.NO_SUCH_NAME if unknown else dns.SERVER_FAILURE)
        except asyncio.CancelledError:
            self._record("unconfirmed", actor, name, reason)
            raise
        else:
            self._grant(query, client, actor, name, reason)
        finally:
            self._lookups -= 1

    def _record(
        self,
        outcome: Outcome,
        actor: Actor | None,
        name: str,
        reason: Reason | None,
        error: str | None = None,
    ) -> None:
        self._context.record.add(
            NetworkEvent("resolve", name, None, reason, error=error, outcome=outcome, actor=actor)
        )

    def _grant(
        self, query: dns.Query, client: ClientAddress, actor: Actor | None, name: str, reason: Reason
    ) -> None:
        self._record("done", actor, name, reason)
        self._server.reply(query, client, dns.NO_ERROR, self._context.names.address_of(name).packed)

    def _refuse(
        self, query: dns.Query, client: ClientAddress, actor: Actor | None, name: str, reason: Reason
    ) -> None:
        if self._server.is_new_lookup(client, name):
            self._context.record.refusal(actor, name, None, reason)
        self._server.reply(query, client, dns.NO_SUCH_NAME)
