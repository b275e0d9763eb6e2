"""The supervisor as the API starts it: in a new interpreter, since a fork of a threaded program is unsafe."""

import os
import socket
from typing import NoReturn

from sandbox.core.errors import REFUSED
from sandbox.core.ipc.control_messages import ErrorReply, StartSession
from sandbox.core.ipc.protocol import ControlConnection
from sandbox.core.policy.model import Options
from sandbox.session.entry import become_supervisor
from sandbox.session.ties import DETACHED, CallerTies


def main(fd: int) -> NoReturn:
    # The caller reaps this process at once, and so never has a zombie to think about.
    if os.fork():
        os._exit(0)
    caller = ControlConnection(socket.socket(fileno=fd), StartSession)
    os.set_inheritable(fd, False)
    order = caller.receive()
    assert isinstance(order, StartSession)
    try:
        os.chdir(order.cwd)
    except OSError as error:
        caller.send(ErrorReply(str(error), REFUSED))
        os._exit(0)
    options = Options(**order.options)
    ties = DETACHED if options.detach else CallerTies(waits_for_answers=order.ask)
    become_supervisor(order.command, options, os.getcwd(), order.environ, ties, caller.socket)
