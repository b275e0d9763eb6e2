"""Git's door: one port on the sandbox's loopback, for git's proxy, its ssh, its signer and LFS."""

import asyncio
import re
import socket
from collections.abc import Awaitable, Callable

from sandbox.core.gateway.broker.errands import Errands
from sandbox.core.gateway.broker.exchange import CLIENT_IDLE_SECONDS, Exchange
from sandbox.core.gateway.broker.git.https import GitOverHttps, git_request
from sandbox.core.gateway.broker.git.lfs import TICKET_PATH, LfsProxy
from sandbox.core.gateway.broker.git.ssh import GitOverSsh
from sandbox.core.gateway.broker.git.wall import GitWall
from sandbox.core.gateway.broker.keys import Credential
from sandbox.core.gateway.broker.rewriting import Rejected
from sandbox.core.gateway.broker.upstreams import Upstream
from sandbox.core.gateway.context import GatewayContext
from sandbox.core.gateway.relay.inspection import MAX_HEAD
from sandbox.core.gateway.urls import Url, parse_url
from sandbox.core.git.signable import signable
from sandbox.core.ipc.errands import Signature, SignObject
from sandbox.core.ipc.events import Signing
from sandbox.core.ipc.messages import GitDoor
from sandbox.core.policy.reasons import Reason


class GitServices:
    def __init__(self, context: GatewayContext, errands: Errands, door: GitDoor) -> None:
        self._context, self._errands, self._door = context, errands, door
        wall = GitWall(context, errands, door.names)
        self._lfs = LfsProxy(context, wall, door.port)
        self._https = GitOverHttps(context, errands, wall, self._lfs)
        self._ssh = GitOverSsh(context, errands, wall, self._lfs)

    async def serve_https(self, exchange: Exchange, origin: Url, credential: Credential | None) -> bool:
        """False if it is not one of git's requests."""
        if request := git_request(origin, exchange.method, exchange.target.decode()):
            await self._https.serve(exchange, origin, request, credential)
        return bool(request)

    async def serve_door(self, route: Callable[[Url, Exchange], Awaitable[None]], exchange: Exchange) -> None:
        call = f"{exchange.method} {exchange.path}"
        proxied = re.fullmatch(rb"(http://[^/?#]*)(/.*)", exchange.target)
        if proxied and (origin := _listed(proxied[1].decode(), self._door)):
            exchange.target, exchange.destination = proxied[2], Upstream(origin, Reason("rule", "the broker"))
            await route(origin, exchange)
        elif exchange.path.startswith(TICKET_PATH):
            await self._lfs.serve_ticket(exchange)
        elif call == "POST /ssh" and self._door.carries_ssh:
            await self._ssh.serve(exchange)
        elif call == "POST /sign" and self._door.signs:
            await self._sign(exchange)
        else:
            raise Rejected(404, "git's door does not serve this")

    async def _sign(self, exchange: Exchange) -> None:
        exchange.is_for_git = True
        kind, subject = signable(payload := (await exchange.peek())[0]) or (None, "")
        event = Signing(kind, subject, outcome="unconfirmed", actor=exchange.actor)
        try:
            if not kind:
                raise Rejected(403, "the signer signs only a commit or a tag, of at most 1 MiB")
            signature = await self._errands.run(SignObject(payload), Signature)
            event.outcome = "done"
        except Rejected as rejection:
            event.outcome, event.error = "failed" if kind else "blocked", rejection.message
            raise
        finally:
            self._context.record.add(event)
        await exchange.answer(signature.text.encode(), "text/plain")


async def origin_to_tunnel(client: socket.socket, door: GitDoor) -> Url | None:
    """Reads a CONNECT, which the caller then answers. Any other request is left unread. Raises OSError."""
    loop = asyncio.get_running_loop()
    async with asyncio.timeout(CLIENT_IDLE_SECONDS):
        readable = asyncio.Event()
        loop.add_reader(client, readable.set)
        try:
            await readable.wait()
        finally:
            loop.remove_reader(client)
        if client.recv(1, socket.MSG_PEEK) != b"C":
            return None
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            if len(head) > MAX_HEAD or not (more := await loop.sock_recv(client, MAX_HEAD)):
                raise ConnectionResetError
            head += more
    asked = re.match(rb"CONNECT ([!-~]+) HTTP/1\.[01]\r\n", head)
    origin = _listed(f"https://{asked[1].decode()}", door) if asked else None
    if not origin:
        await loop.sock_sendall(client, b"HTTP/1.1 403 Forbidden\r\n\r\n")
        raise ConnectionRefusedError
    return origin


def _listed(text: str, door: GitDoor) -> Url | None:
    try:
        origin = parse_url(text)._replace(login=None, path="")
    except ValueError:
        return None
    return origin if origin.origin in door.origins else None
