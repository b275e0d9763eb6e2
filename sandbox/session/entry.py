"""Turns a process into a session's supervisor. The workers' interpreter is started before any slow import."""

import os
import signal
import socket
from collections.abc import Mapping, Sequence
from typing import NoReturn

from sandbox.core.policy.model import Options
from sandbox.core.supervisor.spawner import start_spawner
from sandbox.session.ties import CallerTies

WORKERS = "sandbox.session.workers"


def become_supervisor(
    command: Sequence[str],
    options: Options,
    cwd: str,
    environ: Mapping[str, str],
    ties: CallerTies,
    caller: socket.socket,
) -> NoReturn:
    """This process must have a single thread. Its standard streams become the command's."""
    try:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it were ignored, we could wait for no child
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        spawner = start_spawner(WORKERS)
        from sandbox.session.prepare import prepare
        from sandbox.session.supervise import supervise

        supervise(prepare(command, options, cwd, environ), spawner, ties, caller)
    except BaseException as error:
        from sandbox.core.ipc.control_messages import ErrorReply
        from sandbox.core.ipc.protocol import ControlConnection
        from sandbox.core.supervisor.supervisor import failure

        cause = failure(error)
        ControlConnection(caller).send(ErrorReply(str(cause.message), cause.status or 0))
    finally:
        os._exit(0)
