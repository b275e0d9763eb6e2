"""Requests to a package registry that needs the user's login."""

import re
from collections.abc import Sequence
from functools import partial

from sandbox.core.gateway.broker.asking import listed_request, require_yes, require_yes_to_request
from sandbox.core.gateway.broker.exchange import Exchange, FixedLogin
from sandbox.core.gateway.broker.masking import secrets_of
from sandbox.core.gateway.broker.rewriting import lenient_path
from sandbox.core.gateway.broker.upstreams import Upstream
from sandbox.core.gateway.context import GatewayContext
from sandbox.core.gateway.urls import Url, parse_url
from sandbox.core.ipc.messages import RegistryLogin
from sandbox.core.policy.reasons import Reason

_AUDIT = r".*/-/npm/v1/security/[a-z/]+"  # a POST that changes nothing
_ACCOUNT = r".*/-/(npm/v1/(tokens|user)|user|v1/login)(/.*)?"  # a GET that may show other tokens


async def serve_registry(
    context: GatewayContext, exchange: Exchange, origin: Url, logins: Sequence[RegistryLogin]
) -> None:
    """The login is for reading below the registry's own path. One host may serve much else with it."""
    path = exchange.path
    fitting = [each for each in logins if f"{path}/".startswith(parse_url(each.prefix).path)]
    login = max(fitting or logins, key=lambda each: (not each.named_by, len(each.prefix)))
    exchange.destination = upstream = Upstream(origin, Reason("registry", login.client), trust=login.trust)
    if login.named_by:
        await _confirm(context, exchange, origin, login)
    reads = exchange.method in ("GET", "HEAD") and not re.fullmatch(_ACCOUNT, lenient_path(path))
    if not fitting:
        response = await exchange.send(upstream)
        if response.status_code != 401 or not exchange.can_repeat or not reads:
            return await exchange.pass_on(response)
    if not (fitting and (reads or (exchange.method == "POST" and re.fullmatch(_AUDIT, path)))):
        why = Reason("unconfirmed", f"any use of {login.client}'s login but reading {login.prefix}")
        upstream = upstream._replace(
            reason=await require_yes_to_request(context, exchange, origin, path, why)
        )
    expired = (
        f"{origin.authority} refused {login.client}'s login; it may have expired, so renew it on the host"
    )
    header = [(b"Authorization", login.authorization.encode())]
    await exchange.pass_on(
        await exchange.send(upstream, FixedLogin(header, secrets_of(login.authorization), expired))
    )


async def _confirm(context: GatewayContext, exchange: Exchange, origin: Url, login: RegistryLogin) -> None:
    """An install makes many requests, and "once" is for all of one process's."""
    prefix, rule = parse_url(login.prefix), f"GET {login.prefix}**"
    is_listed = partial(listed_request, context, "GET", origin, prefix.path)
    if is_listed() or (exchange.actor, prefix) in context.approved_hosts:
        return
    why = Reason("unconfirmed", f"your {login.client} login for an address that {login.named_by} names")
    await require_yes(context, exchange.actor, "request", rule, why, rule)
    if exchange.actor and not is_listed():  # a lasting yes is a rule, which can be revoked
        context.approved_hosts.add((exchange.actor, prefix))
