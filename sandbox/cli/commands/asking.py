"""Answering a running session's requests, and changing its rules."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from sandbox.cli.arguments import SessionArgument
from sandbox.cli.streams import require_output
from sandbox.core.errors import SandboxError
from sandbox.core.text import printable, shorten

if TYPE_CHECKING:
    from sandbox.api import Scope, Session

app = typer.Typer()

RequestOption = Annotated[
    int | None, typer.Option("--request", metavar="N", help="Which one, when several are waiting.")
]
HostsOption = Annotated[
    list[str] | None, typer.Option("--allow-host", metavar="HOST[:PORT]", help="A host rule. Repeatable.")
]
CommandsOption = Annotated[
    list[str] | None, typer.Option("--allow", metavar="RULE", help="A command rule. Repeatable.")
]
RemotesOption = Annotated[
    list[str] | None, typer.Option("--remote", metavar="NAME|ADDRESS", help="A git remote. Repeatable.")
]
PushesOption = Annotated[
    list[str] | None, typer.Option("--push", metavar="PATTERN", help="Branches. Repeatable.")
]
RequestsOption = Annotated[
    list[str] | None,
    typer.Option("--allow-request", metavar="'METHOD URL'", help="A brokered request. Repeatable."),
]
ReadOption = Annotated[list[str] | None, typer.Option("--read", metavar="PATH", help="To read. Repeatable.")]
WriteOption = Annotated[
    list[str] | None, typer.Option("--write", metavar="PATH", help="To write. Repeatable.")
]
PublishOption = Annotated[
    list[str] | None,
    typer.Option("--publish", metavar="[HOST:]PORT", help="A port inside, offered on the host. Repeatable."),
]
HostPortsOption = Annotated[
    list[str] | None,
    typer.Option("--host-port", metavar="PORT", help="A port of the host's loopback. Repeatable."),
]


@app.command()
def pending(
    session: SessionArgument = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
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
def grant(
    session: SessionArgument = None,
    hosts: HostsOption = None,
    commands: CommandsOption = None,
    remotes: RemotesOption = None,
    pushes: PushesOption = None,
    requests: RequestsOption = None,
    read: ReadOption = None,
    write: WriteOption = None,
    publish: PublishOption = None,
    host_ports: HostPortsOption = None,
) -> None:
    """Give a running session a path, a port, a host, a command, a remote, a push or a request."""
    from sandbox.cli import steering

    steering.grant(
        session, _given(hosts, commands, remotes, pushes, requests, read, write, publish, host_ports)
    )


@app.command()
def revoke(
    session: SessionArgument = None,
    hosts: HostsOption = None,
    commands: CommandsOption = None,
    remotes: RemotesOption = None,
    pushes: PushesOption = None,
    requests: RequestsOption = None,
    read: ReadOption = None,
    write: WriteOption = None,
    publish: PublishOption = None,
    host_ports: HostPortsOption = None,
) -> None:
    """Take back an "always" answer, or what a running session allows.

    An "always" answer needs no running session. The open connections of a host or a port are closed.
    """
    from sandbox.cli import steering

    steering.revoke(
        session, _given(hosts, commands, remotes, pushes, requests, read, write, publish, host_ports)
    )


def _find(wanted: str | None) -> "Session":
    from sandbox import api

    return api.find(wanted, prefer_running=True, kinds=api.EVERY_KIND)


def _given(*lists: list[str] | None) -> dict[str, list[str]]:
    from sandbox.core.ipc.requests import KINDS_OF_RULES

    return {name: rules or [] for name, rules in zip(KINDS_OF_RULES, lists, strict=True)}
