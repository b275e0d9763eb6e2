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
        for line in request.content:
            print(f"      {printable(line)}")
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


@app.command(epilog="Example: sandbox reject --request 2")
def reject(session: SessionArgument = None, request: RequestOption = None) -> None:
    """Refuse a waiting request."""
    print(f"{_find(session).reject(request).brief}: refused")


@app.command(epilog="Example: sandbox grant --allow-host example.com --allow 'git push'")
def grant(
    session: SessionArgument = None,
    hosts: HostsOption = None,
    commands: CommandsOption = None,
    remotes: RemotesOption = None,
    pushes: PushesOption = None,
    requests: RequestsOption = None,
) -> None:
    """Allow a host, a command, a remote, a push or a request in a running session."""
    require_output()
    found, given = _find(session), _given(hosts, commands, remotes, pushes, requests)
    found.grant(**given)
    print(f"granted in session {found.id}: {_listed(given)}")


@app.command(epilog="Example: sandbox revoke --allow-host example.com")
def revoke(
    session: SessionArgument = None,
    hosts: HostsOption = None,
    commands: CommandsOption = None,
    remotes: RemotesOption = None,
    pushes: PushesOption = None,
    requests: RequestsOption = None,
) -> None:
    """Take back an "always" answer, or what a running session allows.

    An "always" answer needs no running session. A host's open connections are closed.
    """
    from sandbox.core.ipc.requests import KINDS_OF_RULES
    from sandbox.core.supervisor.standing_answers import forget

    given = _given(hosts, commands, remotes, pushes, requests)
    if not (rules := [(KINDS_OF_RULES[name], rule) for name, each in given.items() for rule in each]):
        raise SandboxError("say what to revoke, with --allow-host or --allow")
    folders = Folders.of()
    project, running = sessions.project_at(folders, os.getcwd()), False
    # Answers outlive the sessions that gave them.
    if session or any(info.project == project for _, info in sessions.every(folders)):
        found = _find(session)
        project, running = found.folder.info().project, found.state() == "running"
        if running:
            found.revoke(**given)
            print(f"revoked in session {found.id}: {_listed(given)}")
    if forgotten := forget(folders, project, rules, must_exist=not running):
        print(f"no longer always allowed in this project: {printable(', '.join(forgotten))}")


def _find(wanted: str | None) -> "Session":
    from sandbox import api

    return api.find(wanted, prefer_running=True, kinds=api.EVERY_KIND)


def _given(*lists: list[str] | None) -> dict[str, list[str]]:
    from sandbox.core.ipc.requests import KINDS_OF_RULES

    return {name: rules or [] for name, rules in zip(KINDS_OF_RULES, lists, strict=True)}


def _listed(given: dict[str, list[str]]) -> str:
    return printable(", ".join(rule for rules in given.values() for rule in rules))
