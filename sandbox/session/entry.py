"""Turns a process into a session's supervisor. The workers' interpreter starts before any slow import."""

import os
import signal
import socket
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from sandbox.core.supervisor.spawner import start_spawner
from sandbox.session.imports import import_msgspec_quickly

if TYPE_CHECKING:
    from sandbox.session.order import Order

WORKERS = "sandbox.session.workers"


def become_supervisor(take_order: Callable[[], "Order"], caller: socket.socket) -> NoReturn:
    """This process must have a single thread. Its standard streams become the command's."""
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it were ignored, we could wait for no child
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        spawner = start_spawner(WORKERS)
        import_msgspec_quickly()
        order = take_order()
        os.setsid()
        from sandbox.session.supervise import supervise

        supervise(order, spawner, caller)
    except BaseException as error:
        from sandbox.core.ipc.control_messages import ErrorReply
        from sandbox.core.ipc.protocol import ControlConnection
        from sandbox.core.supervisor.supervisor import failure

        cause = failure(error)
        ControlConnection(caller).send(ErrorReply(str(cause.message), cause.status or 0))
    finally:
        os._exit(0)
