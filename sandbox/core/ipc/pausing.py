"""For a command that changes the files of a running session."""

import contextlib
from collections.abc import Iterator

from sandbox.core.ipc.control_messages import EndPause, Pause
from sandbox.core.ipc.protocol import ControlConnection, Disconnected, HasSocket, connect


@contextlib.contextmanager
def paused(folder: HasSocket) -> Iterator[ControlConnection]:
    """No process of the session runs within the block. If we are killed there, they go on once the
    supervisor has settled our restore.

    Raises `Disconnected` if it is not running, and `SandboxError` if it cannot be paused.
    The connection takes other messages meanwhile.
    """
    with connect(folder) as connection:
        connection.call(Pause())
        yield connection
        with contextlib.suppress(Disconnected):  # it was stopped meanwhile
            connection.call(EndPause())
