"""Git LFS, with no login inside.

An LFS server answers with a URL and headers for each object. Those are secrets: a signed URL, a token, or the
user's own login again. So the broker keeps them, and puts a ticket in their place: a random URL at git's
door, such as http://127.0.0.1:61000/lfs/3f9a…, that is good for that one object and method.
"""

import json
import os
from collections import OrderedDict
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

from sandbox.core.gateway.broker.asking import require_yes_to_request
from sandbox.core.gateway.broker.exchange import Exchange, FixedLogin, Login
from sandbox.core.gateway.broker.git.wall import GitWall
from sandbox.core.gateway.broker.masking import secrets_of
from sandbox.core.gateway.broker.rewriting import Rejected, has_dot_segment, json_object
from sandbox.core.gateway.broker.upstreams import Upstream
from sandbox.core.gateway.context import GatewayContext
from sandbox.core.gateway.urls import parse_url
from sandbox.core.git.addresses import RemoteAddress
from sandbox.core.policy.hosts import Host, apparent_scope
from sandbox.core.policy.reasons import Reason

MOST_TICKETS = 20_000
TICKET_PATH = "/lfs/"

_METHODS = {"download": "GET", "upload": "PUT", "verify": "POST"}
_MOST_REDIRECTS = 5
_OURS_TO_SET = ("host", "content-length", "transfer-encoding", "accept-encoding")


class LfsServer(NamedTuple):
    address: RemoteAddress
    upstream: Upstream
    path: str
    login: Login
    home: Host  # the repository's own host. Any other that it names must be public


class _Transfer(NamedTuple):
    method: str
    upstream: Upstream
    target: bytes
    login: Login
    server: LfsServer


