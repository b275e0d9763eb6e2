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
from sandbox.session.launch_request import DETACHED, CallerInfo, LaunchRequest


def main(fd: int, cwd: str) -> NoReturn:
    # The caller reaps this process at once, and so never has a zombie to think about.
    if os.fork():
        os._exit(0)
    os.set_inheritable(fd, False)
    with contextlib.suppress(OSError):  # for the workers; `_read_request` says what is wrong with it
        os.chdir(cwd)
    caller = socket.socket(fileno=fd)
    become_supervisor(partial(_read_request, caller), caller, may_hold_keys=False)


def _read_request(caller: socket.socket) -> LaunchRequest:
    asked = ControlConnection(caller, StartSession).receive()
    assert isinstance(asked, StartSession)
    try:
        os.chdir(asked.cwd)
    except OSError as error:
        raise SandboxError(str(error)) from None
    options = Options(**asked.options)
    caller_info = DETACHED if options.detach else CallerInfo(heard_kinds=asked.ask)
    return LaunchRequest(asked.command, options, os.getcwd(), asked.environ, caller_info)
