"""`sandbox exec`, from the side of the process that the user started."""

import os
from collections.abc import Sequence

from sandbox.core.errors import SandboxError
from sandbox.core.ipc.control_messages import ControlMessage, Redraw, RunInside
from sandbox.core.ipc.protocol import ControlConnection, Disconnected, connect
from sandbox.core.linux.descriptors import open_missing_streams, point_at_nothing
from sandbox.record.sessions import SessionFolder
from sandbox.terminal.client import Client, say


class _ExecClient(Client):
    def begin(self) -> None:
        """The command is running already, so there is nothing to release."""


def run_inside(folder: SessionFolder, command: Sequence[str]) -> int:
    """Returns its status."""
    open_missing_streams()
    connection = connect(folder)
    others = [fd for fd in range(3) if not os.isatty(fd)]
    if len(others) < 3:
        client = _on_terminal(connection, folder, command)
    else:
        client = _ExecClient(connection)
        connection.call(RunInside(list(command)), others)
    point_at_nothing(*{0, 1}.intersection(others))
    try:
        client.follow()
    except Disconnected:
        raise SandboxError("the session ended before the command did") from None
    if client.ending and client.ending.message:
        say(f"sandbox: {client.ending.message}")
    return client.ending.status if client.ending else client.left or 0


def _on_terminal(connection: ControlConnection, folder: SessionFolder, command: Sequence[str]) -> Client:
    from sandbox.session.following import checkpoints_of
    from sandbox.terminal.attachment import Attachment, OwnKeys
    from sandbox.terminal.terminal import Terminal

    class ExecAttachment(Attachment):
        def _first_message(self) -> ControlMessage:
            return Redraw()

    terminal = Terminal()
    rows, columns, width, height = terminal.window()
    wanted = RunInside(list(command), tuple(terminal.streams), (rows, columns, width, height))
    connection.call(wanted, [fd for fd in range(3) if fd not in terminal.streams])
    return ExecAttachment(
        connection, terminal, OwnKeys("", "none"), lambda: checkpoints_of(folder), launched=True
    )
