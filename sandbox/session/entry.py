"""Turns a process into a session's supervisor."""

import os
import signal
import socket
from collections.abc import Callable
from typing import NoReturn

from sandbox.core.errors import REFUSED
from sandbox.core.ipc.control_messages import ErrorReply
from sandbox.core.ipc.protocol import ControlConnection
from sandbox.core.supervisor.spawner import Spawner, preload, start_spawner
from sandbox.core.supervisor.worker_process import describe_failure
from sandbox.session.launch_request import LaunchRequest

WORKERS = "sandbox.session.workers"


def become_supervisor(
    read_request: Callable[[], LaunchRequest], caller: socket.socket, may_hold_keys: bool
) -> NoReturn:
    """Takes over this process, which must have a single thread. Its standard streams become the command's.

    The request holds the user's keys, so it is read only once the workers' spawner has been forked.
    """
    try:
        os.setsid()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it were ignored, we could wait for no child
        signal.pthread_sigmask(signal.SIG_SETMASK, ())  # the observer needs its timer
        spawner = start_spawner(WORKERS, may_hold_keys)
        _prepare_and_supervise(read_request(), spawner, caller)
    except BaseException as error:
        status = getattr(error, "status", REFUSED)
        ControlConnection(caller).send(ErrorReply(describe_failure("supervisor", error), status))
    finally:
        os._exit(0)


def _prepare_and_supervise(request: LaunchRequest, spawner: Spawner, caller: socket.socket) -> None:
    """Each step imports only what it needs, while the spawner loads the workers' code on another core."""
    from sandbox.session.prepare import prepare

    prepared = prepare(request.command, request.options, request.cwd, request.environ)
    # There is time for one of the two. Beside a gateway, the recorder loads itself.
    preload(spawner, "gateway" if prepared.network.needs_gateway else "recorder")
    commands = prepared.policy.commands
    rules = (*commands.deny, *commands.ask, *commands.allow, *commands.shallow)
    preload(spawner, "observer", tuple(rule.text for rule in rules if rule.origin == "shipped"))
    from sandbox.session.supervise import supervise

    supervise(prepared, request.caller_info, spawner, caller)
