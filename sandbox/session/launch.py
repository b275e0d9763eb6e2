"""`sandbox run`, from the side of the process that the user started."""

import contextlib
import os
import socket
from collections.abc import Sequence

from sandbox.core.errors import REFUSED, SandboxError
from sandbox.core.ipc.protocol import ControlConnection, Disconnected, Message
from sandbox.core.linux import locks
from sandbox.core.linux.descriptors import open_missing_streams, point_at_nothing
from sandbox.core.linux.process import close_all_but
from sandbox.core.policy.options import Options
from sandbox.core.supervisor.supervisor import DETACHED, Launch, supervise
from sandbox.core.text import duration
from sandbox.record.sessions import SessionFolder
from sandbox.session.prepare import Prepared, prepare
from sandbox.terminal.client import Client, say


def run_here(command: Sequence[str], options: Options) -> int:
    """Runs a session on this process's standard streams, and returns the exit status."""
    open_missing_streams()
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        raise SandboxError("the current folder has been deleted; change to another") from None
    prepared = prepare(list(command), options, cwd, dict(os.environ))
    if options.detach:
        return _run_detached(prepared)
    if any(map(os.isatty, range(3))):
        return _run_on_terminal(prepared)
    connection, supervisor = _fork_supervisor(prepared, Launch())
    point_at_nothing(0, 1)
    folder = _await_ready(connection, prepared)
    return conclude(Client(connection), folder, options.quiet, supervisor)


def _run_on_terminal(prepared: Prepared) -> int:
    from sandbox.terminal.attachment import Attachment
    from sandbox.terminal.terminal import Terminal

    terminal = Terminal()
    launch = Launch(
        tuple(terminal.streams),
        terminal.size(),
        terminal.settings_to_inherit(),
        outlives_caller=terminal.interactive,
        waits_for_answers=True,
    )
    connection, supervisor = _fork_supervisor(prepared, launch, terminal.fd)
    point_at_nothing(*{0, 1} - set(terminal.streams))
    folder = _await_ready(connection, prepared)
    client = Attachment(connection, terminal, prepared.policy.session.detach_key, launched=True)
    return conclude(client, folder, prepared.options.quiet, supervisor)


def _run_detached(prepared: Prepared) -> int:
    connection, _ = _fork_supervisor(prepared, DETACHED)
    folder = _await_ready(connection, prepared)
    release(connection)
    os.write(1, f"{folder.id}\n".encode())
    if not prepared.options.quiet:
        wait = duration(prepared.policy.session.ask_timeout)
        say(f"sandbox: see it with `sandbox attach {folder.id}`; a request waits {wait} for an answer")
    return 0


def _await_ready(connection: ControlConnection, prepared: Prepared) -> SessionFolder:
    try:
        ready = connection.receive()
    except Disconnected:
        raise SandboxError("the supervisor died while starting") from None
    if not prepared.options.quiet:
        _say_notes(ready["notes"])
    return SessionFolder(ready["session"])


def _say_notes(notes: list[str]) -> None:
    for note in notes:
        say(f"sandbox: {note}")


def release(connection: ControlConnection) -> None:
    """Starts the command of a session that is ready."""
    connection.send("release")
    if (reply := connection.receive())["type"] == "ended":
        raise SandboxError(
            reply["message"] or "the session ended before it started", reply["status"] or REFUSED
        )


def conclude(client: Client, folder: SessionFolder, quiet: bool, supervisor: int | None) -> int:
    """Follows the session until it ends or the client leaves, and says which."""
    try:
        client.follow()
    except Disconnected:
        client.ending = recorded_ending(folder)
    if client.ending is None:
        say(f"sandbox: detached from session {folder.id}; return to it with `sandbox attach {folder.id}`")
        return client.left or 0
    if supervisor:
        with contextlib.suppress(ChildProcessError):  # the caller ignores SIGCHLD
            os.waitpid(supervisor, 0)
    ending = client.ending
    if ending["summary"] and not quiet:
        say(ending["summary"])
    elif ending["message"]:
        say(f"sandbox: session {folder.id} ended: {ending['message']}")
    _say_notes(ending.get("notes", []))
    return int(ending["status"])


def recorded_ending(folder: SessionFolder) -> Message:
    """For a client that was not there to hear it. Waits for the session's last process to go."""
    locks.is_held(folder.lock, wait=True)
    info = folder.info()
    if info.status is None:
        return {"status": REFUSED, "reason": "failed", "message": "its supervisor died", "summary": ""}
    return {"status": info.status, "reason": info.reason, "message": info.message, "summary": ""}


def _fork_supervisor(prepared: Prepared, launch: Launch, *kept: int) -> tuple[ControlConnection, int]:
    ours, theirs = socket.socketpair()
    if not (pid := os.fork()):
        supervise(prepared, launch, theirs)
    theirs.close()
    # The command inherits only the standard streams, so nobody should wait for us to close the others.
    close_all_but([ours.fileno(), *kept])
    return ControlConnection(ours), pid
