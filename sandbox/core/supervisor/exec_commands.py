"""The commands of `sandbox exec`. Each has one client, and lasts no longer than that client does."""

import contextlib
import os
import signal
from collections.abc import Callable
from functools import partial

from sandbox.core.errors import REFUSED, SandboxError
from sandbox.core.ipc import control_messages as messages
from sandbox.core.ipc.messages import Joining
from sandbox.core.linux.process import children, is_exiting, pidfd_open
from sandbox.core.supervisor.interfaces import SharedTerminal
from sandbox.core.supervisor.loop import Loop
from sandbox.core.supervisor.peer import ControlPeer
from sandbox.core.supervisor.run import Run
from sandbox.core.walls.joining import OWN_EXECS, join

MOST_COMMANDS = 32
CUT_SHORT = messages.SessionEnded(REFUSED, "stopped", "the session ended before the command did", "")


class _ExecCommand:
    """`pid` is the process that stays outside. Its one child is the command."""

    def __init__(self, pid: int, console: SharedTerminal | None) -> None:
        self.pid, self.pidfd, self.console = pid, pidfd_open(pid), console
        self.has_ended = False

    def inside(self) -> int | None:
        return None if self.has_ended else next(iter(children(self.pid)), None)


class ExecCommands:
    def __init__(
        self, loop: Loop, run: Run, new_console: Callable[[tuple[int, ...]], SharedTerminal]
    ) -> None:
        self._loop, self._run, self._new_console = loop, run, new_console
        self._namespace = os.stat(f"/proc/{run.tree.init_pid}/ns/pid")
        self.by_peer: dict[ControlPeer, _ExecCommand] = {}

    def start(self, peer: ControlPeer, wanted: messages.RunInside, cgroup: str | None) -> None:
        """The peer has sent a descriptor for each stream that is not to be the new terminal."""
        given, run = iter(peer.descriptors), self._run
        if not wanted.command or any("\0" in word for word in wanted.command):
            raise SandboxError("exec needs a command, with no NUL byte in it")
        if peer in self.by_peer or len(peer.descriptors) + len({*wanted.terminal_streams} & {0, 1, 2}) != 3:
            raise SandboxError("exec needs a connection of its own, and three streams")
        if any(map(os.isatty, peer.descriptors)):
            raise SandboxError("no terminal of the host may enter the sandbox")
        if len(self.by_peer) >= MOST_COMMANDS:
            raise SandboxError(f"{MOST_COMMANDS} commands of `exec` are running in this session already")
        console = self._new_console(wanted.size) if wanted.terminal_streams else None
        stdio = [
            console.slave if console and fd in wanted.terminal_streams else next(given) for fd in range(3)
        ]
        terminal = min(wanted.terminal_streams, default=None)
        try:
            joined = join(
                run.tree.init_pid, run.launch.mounts, run.filters, wanted.command, stdio, terminal, cgroup
            )
        except (SandboxError, OSError) as error:
            if console:
                console.close()
            raise SandboxError(str(error)) from None
        self.by_peer[peer] = command = _ExecCommand(joined.pid, console)
        if joined.listener is not None:
            run.workers["observer"].send(Joining(joined.pid, joined.listener, OWN_EXECS))
        self._loop.watch(command.pidfd, partial(self._end, peer))

    def obey(self, peer: ControlPeer, message: messages.FromClient) -> bool:
        """False for a message that is meant for the session itself."""
        command = self.by_peer.get(peer)
        if command and isinstance(message, messages.SendSignal):
            self._send_signal(command, message.number)
        elif command and command.console and isinstance(message, messages.FromTerminal):
            command.console.handle(peer, message)
        else:
            return False
        return True

    def consoles(self) -> list[SharedTerminal]:
        return [command.console for command in self.by_peer.values() if command.console]

    def any_starting(self) -> bool:
        return any(not command.inside() for command in self.by_peer.values())

    def _send_signal(self, command: _ExecCommand, number: int) -> None:
        """To its group. The process outside is never signalled: it must be there to reap its child."""
        if pid := command.inside():
            with contextlib.suppress(ProcessLookupError):
                os.kill(-pid if os.getpgid(pid) == pid else pid, signal.Signals(number))
        elif not command.has_ended:
            self._loop.later(0.01, partial(self._send_signal, command, number))

    def hang_up(self, peer: ControlPeer, grace: float) -> None:
        command = self.by_peer[peer]
        if command.console:
            command.console.detach(peer)
        for number in (signal.SIGHUP, signal.SIGCONT):
            self._send_signal(command, number)
        self._loop.later(grace, partial(self._send_signal, command, signal.SIGKILL))

    def abandon(self) -> None:
        """The tree is ending, and the clients will hear of that."""
        for command in self.by_peer.values():
            self._loop.watch(command.pidfd)
            if command.console:
                command.console.drain()
            os.kill(command.pid, signal.SIGKILL)
            os.waitpid(command.pid, 0)
        self._reap_orphans()

    def tell_cut_short(self, peer: ControlPeer) -> None:
        peer.send(CUT_SHORT)

    def _end(self, peer: ControlPeer) -> None:
        command = self.by_peer.pop(peer)
        command.has_ended = True
        self._loop.watch(command.pidfd)
        os.close(command.pidfd)
        status = os.waitstatus_to_exitcode(os.waitpid(command.pid, 0)[1])
        if status < 0:
            self._reap_orphans()
        if command.console:
            command.console.drain()
            command.console.close()
        status = status if status >= 0 else 128 - status
        is_cut_short = status == 128 + signal.SIGKILL and is_exiting(self._run.tree.init_pid)
        peer.send(CUT_SHORT if is_cut_short else messages.SessionEnded(status, "exited", None, ""))

    def _reap_orphans(self) -> None:
        """The child of one that was killed comes to us. Unreaped, it would keep the sandbox from ending."""
        for pid in set(children(os.getpid())) - {self._run.tree.init_pid}:
            with contextlib.suppress(OSError):
                if os.path.samestat(os.stat(f"/proc/{pid}/ns/pid"), self._namespace):
                    os.kill(pid, signal.SIGKILL)
                    os.waitpid(pid, 0)
