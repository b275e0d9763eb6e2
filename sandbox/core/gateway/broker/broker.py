"""The broker's ways in, and which of its services gets a request.

A client comes to a credential's base URL, to git's door, or to a host for which TLS ends here. Only the
hosts that a secret is for are among those. Every other connection stays with the relay, untouched.
"""

import asyncio
import re
import socket
import ssl
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

from sandbox.core.errors import SandboxError
from sandbox.core.gateway.broker.asking import upstream_by_host_rules
from sandbox.core.gateway.broker.client_connection import BrokerService, ClientConnection
from sandbox.core.gateway.broker.errands import Errands
from sandbox.core.gateway.broker.exchange import Exchange
from sandbox.core.gateway.broker.keys import Credential
from sandbox.core.gateway.broker.masking import STAND_IN_MARK
from sandbox.core.gateway.broker.registry_logins import serve_registry
from sandbox.core.gateway.broker.rewriting import Rejected, has_dot_segment, lenient_path
from sandbox.core.gateway.broker.upstreams import HttpConnection, Upstream, Upstreams
from sandbox.core.gateway.context import GatewayContext
from sandbox.core.gateway.urls import Url, parse_url
from sandbox.core.ipc.errands import ErrandDone, PublishAuthority
from sandbox.core.ipc.events import Actor, NetworkEvent
from sandbox.core.ipc.messages import GatewaySecrets, GatewayStart
from sandbox.core.policy.reasons import Reason

if TYPE_CHECKING:
    from sandbox.core.gateway.broker.authority import SessionAuthority
    from sandbox.core.gateway.broker.git.door import GitServices
    from sandbox.core.gateway.broker.subscriptions import Subscriptions


