"""`sandbox run`. Start-up time is mostly imports, so it forks first, and each side imports only its own."""

import os
import socket
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from sandbox.core.errors import SandboxError
from sandbox.core.linux.descriptors import open_missing_streams
from sandbox.session.entry import become_supervisor
from sandbox.session.imports import import_msgspec_quickly

if TYPE_CHECKING:
    from sandbox.core.policy.model import Options
    from sandbox.session.order import Order

RunArguments = Callable[[], tuple["Options", Sequence[str]]]


def run_here(read_arguments: RunArguments) -> int:
    """Runs a session on this process's standard streams, and returns the exit status."""
    open_missing_streams()
    ours, theirs = socket.socketpair()
    if not (supervisor := os.fork()):
        ours.close()
        become_supervisor(partial(_order, read_arguments), theirs)
    theirs.close()
    import_msgspec_quickly()
    from sandbox.session.following import follow_launch

    return follow_launch(ours, supervisor)


def _order(read_arguments: RunArguments) -> "Order":
    from sandbox.session.order import DETACHED, CallerTies, Order

    options, command = read_arguments()
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        raise SandboxError("the current folder has been deleted; change to another") from None
    ties = DETACHED if options.detach else CallerTies()
    if not options.detach and any(map(os.isatty, range(3))):
        from sandbox.terminal.terminal import Terminal

        terminal = Terminal()
        settings = terminal.settings_to_inherit()
        ties = CallerTies(tuple(terminal.streams), terminal.size(), settings, terminal.interactive, True)
    return Order(list(command), options, cwd, dict(os.environ), ties)
