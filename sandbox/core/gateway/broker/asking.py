"""What the broker asks a person, and what it tells a client that is refused."""

import shlex
from collections.abc import Sequence
from hashlib import sha256

from sandbox.core.gateway.broker.exchange import Exchange
from sandbox.core.gateway.broker.rewriting import Rejected, names_a_method
from sandbox.core.gateway.broker.upstreams import Upstream
from sandbox.core.gateway.context import GatewayContext
from sandbox.core.gateway.record import Refused
from sandbox.core.gateway.urls import Url
from sandbox.core.ipc.events import About, Actor
from sandbox.core.ipc.messages import LONGEST_SUBJECT, Question
from sandbox.core.policy.hosts import join_port, rule_for
from sandbox.core.policy.model import Verdict
from sandbox.core.policy.reasons import Reason
from sandbox.core.policy.request_rules import parse_request_rule, permits
from sandbox.core.text import shorten

_FLAGS: dict[About, str] = {
    "host": "--allow-host",
    "remote": "--remote",
    "push": "--push",
    "request": "--allow-request",
}
_BODY_SHOWN = 1000  # characters


async def require_yes(
    context: GatewayContext,
    actor: Actor | None,
    kind: About,
    subject: str,
    why: Reason,
    grant: str,
    *,
    content: Sequence[str] = (),
    hint: str = "",
    digest: str = "",
) -> Reason:
    """Raises Rejected for a no.

    `grant` is the rule that a lasting yes adds, or empty if none can. `hint` is a shorter spelling of it.
    """
    flag = f"{_FLAGS[kind]} {shlex.quote(hint or grant)}" if grant else None
    if len(subject) > LONGEST_SUBJECT:
        raise Rejected(403, f"blocked a {kind} that is too long to show in a question", why)
    question = Question(
        0, kind, subject, Verdict("ask", why), grant, actor, digest=digest, content=(*content,)
    )
    try:
        answer = await context.questions.put(question)
    except Refused as refusal:
        raise Rejected(403, str(refusal.reason), refusal.reason) from None
    if answer.allowed:
        return Reason("asked", answer.reason)
    message = f"blocked {shorten(subject, 300)} ({why}, and {answer.reason}){_advice(flag)}"
    raise Rejected(403, message, Reason("asked", answer.reason), flag, answer.is_unheard)


def _advice(flag: str | None) -> str:
    return f"; to allow it: {flag}" if flag else ""


async def upstream_by_host_rules(context: GatewayContext, actor: Actor | None, url: Url) -> Upstream:
    """For a request that the host rules judge, as they would its connection. Raises Rejected."""
    if url.is_loopback and url.port in context.network.host_ports:
        return Upstream(url, Reason("host port", str(url.port)))
    verdict, rule = context.rules.judge(url.host, url.port), rule_for(url.host, url.port)
    if verdict.decision == "allow":
        return Upstream(url, verdict.reason, "allowed")
    if verdict.decision == "deny":
        flag = None if verdict.reason.kind in ("denied", "address") else f"--allow-host {rule}"
        raise Rejected(
            403, f"blocked {url.authority} ({verdict.reason}){_advice(flag)}", verdict.reason, flag
        )
    if (actor, url) not in context.approved_hosts:
        await require_yes(context, actor, "host", join_port(url.host, url.port), verdict.reason, rule)
        if (verdict := context.rules.judge(url.host, url.port)).decision == "allow":
            return Upstream(url, verdict.reason, "allowed")  # a lasting yes is a rule, which can be revoked
        if actor:
            context.approved_hosts.add((actor, url))
    return Upstream(url, Reason("asked", "allowed once"), "approved")


def listed_request(context: GatewayContext, method: str, origin: Url, path: str) -> Reason | None:
    """By `network.requests`."""
    for rule in context.network.requests:
        parsed = parse_request_rule(rule.text, with_origin=True)
        if parsed.origin == origin.origin and permits(parsed, method, path):
            return Reason("rule", rule.text, rule.source)
    return None


async def require_yes_to_request(
    context: GatewayContext, exchange: Exchange, origin: Url, path: str, why: Reason, calls: str = ""
) -> Reason:
    """`calls` says what a GraphQL request does. Its URL does not, so a yes to it holds only once."""
    hides_its_method = names_a_method(exchange.query)
    if not hides_its_method and (listed := listed_request(context, exchange.method, origin, path)):
        return listed
    body, is_whole = await exchange.peek()
    subject = f"{exchange.method} {origin.origin}{path}"
    content = [f"query {shorten(exchange.query, _BODY_SHOWN)}"] if exchange.query else []
    if body:
        total = f" ({'' if is_whole else 'over '}{len(body):,} bytes in all)" if body[_BODY_SHOWN:] else ""
        content.append(f"body {body[:_BODY_SHOWN].decode(errors='replace')}{total}")
    fits_a_rule = "*" not in subject and exchange.method.isalpha() and exchange.method.isupper()
    can_last = fits_a_rule and not (calls or hides_its_method)
    grant, shown = subject if can_last else "", f"{subject} {calls}".rstrip()
    digest = sha256(exchange.target + b" " + body).hexdigest()
    return await require_yes(
        context, exchange.actor, "request", shown, why, grant, content=content, digest=digest
    )
