"""An agent's sign-in to a subscription: real tokens are swapped for stand-ins, in both directions.

A refresh token works once. So sessions take turns at the vault, and one that comes second gets the first
one's result. A refresh that has begun is finished and saved even if its client leaves.
"""

import asyncio
import json
import time
from collections.abc import Coroutine
from typing import Any
from urllib.parse import parse_qsl, urlencode

from sandbox.core.errors import SandboxError
from sandbox.core.gateway.broker.errands import ErrandChannel, Errands
from sandbox.core.gateway.broker.exchange import ANONYMOUS, Exchange, FixedLogin, Login
from sandbox.core.gateway.broker.rewriting import Rejected, json_object, lenient_path
from sandbox.core.gateway.broker.upstreams import Upstream
from sandbox.core.gateway.broker.vault import TOKEN_FIELDS, StandIn, Vault, read_stand_in
from sandbox.core.gateway.urls import Url, parse_url
from sandbox.core.ipc.errands import ErrandDone, LockVault, SaveVault
from sandbox.core.ipc.messages import SignIns, TokenProvider

TURN_SECONDS = 30.0  # for the provider's reply, while other sessions wait

_SENT_AS_A_HEADER = ("access_token", "raw_key")
# Where RFC 6749, 7009 and 8693 put a token. In any other field, a provider might repeat or keep it.
_BODY_FIELDS = ("refresh_token", "token", "subject_token")
_USUAL_LIFETIME = 3600


class Subscriptions:
    def __init__(self, errands: Errands, sign_ins: SignIns) -> None:
        self._errands, self._sign_ins = errands, sign_ins

    async def serve(self, exchange: Exchange, upstream: Upstream) -> None:
        if not (provider := self._issuing(upstream.url, exchange.path)):
            return await exchange.pass_on(await exchange.send(upstream, self._login(exchange, upstream.url)))
        body = await exchange.body()
        async with self._errands.open() as lock:  # held until the errand ends
            await lock.call(LockVault(), ErrandDone)
            try:
                await _run_shielded(
                    self._exchange_tokens(exchange, upstream, provider, body, lock), TURN_SECONDS
                )
            except TimeoutError:
                message = f"{upstream.url.authority} did not answer within {TURN_SECONDS:g} s"
                raise Rejected(504, message) from None

    async def _exchange_tokens(
        self,
        exchange: Exchange,
        upstream: Upstream,
        provider: TokenProvider,
        body: bytes,
        lock: ErrandChannel,
    ) -> None:
        vault, as_json = self._vault(), json_object(body)
        fields: dict[str, Any] = as_json or dict(parse_qsl(body.decode("latin-1"), True, encoding="latin-1"))
        held = {name: found for name in _BODY_FIELDS if (found := read_stand_in(fields.get(name)))}
        fields |= {name: self._real(vault, each, upstream.url) for name, each in held.items()}
        refresh = held.get("refresh_token")
        if refresh and _was_refreshed_since(vault, refresh):
            return await exchange.answer(
                json.dumps(vault.reply_for(refresh.sign_in)).encode(), "application/json"
            )
        if held:
            body = json.dumps(fields).encode() if as_json else urlencode(fields, encoding="latin-1").encode()
        from_headers = self._login(exchange, upstream.url)
        login = FixedLogin(from_headers.headers, [*from_headers.secrets, *(fields[name] for name in held)])
        response = await exchange.send(upstream, login, body=body if held else None)
        body = await exchange.reply_body(response)
        reply = json_object(body)
        if reply and any(reply.get(field) for field in TOKEN_FIELDS):
            name = vault.keep(provider.name, reply, refresh and refresh.sign_in)
            await lock.call(SaveVault(vault.content()), ErrandDone)
            login.secrets = [*login.secrets, *vault.entries[name].tokens.values()]
            body = json.dumps(vault.reply_for(name)).encode()
        elif reply is None and any(field.encode() in body for field in TOKEN_FIELDS):
            raise Rejected(502, f"the reply of {upstream.url.authority} may hold a token, and is not JSON")
        elif response.status_code == 200 and "token" in held and held["token"].field == "refresh_token":
            del vault.entries[held["token"].sign_in]  # it is revoked
            await lock.call(SaveVault(vault.content()), ErrandDone)
        await exchange.reply_with(response, body)

    def _issuing(self, origin: Url, path: str) -> TokenProvider | None:
        for provider in self._sign_ins.providers:
            for url in map(parse_url, provider.token_urls):
                if url.origin == origin.origin and url.path.lower() in lenient_path(path):
                    return provider
        return None

    def _login(self, exchange: Exchange, origin: Url) -> Login:
        for name, value in exchange.values("authorization", "x-api-key"):
            _, space, token = value.decode("latin-1").rpartition(" ")
            if (held := read_stand_in(token)) and held.field in _SENT_AS_A_HEADER:
                real = self._real(self._vault(), held, origin)
                login = FixedLogin([(name, f"{'Bearer ' if space else ''}{real}".encode())], [real])
                login.keeps_cookies = True  # a provider's front end may tell its clients by them
                return login
        return ANONYMOUS

    def _real(self, vault: Vault, stand_in: StandIn, origin: Url) -> str:
        if not (real := vault.real(stand_in)):
            raise Rejected(401, "this sign-in is no longer kept; sign in again")
        name = vault.entries[stand_in.sign_in].provider
        if not any(each.name == name and origin.origin in each.hosts for each in self._sign_ins.providers):
            raise Rejected(401, f"the sign-in to {name} is not for {origin.authority}")
        return real

    def _vault(self) -> Vault:
        try:
            return Vault(self._sign_ins.vault)
        except SandboxError as error:
            raise Rejected(502, str(error)) from None


def _was_refreshed_since(vault: Vault, held: StandIn) -> bool:
    """Whether another session has refreshed it, so recently that the new tokens are still good."""
    entry = vault.entries[held.sign_in]
    lifetime = given if isinstance(given := entry.reply.get("expires_in"), int | float) else _USUAL_LIFETIME
    return held.refreshes != entry.refreshes and time.time() - entry.time < lifetime / 2


async def _run_shielded(work: Coroutine[Any, Any, None], seconds: float) -> None:
    """A cancellation takes effect only afterwards. Raises TimeoutError."""
    task, was_cancelled = asyncio.create_task(asyncio.wait_for(work, seconds)), False
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            was_cancelled = True
    if was_cancelled:
        task.exception()
        raise asyncio.CancelledError
    task.result()