class LfsProxy:
    def __init__(self, context: GatewayContext, wall: GitWall, door_port: int) -> None:
        self._context, self._wall, self._door_port = context, wall, door_port
        self._tickets: OrderedDict[str, _Transfer | LfsServer] = OrderedDict()

    def ticket_for_login(self, address: RemoteAddress, upstream: Upstream, home: Host, reply: bytes) -> bytes:
        """For the reply of `git-lfs-authenticate`, whose token would allow any push. Raises Rejected."""
        action = json_object(reply) or {}
        server = LfsServer(address, upstream, "", Login(), home)
        transfer = self._transfer("", action, server)
        path = transfer.target.decode().rstrip("/")
        ticket = self._issue(LfsServer(address, transfer.upstream, path, transfer.login, home))
        return json.dumps(_lifetime_of(action) | {"href": ticket, "header": {}}).encode()

    async def serve_ticket(self, exchange: Exchange) -> None:
        name, slash, rest = exchange.target.decode().removeprefix(TICKET_PATH).partition("/")
        found = self._tickets.get(name)
        if isinstance(found, LfsServer):
            return await self.serve_api(exchange, found, slash + rest)
        if not found or exchange.method != found.method:
            raise Rejected(403, "this ticket for an LFS object is unknown, or too old")
        for _ in range(_MOST_REDIRECTS):
            response = await exchange.send(found.upstream, found.login, found.target)
            location = dict(response.headers).get(b"location", b"").decode("latin-1")
            if response.status_code // 100 != 3 or not location:
                is_object = found.method == "GET" and response.status_code == 200
                return await exchange.pass_on(response, is_packed=is_object)
            if not exchange.can_repeat:
                break
            href = urljoin(found.upstream.url.origin + found.target.decode(), location)
            found = self._transfer(found.method, {"href": href}, found.server)
        raise Rejected(502, "the LFS server redirects in a way that cannot be followed")

    async def serve_api(self, exchange: Exchange, server: LfsServer, rest: str) -> None:
        exchange.destination = upstream = server.upstream
        path, target = rest.partition("?")[0], (server.path + rest).encode()
        call = f"{exchange.method} {path}"
        if has_dot_segment(path) or not (call == "POST /objects/batch" or path.split("/")[1:2] == ["locks"]):
            raise Rejected(403, "this is not a request of git-lfs")
        body = await exchange.body()
        if path == "/objects/batch":
            return await self._serve_batch(exchange, server, target, json_object(body) or {})
        if call not in ("GET /locks", "POST /locks/verify"):
            why = Reason("unconfirmed", "a change to a lock")
            await require_yes_to_request(self._context, exchange, upstream.url, server.path + path, why)
        await exchange.pass_on(await exchange.send(upstream, server.login, target))

    async def _serve_batch(
        self, exchange: Exchange, server: LfsServer, target: bytes, asked: dict[str, Any]
    ) -> None:
        operation, objects = asked.get("operation"), asked.get("objects")
        if operation not in ("download", "upload") or not isinstance(objects, list):
            raise Rejected(400, "refused a malformed LFS request")
        ref = str(named.get("name") or "") if isinstance(named := asked.get("ref"), dict) else ""
        if operation == "upload":
            await self._wall.permit_upload(server.address, exchange.actor, ref, len(objects))
        batch = {"operation": operation, "objects": objects, "transfers": ["basic"]}
        batch |= {key: asked[key] for key in ("ref", "hash_algo") if key in asked}
        response = await exchange.send(server.upstream, server.login, target, json.dumps(batch).encode())
        if response.status_code != 200:
            return await exchange.pass_on(response)
        given = (json_object(await exchange.reply_body(response)) or {}).get("objects")
        if not (isinstance(given, list) and all(isinstance(each, dict) for each in given)):
            raise Rejected(502, "the LFS server's reply is malformed")
        listed = [self._with_tickets(each, operation, server) for each in given]
        await exchange.reply_with(response, json.dumps({"transfer": "basic", "objects": listed}).encode())

    def _with_tickets(self, given: dict[str, Any], operation: str, server: LfsServer) -> dict[str, Any]:
        actions = found if isinstance(found := given.get("actions") or given.get("_links"), dict) else {}
        tickets = {
            name: _lifetime_of(action) | {"href": self._issue(self._transfer(_METHODS[name], action, server))}
            for name, action in actions.items()
            if name in (("download",) if operation == "download" else _METHODS) and isinstance(action, dict)
        }
        kept = {key: given[key] for key in ("oid", "size", "error") if key in given}
        return kept | {"authenticated": True} | ({"actions": tickets} if tickets else {})

    def _transfer(self, method: str, action: dict[str, Any], server: LfsServer) -> _Transfer:
        try:
            href = action["href"]
            headers = {str(name): str(value) for name, value in (action.get("header") or {}).items()}
            url, query = parse_url(href), urlsplit(href).query
        except (KeyError, ValueError, AttributeError):
            raise Rejected(502, "the LFS server named no valid address") from None
        own = server.upstream
        is_home = url.host in (server.home, own.url.host) or (
            url.is_loopback and apparent_scope(server.home) == "loopback"
        )
        if url.scheme == "http" and not is_home:
            raise Rejected(502, f"the LFS server named {url.authority} without TLS")
        origin = url._replace(path="", login=None)
        if is_home:
            upstream = Upstream(origin, own.reason, "named", own.trust, own.proxy)
        else:
            upstream = Upstream(origin, own.reason, "referred", proxy=own.proxy)
        target = (url.path + (query and f"?{query}")).encode() or b"/"
        headers = {name: value for name, value in headers.items() if name.lower() not in _OURS_TO_SET}
        if url.origin == own.url.origin and not headers and method:
            return _Transfer(method, upstream, target, server.login, server)
        secrets = [
            each for name, value in headers.items() if name.lower() != "accept" for each in secrets_of(value)
        ]
        pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
        login = FixedLogin(pairs, [*secrets, query, *server.login.secrets])
        return _Transfer(method, upstream, target, login, server)

    def _issue(self, what: _Transfer | LfsServer) -> str:
        self._tickets[name := os.urandom(16).hex()] = what
        if len(self._tickets) > MOST_TICKETS:
            self._tickets.popitem(last=False)
        return f"http://127.0.0.1:{self._door_port}{TICKET_PATH}{name}"


def _lifetime_of(action: dict[str, Any]) -> dict[str, Any]:
    return {key: action[key] for key in ("expires_in", "expires_at") if key in action}
