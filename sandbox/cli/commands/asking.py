"""Answering a running session's requests, and changing its rules."""

import json
import os
from typing import TYPE_CHECKING, Annotated

import typer

from sandbox.cli.arguments import SessionArgument
from sandbox.cli.streams import require_output
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.text import printable
from sandbox.record import sessions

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


@app.command(epilog="Example: sandbox pending --json")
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
        print(f"{request.number:<4}{request.kind} {printable(request.subject)}")
        for name, text in request.details().items():
            print(f"    {name:<8}{printable(text)}")


@app.command(epilog="Example: sandbox approve --session")
def approve(
    session: SessionArgument = None,
    once: Annotated[bool, typer.Option("--once", help="This time only. The default.")] = False,
    for_session: Annotated[bool, typer.Option("--session", help="Until the session ends.")] = False,
    always: Annotated[bool, typer.Option("--always", help="In this project, from now on.")] = False,
    request: RequestOption = None,
) -> None:
    """Let a waiting command or connection go ahead."""
    from sandbox.core.ipc.requests import REASONS

    if once + for_session + always > 1:
        raise SandboxError("give only one of --once, --session and --always")
    scope: Scope = "always" if always else "session" if for_session else "once"
    require_output()
    answered = _find(session).approve(request, scope)
    effect = answered.effect_of(scope)
    rule = f" (rule {printable(answered.grant)!r})" if effect != "once" else ""
    print(f"{answered.brief}: {REASONS[effect]}{rule}")


@app.command(epilog="Example: sandbox reject --request 2")
def reject(session: SessionArgument = None, request: RequestOption = None) -> None:
    """Refuse a waiting command or connection."""
    print(f"{_find(session).reject(request).brief}: refused")


@app.command(epilog="Example: sandbox grant --allow-host example.com --allow 'git push'")
def grant(
    session: SessionArgument = None, hosts: HostsOption = None, commands: CommandsOption = None
) -> None:
    """Allow a host or a command in a running session."""
    require_output()
    found = _find(session)
    found.grant(hosts=hosts or (), commands=commands or ())
    print(f"granted in session {found.id}: {_listed(hosts, commands)}")


@app.command(epilog="Example: sandbox revoke --allow-host example.com")
def revoke(
    session: SessionArgument = None, hosts: HostsOption = None, commands: CommandsOption = None
) -> None:
    """Take back an "always" answer, or what a running session allows.

    An "always" answer needs no running session. A host's open connections are closed.
    """
    from sandbox.core.supervisor.standing_answers import forget

    rules = [("host", rule) for rule in hosts or ()] + [("command", rule) for rule in commands or ()]
    if not rules:
        raise SandboxError("say what to revoke, with --allow-host or --allow")
    folders = Folders.of()
    project, running = sessions.project_at(folders, os.getcwd()), False
    # Answers outlive the sessions that gave them.
    if session or any(info.project == project for _, info in sessions.every(folders)):
        found = _find(session)
        project, running = found.folder.info().project, found.state() == "running"
        if running:
            found.revoke(hosts=hosts or (), commands=commands or ())
            print(f"revoked in session {found.id}: {_listed(hosts, commands)}")
    if forgotten := forget(folders, project, rules, must_exist=not running):
        print(f"no longer always allowed in this project: {printable(', '.join(forgotten))}")


def _find(wanted: str | None) -> "Session":
    from sandbox import api

    return api.find(wanted, prefer_running=True)


def _listed(hosts: list[str] | None, commands: list[str] | None) -> str:
    return printable(", ".join([*(hosts or ()), *(commands or ())]))
