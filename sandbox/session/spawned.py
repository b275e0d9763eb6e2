"""The supervisor as the API starts it: in a new interpreter, since a fork of a threaded program is unsafe."""

import contextlib
import os
import socket
from functools import partial
from typing import NoReturn

from sandbox.core.errors import SandboxError
from sandbox.core.ipc.control_messages import StartSession
from sandbox.core.ipc.protocol import ControlConnection
from sandbox.core.policy.model import Options
from sandbox.session.entry import become_supervisor
from sandbox.session.order import DETACHED, CallerTies, Order


def main(fd: int, cwd: str) -> NoReturn:
    # The caller reaps this process at once, and so never has a zombie to think about.
    if os.fork():
        os._exit(0)
    os.set_inheritable(fd, False)
    with contextlib.suppress(OSError):  # for the workers; `_order` says what is wrong with it
        os.chdir(cwd)
    caller = socket.socket(fileno=fd)
    become_supervisor(partial(_order, caller), caller, may_hold_keys=False)


def _order(caller: socket.socket) -> Order:
    asked = ControlConnection(caller, StartSession).receive()
    assert isinstance(asked, StartSession)
    try:
        os.chdir(asked.cwd)
    except OSError as error:
        raise SandboxError(str(error)) from None
    options = Options(**asked.options)
    ties = DETACHED if options.detach else CallerTies(heard_kinds=asked.ask)
    return Order(asked.command, options, os.getcwd(), asked.environ, ties)
