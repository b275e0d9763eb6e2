"""`sandbox run`. The supervisor is forked first, and each process then imports only what it needs."""

import os
import socket
from collections.abc import Sequence

from sandbox.core.errors import SandboxError
from sandbox.core.linux.descriptors import open_missing_streams, point_at_nothing
from sandbox.core.policy.model import Options
from sandbox.session.entry import become_supervisor
from sandbox.session.ties import DETACHED, CallerTies
from sandbox.terminal.terminal import Terminal


def run_here(command: Sequence[str], options: Options) -> int:
    """Runs a session on this process's standard streams, and returns the exit status."""
    open_missing_streams()
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        raise SandboxError("the current folder has been deleted; change to another") from None
    terminal = Terminal() if any(map(os.isatty, range(3))) and not options.detach else None
    ties = DETACHED if options.detach else CallerTies()
    if terminal:
        settings = terminal.settings_to_inherit()
        ties = CallerTies(tuple(terminal.streams), terminal.size(), settings, terminal.interactive, True)
    ours, theirs = socket.socketpair()
    if not (supervisor := os.fork()):
        ours.close()
        become_supervisor(list(command), options, cwd, dict(os.environ), ties, theirs)
    theirs.close()
    return _follow(ours, options, terminal, supervisor)


def _follow(ours: socket.socket, options: Options, terminal: Terminal | None, supervisor: int) -> int:
    from sandbox.core.ipc.protocol import ControlConnection
    from sandbox.core.linux.process import close_all_but
    from sandbox.core.text import duration
    from sandbox.record.sessions import SessionFolder
    from sandbox.session.following import await_ready, conclude, release
    from sandbox.terminal.client import Client, say

    # The command inherits only the standard streams, so nobody should wait for us to close the others.
    close_all_but([ours.fileno(), *([terminal.fd] if terminal else [])])
    if not options.detach:
        point_at_nothing(*{0, 1} - set(terminal.streams if terminal else ()))
    if terminal:
        from sandbox.terminal.attachment import Attachment
    connection = ControlConnection(ours)
    ready = await_ready(connection, options.quiet)
    folder = SessionFolder(ready.session)
    if not options.detach:
        client = (
            Attachment(connection, terminal, ready.detach_key, launched=True)
            if terminal
            else Client(connection)
        )
        return conclude(client, folder, options.quiet, supervisor)
    release(connection)
    os.write(1, f"{folder.id}\n".encode())
    if not options.quiet:
        wait = duration(ready.ask_timeout)
        say(f"sandbox: see it with `sandbox attach {folder.id}`; a request waits {wait} for an answer")
    return 0
