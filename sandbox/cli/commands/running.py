"""Starting a session, returning to it, and ending it."""

import os
from typing import Annotated

import typer

from sandbox.cli.arguments import SessionArgument
from sandbox.cli.typer_options import with_run_options
from sandbox.core.errors import SandboxError
from sandbox.core.policy.options import Options

app = typer.Typer()


@app.command(context_settings={"allow_interspersed_args": False})
@with_run_options()
def run(
    command: Annotated[
        list[str],
        typer.Argument(metavar="COMMAND", help="With its arguments. Options end at its first word."),
    ],
    options: Options,
) -> None:
    """Run a command in a contained view of the project, and record what it does."""
    from sandbox.acp.serving import serve_editor
    from sandbox.session.launch import run_here

    raise typer.Exit((serve_editor if options.acp else run_here)(command, options))


@app.command()
def attach(
    session: SessionArgument = None,
    read_only: Annotated[bool, typer.Option("--read-only", "-r", help="Watch, and send no keys.")] = False,
) -> None:
    """Show a running session in this terminal."""
    from sandbox import api
    from sandbox.core.ipc.control_messages import Describe, Description
    from sandbox.core.ipc.protocol import connect
    from sandbox.session.following import checkpoints_of, conclude
    from sandbox.terminal.attachment import Attachment, OwnKeys
    from sandbox.terminal.terminal import Terminal

    folder = api.find(session, prefer_running=True).folder
    connection = connect(folder)
    (described,) = connection.call(Describe())
    assert isinstance(described, Description)
    if not described.has_terminal:
        raise SandboxError(f"session {folder.id} has no terminal; watch it with `sandbox log --follow`")
    if not (os.isatty(0) and os.isatty(1)):
        raise SandboxError("attach needs a terminal as its input and output; over ssh, use `ssh -t`")
    keys = OwnKeys(described.detach_key, described.rewind_key)
    client = Attachment(
        connection, Terminal(), keys, lambda: checkpoints_of(folder), launched=False, read_only=read_only
    )
    raise typer.Exit(conclude(client, folder, quiet=False, supervisor=None))


@app.command("exec", context_settings={"allow_interspersed_args": False})
def run_inside(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SESSION] [-- COMMAND]", help="With no command, a shell."),
    ] = None,
) -> None:
    """Run a command in a running session, under its walls, guards and record."""
    from sandbox.cli import steering

    if words and words[1:]:
        raise SandboxError("put -- before the command, as in `sandbox exec -- git status`")
    raise typer.Exit(steering.run_inside(words[0] if words else None, ()))


@app.command()
def stop(session: SessionArgument = None) -> None:
    """End a session: SIGTERM, then SIGKILL after a grace period."""
    from sandbox import api

    found = api.find(session, prefer_running=True)
    if found.state() != "running":
        print(f"session {found.id} had already ended")
    else:
        print(f"session {found.id} stopped, with status {found.stop().status}")
