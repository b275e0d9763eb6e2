"""The supervisor as the API starts it: in a new interpreter, since a fork of a threaded program is unsafe."""

import os
import socket
from typing import NoReturn

from sandbox.core.errors import REFUSED, SandboxError
from sandbox.core.ipc.protocol import ControlConnection
from sandbox.core.policy.options import Options
from sandbox.core.supervisor.supervisor import DETACHED, Launch, supervise
from sandbox.session.prepare import prepare


def main(fd: int) -> NoReturn:
    # The caller reaps this process at once, and so never has a zombie to think about.
    if os.fork():
        os._exit(0)
    caller = ControlConnection(socket.socket(fileno=fd))
    os.set_inheritable(fd, False)
    try:
        order = caller.receive()
        options = Options(**order["options"])
        os.chdir(order["cwd"])
        prepared = prepare(order["command"], options, os.getcwd(), order["environ"])
    except (SandboxError, OSError) as error:
        caller.send("error", message=str(error), status=getattr(error, "status", REFUSED))
        os._exit(0)
    supervise(prepared, DETACHED if options.detach else Launch(waits_for_answers=order["ask"]), caller.socket)
