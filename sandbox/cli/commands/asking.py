"""Answering a running session's requests, and changing its rules."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from sandbox.cli.arguments import SessionArgument
from sandbox.cli.json_output import JsonArrayOption
from sandbox.cli.streams import require_output
from sandbox.cli.typer_options import with_rule_flags
from sandbox.core.errors import SandboxError
from sandbox.core.text import printable, shorten

if TYPE_CHECKING:
    from sandbox.api import Scope, Session

app = typer.Typer()

RequestOption = Annotated[
    int | None, typer.Option("--request", metavar="N", help="Which one, when several are waiting.")
]


@app.command()
def pending(
    session: SessionArgument = None,
    as_json: JsonArrayOption = False,
) -> None:
    """List the requests that wait for an answer."""
    requests = _find(session).pending()
    if as_json:
        print(json.dumps([request.to_json() for request in requests]))
        return
    if not requests:
        print("no request is waiting")
    for request in requests:
        subject = printable(request.subject).removeprefix("push " * (request.kind == "push"))
        print(f"{request.number:<4}{request.kind} {subject}")
        for line in request.content:
            print(f"      {printable(line)}")
        for name, text in request.details().items():
            print(f"    {name:<8}{printable(text)}")


@app.command()
def approve(
    session: SessionArgument = None,
    once: Annotated[bool, typer.Option("--once", help="This time only. The default.")] = False,
    for_session: Annotated[bool, typer.Option("--session", help="Until the session ends.")] = False,
    always: Annotated[bool, typer.Option("--always", help="In this project, from now on.")] = False,
    request: RequestOption = None,
) -> None:
    """Let a waiting request go ahead."""
    from sandbox.core.ipc.requests import REASONS

    if once + for_session + always > 1:
        raise SandboxError("give only one of --once, --session and --always")
    scope: Scope = "always" if always else "session" if for_session else "once"
    require_output()
    answered = _find(session).approve(request, scope)
    effect = answered.effect_of(scope)
    rule = f" (rule {printable(answered.grant)!r})" if effect != "once" else ""
    print(f"{answered.brief}: {REASONS[effect]}{rule}")


@app.command()
def reject(
    session: SessionArgument = None,
    for_session: Annotated[
        bool, typer.Option("--session", help="And its like, until the session ends.")
    ] = False,
    always: Annotated[
        bool, typer.Option("--always", help="And its like, in this project from now on.")
    ] = False,
    request: RequestOption = None,
) -> None:
    """Refuse a waiting request."""
    from sandbox.core.ipc.requests import REFUSALS

    if for_session and always:
        raise SandboxError("give only one of --session and --always")
    scope: Scope = "always" if always else "session" if for_session else "once"
    refused = _find(session).reject(request, scope)
    lasting = f"{REFUSALS[scope]} ({shorten(printable(refused.refusal), 200)})"
    print(f"{refused.brief}: {'refused' if scope == 'once' else lasting}")


@app.command()
@with_rule_flags()
def grant(rules: dict[str, list[str]], session: SessionArgument = None) -> None:
    """Give a running session a path, a port, a host, a command, a remote, a push or a request."""
    from sandbox.cli import steering

    steering.grant(session, rules)


@app.command()
@with_rule_flags()
def revoke(rules: dict[str, list[str]], session: SessionArgument = None) -> None:
    """Take back an "always" answer, or what a running session allows.

    An "always" answer needs no running session. The open connections of a host or a port are closed.
    """
    from sandbox.cli import steering

    steering.revoke(session, rules)


def _find(wanted: str | None) -> "Session":
    from sandbox import api

    return api.find(wanted, prefer_running=True, kinds=api.EVERY_KIND)