class Broker:
    def __init__(
        self, context: GatewayContext, start: GatewayStart, secrets: GatewaySecrets, errands: int
    ) -> None:
        self._context, self._start, self._logins = context, start, secrets.logins
        self._errands, self._upstreams = Errands(errands), Upstreams(context, start.authorities)
        self.credentials = [Credential(context, self._errands, key) for key in secrets.keys]
        providers = start.sign_ins.providers if start.sign_ins else ()
        self._sign_in_origins = {origin for provider in providers for origin in provider.hosts}
        self._authority: SessionAuthority | None = None
        self._making_authority = asyncio.Lock()

    def origins(self) -> dict[Url, Reason | None]:
        """Those whose connections the broker takes over. With a reason, one needs no allow rule."""
        found: dict[Url, Reason | None] = dict.fromkeys(map(parse_url, self._sign_in_origins))
        found |= {
            parse_url(each.prefix)._replace(path=""): Reason("registry", each.client) for each in self._logins
        }
        return found | {parse_url(host): each.reason for each in self.credentials for host in each.spec.hosts}

    async def publish_authority(self) -> None:
        try:
            await self._made_authority()
        except Rejected as rejection:
            raise SandboxError(rejection.message) from None

    async def _made_authority(self) -> "SessionAuthority":
        """Raises Rejected."""
        async with self._making_authority:
            if not self._authority:
                from sandbox.core.gateway.broker.authority import SessionAuthority

                made = SessionAuthority()
                await self._errands.run(PublishAuthority(made.certificate), ErrandDone)
                self._authority = made
        return self._authority

    async def serve_base_url(
        self, credential: Credential, client: socket.socket, actor: Actor | None
    ) -> None:
        destination = Upstream(parse_url(credential.spec.upstream), credential.reason)
        await self._serve_http(client, actor, credential.serve_base_url, destination)

    async def serve_origin(self, origin: Url, client: socket.socket, actor: Actor | None) -> None:
        destination = Upstream(origin, self.origins().get(origin) or Reason("rule", "the broker"))
        try:
            tls = (await self._made_authority()).server_for(origin.host) if origin.scheme == "https" else None
        except Rejected as rejection:
            self._record_failure(destination, actor, rejection.message)
            return client.close()
        await self._serve_http(client, actor, partial(self.route, origin), destination, tls)

    async def serve_door(self, client: socket.socket, actor: Actor | None) -> None:
        from sandbox.core.gateway.broker.git.door import origin_to_tunnel

        assert self._start.door
        with suppress(OSError), client:
            if origin := await origin_to_tunnel(client, self._start.door):
                with suppress(Rejected):  # git reads its trust store as soon as it has the answer
                    await self._made_authority()
                await asyncio.get_running_loop().sock_sendall(client, b"HTTP/1.1 200 OK\r\n\r\n")
                return await self.serve_origin(origin, client, actor)
            await self._serve_http(client, actor, partial(self._git.serve_door, self.route), None)

    async def _serve_http(
        self,
        client: socket.socket,
        actor: Actor | None,
        service: BrokerService,
        destination: Upstream | None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        try:
            connection = await HttpConnection.accept(client, tls)
        except OSError as error:
            if destination and isinstance(error, ssl.SSLError):
                self._record_failure(
                    destination, actor, "the client named another server, or does not trust the broker"
                )
            return client.close()
        await ClientConnection(self._context, self._upstreams, connection, actor, destination).run(service)

    async def route(self, origin: Url, exchange: Exchange) -> None:
        """A request to `origin`, which the client takes for the server itself.

        Git comes first, so that no push gets a secret without passing the checks in `git/wall.py`.
        """
        _check_destination(origin, exchange)
        credentials = [each for each in self.credentials if origin.origin in each.spec.hosts]
        presented = next((each for each in credentials if each.is_in(exchange)), None)
        credential = presented or next(iter(credentials), None)
        logins = [each for each in self._logins if f"{each.prefix}/".startswith(f"{origin.origin}/")]
        door = self._start.door
        serves_git = door and (credential or origin.origin in door.origins)
        may_be_git = serves_git and re.search("/(info/|git-)", exchange.path)  # spares most the import
        if may_be_git and await self._git.serve_https(exchange, origin, credential):
            return
        if (presented or logins) and "receive-pack" in lenient_path(exchange.path):
            raise Rejected(403, "this may be a push, and is not spelled as git spells one")
        if presented:
            return await presented.serve(exchange, origin, exchange.target)
        if logins:
            return await serve_registry(self._context, exchange, origin, logins)
        if credential and not self._goes_by_host_rules(origin, exchange):
            if not credential.may_go_without(exchange):
                credential.require_in(exchange)
            return await credential.serve(exchange, origin, exchange.target)
        exchange.destination = upstream = await upstream_by_host_rules(self._context, exchange.actor, origin)
        if origin.origin in self._sign_in_origins:
            return await self._subscriptions.serve(exchange, upstream)
        await exchange.pass_on(await exchange.send(upstream))

    def _goes_by_host_rules(self, origin: Url, exchange: Exchange) -> bool:
        """For a request without the credential's stand-in. One with a sign-in's may ask for the host."""
        decision = self._context.rules.judge(origin.host, origin.port).decision
        has_sign_in = STAND_IN_MARK in exchange.header("authorization")
        is_signed_in = has_sign_in and origin.origin in self._sign_in_origins
        return decision == "allow" or (decision == "ask" and is_signed_in)

    @cached_property
    def _git(self) -> "GitServices":
        from sandbox.core.gateway.broker.git.door import GitServices

        assert self._start.door
        return GitServices(self._context, self._errands, self._start.door)

    @cached_property
    def _subscriptions(self) -> "Subscriptions":
        from sandbox.core.gateway.broker.subscriptions import Subscriptions

        assert self._start.sign_ins
        return Subscriptions(self._errands, self._start.sign_ins)

    def _record_failure(self, destination: Upstream, actor: Actor | None, error: str) -> None:
        event = NetworkEvent("connect", error=error, outcome="failed")
        self._context.record.add(destination.fill_in(event, actor))


def _check_destination(origin: Url, exchange: Exchange) -> None:
    try:
        claimed = parse_url(f"{origin.scheme}://{exchange.header('host') or origin.authority}")
    except ValueError:
        claimed = None
    is_same = claimed and (claimed.host == origin.host or (claimed.is_loopback and origin.is_loopback))
    if not is_same:
        raise Rejected(421, f"Host differs from {origin.authority}")
    if not exchange.path.startswith("/") or has_dot_segment(exchange.path):
        raise Rejected(400, "a path must start with /, and have no . or .. in it")
