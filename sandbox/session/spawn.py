"""Starts a supervisor for the API, from any thread of any program."""

import os
import shutil
import site
import socket
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import IO, Any, NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.folders import PACKAGE
from sandbox.core.ipc.control_messages import StartSession
from sandbox.core.ipc.events import About
from sandbox.core.ipc.protocol import ControlConnection, Disconnected
from sandbox.core.policy.options import Options, checked_options
from sandbox.record.sessions import SessionFolder
from sandbox.session.following import await_ready, release

Stream = int | IO[Any] | None  # as for subprocess.Popen

_PROGRAM = (
    "import gc, sys; gc.set_threshold(100_000); _, fd, cwd, *path = sys.argv; sys.path += path; "
    "from sandbox.session.spawned import main; main(int(fd), cwd)"
)


class Spawned(NamedTuple):
    folder: SessionFolder
    connection: ControlConnection  # unless it is detached, the session ends when this closes
    notes: list[str]
    pipes: "subprocess.Popen[bytes]"
    relays: list[threading.Thread]  # they copy output to the terminal, and end with the tree


def spawn(
    command: Sequence[str],
    options: Options,
    cwd: str,
    environ: Mapping[str, str],
    streams: tuple[Stream, Stream, Stream],
    ask: tuple[About, ...],
) -> Spawned:
    if isinstance(command, str) or not command:
        raise SandboxError("the command is a list of words, such as ['make', 'test']")
    options = checked_options(options)
    if options.detach:
        streams = (subprocess.DEVNULL,) * 3
    if _terminal_behind(streams[0], 0) is not None:
        raise SandboxError(
            "the API gives no terminal to a command's input; use Options(detach=True) and attach"
        )
    piped, relays = {}, []
    for fd in (1, 2):
        if (terminal := _terminal_behind(streams[fd], fd)) is not None:
            piped[fd], relay = _relay_to(terminal)
            relays.append(relay)
    ours, theirs = socket.socketpair()
    ours.settimeout(None)
    connection = ControlConnection(ours)
    try:
        with theirs:
            theirs.setblocking(True)
            # Isolated, and started in /, so that nothing in the project can be imported.
            process = subprocess.Popen(
                [sys.executable, "-I", "-c", _PROGRAM, str(theirs.fileno()), cwd, *_import_path()],
                stdin=streams[0],
                stdout=piped.get(1, streams[1]),
                stderr=piped.get(2, streams[2]),
                cwd="/",
                env=environ,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        words = [os.fspath(word) for word in command]
        connection.send(StartSession(words, options._asdict(), cwd, dict(environ), ask))
        process.wait()
        ready = await_ready(connection)
        release(connection)
    except BaseException as error:
        ours.close()
        if isinstance(error, Disconnected):
            raise SandboxError(f"the supervisor died while starting, in {sys.executable}") from None
        raise
    finally:
        for fd in piped.values():
            os.close(fd)
    return Spawned(SessionFolder(ready.session), connection, ready.notes, process, relays)


def _import_path() -> list[str]:
    """Where this package and its dependencies may be, that an isolated interpreter would not look."""
    return [os.path.dirname(PACKAGE), *{site.getusersitepackages()} & set(sys.path)]


def _terminal_behind(stream: Stream, inherited: int) -> int | None:
    fd = inherited if stream is None else stream if isinstance(stream, int) else stream.fileno()
    return fd if fd >= 0 and os.isatty(fd) else None


def _relay_to(terminal: int) -> tuple[int, threading.Thread]:
    """A pipe in place of the user's terminal, from which the command could otherwise read keys."""
    reader, writer = os.pipe()
    destination = os.dup(terminal)

    def copy() -> None:
        with open(reader, "rb", buffering=0) as source, open(destination, "wb", buffering=0) as target:
            shutil.copyfileobj(source, target)

    relay = threading.Thread(target=copy, daemon=True)
    relay.start()
    return writer, relay
