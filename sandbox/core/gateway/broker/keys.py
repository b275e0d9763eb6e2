"""Requests that carry a credential's stand-in, to its base URL or to one of its hosts."""

import asyncio
import re
from typing import TYPE_CHECKING

from sandbox.core.gateway.broker.asking import require_yes_to_request
from sandbox.core.gateway.broker.errands import Errands
from sandbox.core.gateway.broker.exchange import ANONYMOUS, Exchange, Login
from sandbox.core.gateway.broker.rewriting import (
    Rejected,
    path_of,
    swap_stand_in,
    target_below,
    without_fields,
)
from sandbox.core.gateway.broker.upstreams import Upstream
from sandbox.core.gateway.context import GatewayContext
from sandbox.core.gateway.urls import Url, parse_url
from sandbox.core.git.addresses import parse_remote
from sandbox.core.ipc.errands import FetchedSecret, FetchSecret
from sandbox.core.ipc.messages import BrokerKey
from sandbox.core.policy.reasons import Reason
from sandbox.core.policy.request_rules import OPERATIONS, RequestRule, parse_request_rule, permits

if TYPE_CHECKING:
    from sandbox.core.gateway.broker.graphql import GraphqlCall

_EVERYTHING = RequestRule("*", "", "/**")


class Credential:
    def __init__(self, context: GatewayContext, errands: Errands, spec: BrokerKey) -> None:
        self.spec, self.key = spec, spec.key
        self.reason = Reason("credential", spec.name)
        self._context, self._errands = context, errands
        self._headers = [name.lower() for name in (spec.header, *spec.habits.other_headers)]
        self._rules = [parse_request_rule(text) for text in spec.allow]
        self._fetching = asyncio.Lock()
        self._node_ids: set[str] = set()  # of this repository and what is in it, as replies have told

    def is_in(self, exchange: Exchange) -> bool:
        """Whether the request has this stand-in, and no other key beside it."""
        given = exchange.values(*self._headers)
        return len(given) == 1 and swap_stand_in(given[0][1], self.spec.stand_in, "") is not None

    def require_in(self, exchange: Exchange) -> None:
        if not self.is_in(exchange):
            raise Rejected(401, f"{self.spec.header} does not hold the stand-in from ${self.spec.name}")

    def may_go_without(self, exchange: Exchange) -> bool:
        """Whether it may go with no key. Another login could carry data out to a stranger's account."""
        has_login = exchange.values(*self._headers, "authorization", "cookie")
        return not (has_login or self.spec.habits.keeps_address)

    async def login_for(self, exchange: Exchange) -> Login:
        if not self.is_in(exchange):
            return ANONYMOUS
        await self.fetch(unless_changed_from="")
        return _KeyLogin(self, *exchange.values(*self._headers)[0])

    async def fetch(self, unless_changed_from: str) -> None:
        """Runs `from_command`. Of requests that found the same key stale, only the first does."""
        async with self._fetching:
            if not self.spec.key and self.key == unless_changed_from:
                self.key = (await self._errands.run(FetchSecret(self.spec.name), FetchedSecret)).text

    def permits(self, method: str, origin: Url, path: str) -> bool:
        repositories = self._repositories(origin)
        return any(permits(rule, method, path, repositories) for rule in self._rules)

    async def serve_base_url(self, exchange: Exchange) -> None:
        self.require_in(exchange)
        url = parse_url(self.spec.upstream)
        await self.serve(exchange, url, target_below(exchange.request, url, self.spec.habits.paths))

    async def serve(self, exchange: Exchange, url: Url, target: bytes) -> None:
        exchange.destination = Upstream(url, self.reason)
        reason, call = await self._judge(exchange, url, path_of(target))
        if call or self.spec.secret_fields:  # the reply is read here, also where no key is sent
            exchange.drop_header("accept-encoding")
        response = await exchange.send(Upstream(url, reason), await self.login_for(exchange), target)
        is_json = b"json" in dict(response.headers).get(b"content-type", b"").lower()
        if not (call or (is_json and self.spec.secret_fields)) or response.status_code == 101:
            return await exchange.pass_on(response)
        body = await exchange.reply_body(response)
        self._node_ids |= call.ids_in(body) if call else set()
        await exchange.reply_with(response, without_fields(body, self.spec.secret_fields))

    async def _judge(self, exchange: Exchange, url: Url, path: str) -> tuple[Reason, "GraphqlCall | None"]:
        # A parameter that starts with `_` may be a server's own switch, such as `_method`.
        is_plain = not re.search(r"(?i)[?&;](_|%5f)", exchange.query) or _EVERYTHING in self._rules
        if is_plain and self.permits(exchange.method, url, path):
            return self.reason, None
        call, what = None, f"what credentials.{self.spec.name}.allow does not list"
        operations = [rule for rule in self._rules if rule.method in OPERATIONS]
        if operations and exchange.method == "POST" and path.endswith("/graphql") and not exchange.query:
            from sandbox.core.gateway.broker.graphql import GraphqlScope, judge

            scope = GraphqlScope(operations, self._repositories(url), self._node_ids, self.spec.secret_fields)
            is_json = exchange.header("content-type").partition(";")[0] == "application/json"
            is_readable = is_json and not exchange.header("content-encoding")
            call = judge(await exchange.body() if is_readable else b"", scope)
            if not call.objection:
                return self.reason, call
            what = call.objection
        why, calls = Reason("unconfirmed", what), call.summary if call else ""
        return await require_yes_to_request(self._context, exchange, url, path, why, calls), None

    def _repositories(self, url: Url) -> list[str]:
        """OWNER/NAME of the project's remotes on that forge. An ssh alias could stand for any."""
        addresses = filter(None, map(parse_remote, self._context.access.own))
        return [
            "/".join(each.path.split("/")[-2:]).lower()
            for each in addresses
            if f".{url.host}".endswith(f".{each.host}") or (each.scheme == "ssh" and each.port is None)
        ]


class _KeyLogin(Login):
    def __init__(self, credential: Credential, name: bytes, value: bytes) -> None:
        self._credential, self._name, self._value = credential, name, value
        self.keeps_cookies = bool(credential.spec.upstream)
        self._take_key()

    def _take_key(self) -> None:
        self._key = self._credential.key
        self.headers = [
            (self._name, swap_stand_in(self._value, self._credential.spec.stand_in, self._key) or b"")
        ]
        self.secrets = [*self.secrets, self._key]

    async def renew(self) -> bool:
        await self._credential.fetch(unless_changed_from=(before := self._key))
        self._take_key()
        return self._key != before

    def refusal(self) -> Rejected | None:
        spec = self._credential.spec
        advice = (
            f"the server refused what credentials.{spec.name}.from_command gave; log in again on the host"
        )
        return None if spec.key else Rejected(502, advice)
