"""`sandbox run`, from the side of the process that the user started."""

import contextlib
import os
import re
import socket
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sandbox.core.errors import SandboxError
from sandbox.core.ipc.protocol import ControlConnection
from sandbox.core.ipc.requests import EVERY_KIND
from sandbox.core.linux.descriptors import open_missing_streams, point_at_nothing
from sandbox.core.linux.process import close_all_but
from sandbox.core.policy.model import Options
from sandbox.core.text import duration
from sandbox.record.sessions import SessionFolder
from sandbox.session.entry import become_supervisor
from sandbox.session.launch_request import DETACHED, CallerInfo, LaunchRequest

if TYPE_CHECKING:
    from sandbox.terminal.terminal import Terminal


def run_here(command: Sequence[str], options: Options, has_read_environment: bool = True) -> int:
    """Runs a session on this process's standard streams, and returns the exit status."""
    open_missing_streams()
    pipes = _pipes_named_in(command)
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        raise SandboxError("the current folder has been deleted; change to another") from None
    terminal, caller_info = None, DETACHED if options.detach else CallerInfo()
    if not options.detach and any(map(os.isatty, range(3))):
        from sandbox.terminal.terminal import Terminal

        terminal = Terminal()
        settings = terminal.settings_to_inherit()
        caller_info = CallerInfo(
            tuple(terminal.streams), terminal.window(), settings, terminal.interactive, EVERY_KIND
        )
    caller_info = caller_info._replace(pipes=pipes)
    ours, theirs = socket.socketpair()
    if not (supervisor := os.fork()):
        ours.close()
        may_hold_keys = has_read_environment or any("=" in assignment for assignment in options.env)
        become_supervisor(
            lambda: LaunchRequest(list(command), options, cwd, dict(os.environ), caller_info),
            theirs,
            may_hold_keys,
        )
    theirs.close()
    # The command inherits only the standard streams, so nobody should wait for us to close the others.
    close_all_but([ours.fileno(), *([terminal.fd] if terminal else [])])
    return _follow(ControlConnection(ours), options, terminal, supervisor)


def _pipes_named_in(command: Sequence[str]) -> tuple[int, ...]:
    """Only pipes: any other open file could be opened anew through /proc, for writing too."""
    pipes = set()
    for word in command:
        if "/fd/" in word and (named := re.fullmatch(r"(?:.*=|@)?/(?:dev|proc/self)/fd/([0-9]{1,6})", word)):
            with contextlib.suppress(OSError):
                if (fd := int(named[1])) > 2 and os.readlink(f"/proc/self/fd/{fd}").startswith("pipe:"):
                    pipes.add(fd)
    return tuple(pipes)


def _follow(
    connection: ControlConnection, options: Options, terminal: "Terminal | None", supervisor: int
) -> int:
    """Imports while the supervisor builds the sandbox."""
    from sandbox.session.following import await_ready, checkpoints_of, conclude, release, say_notes
    from sandbox.terminal.client import Client, say

    if not options.detach:
        point_at_nothing(*{0, 1} - set(terminal.streams if terminal else ()))
    if terminal:
        from sandbox.terminal.attachment import Attachment, OwnKeys
    ready = await_ready(connection)
    say_notes(ready.warnings if options.quiet else ready.notes)
    folder = SessionFolder(ready.session)
    if options.detach:
        release(connection)
        os.write(1, f"{folder.id}\n".encode())
        if not options.quiet:
            wait = duration(ready.ask_timeout)
            say(f"sandbox: see it with `sandbox attach {folder.id}`; a request waits {wait} for an answer")
        return 0
    client: Client
    if terminal:
        keys = OwnKeys(ready.detach_key, ready.rewind_key)
        client = Attachment(connection, terminal, keys, lambda: checkpoints_of(folder), launched=True)
    else:
        client = Client(connection)
    return conclude(client, folder, options.quiet, supervisor)
