"""The side of the process that the user started, from a session's launch to its end."""

import contextlib
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from sandbox.core.errors import REFUSED, SandboxError
from sandbox.core.ipc.control_messages import Release, SessionEnded, SessionReady
from sandbox.core.ipc.protocol import ControlConnection, Disconnected
from sandbox.core.linux import locks
from sandbox.record.sessions import SessionFolder
from sandbox.terminal.client import Client, say

if TYPE_CHECKING:
    from sandbox.terminal.rewinding.source import CheckpointSource


def await_ready(connection: ControlConnection) -> SessionReady:
    try:
        ready = connection.receive()
    except Disconnected:
        raise SandboxError("the supervisor died while starting") from None
    if not isinstance(ready, SessionReady):
        raise _ended_early(ready)
    return ready


def _ended_early(reply: object) -> SandboxError:
    message, status = (reply.message, reply.status) if isinstance(reply, SessionEnded) else (None, 0)
    return SandboxError(message or "the session ended before it started", status or REFUSED)


def say_notes(notes: Iterable[str]) -> None:
    for note in notes:
        say(f"sandbox: {note}")


def release(connection: ControlConnection) -> None:
    """Starts the command of a session that is ready."""
    connection.send(Release())
    if isinstance(reply := connection.receive(), SessionEnded):
        raise _ended_early(reply)


def checkpoints_of(folder: SessionFolder) -> "CheckpointSource":
    """Nothing behind the rewind key is imported before it is pressed."""
    from sandbox.session.rewinding import SessionCheckpoints

    return SessionCheckpoints(folder)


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
    if ending.summary and not quiet:
        say(ending.summary)
    elif ending.message:
        say(f"sandbox: session {folder.id} ended: {ending.message}")
    say_notes(ending.notes)
    return ending.status


def recorded_ending(folder: SessionFolder) -> SessionEnded:
    """For a client that was not there to hear it. Waits for the session's last process to go."""
    locks.is_held(folder.lock, wait=True)
    info = folder.info()
    if info.status is None:
        return SessionEnded(REFUSED, "failed", "its supervisor died", "")
    return SessionEnded(info.status, info.reason or "failed", info.message, "")
