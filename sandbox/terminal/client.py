"""The process that the user started, standing in for the command until the session ends."""

import contextlib
import os
import signal

from sandbox.core.ipc import control_messages as messages
from sandbox.core.ipc.protocol import ControlConnection
from sandbox.core.ipc.requests import EVERY_KIND
from sandbox.core.supervisor.loop import Loop
from sandbox.core.text import printable

FORWARDED = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGTSTP,
    signal.SIGCONT,
    signal.SIGWINCH,
)


def say(text: str) -> None:
    """Writes lines to standard error, which may be gone by now."""
    with contextlib.suppress(OSError):
        os.write(2, "".join(f"{printable(line)}\n" for line in text.splitlines()).encode())


def pause(pid: int) -> None:
    """Stops this process, or with 0 its whole job, as Ctrl-Z would. Returns once it is continued."""
    handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    os.kill(pid, signal.SIGTSTP)
    signal.signal(signal.SIGTSTP, handler)


class Client:
    """With no terminal, the command has the standard streams to itself, and we only pass on signals."""

    def __init__(self, connection: ControlConnection) -> None:
        self.connection = connection
        self.loop = Loop()
        self.ending: messages.SessionEnded | None = None
        self.left: int | None = None  # our own exit status, if we leave a session that goes on

    def follow(self) -> None:
        """Serves until we leave or the session ends."""
        # What the caller ignores, as nohup does SIGHUP, stays ignored.
        self.loop.on_signals([n for n in FORWARDED if signal.getsignal(n) != signal.SIG_IGN], self.on_signal)
        self.loop.watch(self.connection.fileno(), self.connection.read)
        try:
            self.begin()
            while self.ending is None and self.left is None:
                if self.connection.arrived:
                    self.on_message(self.connection.arrived.popleft())
                else:
                    self.loop.turn()
        finally:
            self.close()

    def begin(self) -> None:
        self.connection.send(messages.Watch(EVERY_KIND))
        self.connection.send(messages.Release())

    def close(self) -> None:
        pass

    def on_message(self, message: messages.ControlMessage) -> None:
        if isinstance(message, messages.SessionEnded):
            self.ending = message
        elif isinstance(message, messages.Notice) and message.problem:
            say(f"sandbox: {message.text}")

    def on_signal(self, number: int) -> None:
        if number == signal.SIGTSTP:
            # With no terminal of its own, the command's group may be orphaned, and would ignore SIGTSTP.
            self.connection.send(messages.SendSignal(signal.SIGSTOP))
            pause(os.getpid())
            number = signal.SIGCONT
        self.connection.send(messages.SendSignal(number))
