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

MOST_GUESTS = 32
CUT_SHORT = messages.SessionEnded(REFUSED, "stopped", "the session ended before the command did", "")


class GuestCommand:
    def __init__(self, pid: int, console: SharedTerminal | None) -> None:
        self.pid, self.pidfd, self.console = pid, pidfd_open(pid), console
        self.has_ended = False

    def inside(self) -> int | None:
        return None if self.has_ended else next(iter(children(self.pid)), None)


class Guests:
    def __init__(
        self, loop: Loop, run: Run, new_console: Callable[[tuple[int, ...]], SharedTerminal]
    ) -> None:
        self._loop, self._run, self._new_console = loop, run, new_console
        self._namespace = os.stat(f"/proc/{run.tree.init_pid}/ns/pid")
        self.by_peer: dict[ControlPeer, GuestCommand] = {}

    def start(self, peer: ControlPeer, wanted: messages.RunInside, cgroup: str | None) -> None:
        """The peer has sent a descriptor for each stream that is not to be the new terminal."""
        given, run = iter(peer.descriptors), self._run
        if not wanted.command or any("\0" in word for word in wanted.command):
            raise SandboxError("exec needs a command, with no NUL byte in it")
        if peer in self.by_peer or len(peer.descriptors) + len({*wanted.terminal_streams} & {0, 1, 2}) != 3:
            raise SandboxError("exec needs a connection of its own, and three streams")
        if any(map(os.isatty, peer.descriptors)):
            raise SandboxError("no terminal of the host may enter the sandbox")
        if len(self.by_peer) >= MOST_GUESTS:
            raise SandboxError(f"{MOST_GUESTS} commands of `exec` are running in this session already")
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
        self.by_peer[peer] = guest = GuestCommand(joined.pid, console)
        if joined.listener is not None:
            run.workers["observer"].send(Joining(joined.pid, joined.listener, OWN_EXECS))
        self._loop.watch(guest.pidfd, partial(self._end, peer))

    def obey(self, peer: ControlPeer, message: messages.FromClient) -> bool:
        """False for a message that is meant for the session itself."""
        guest = self.by_peer.get(peer)
        if guest and isinstance(message, messages.SendSignal):
            self._send_signal(guest, message.number)
        elif guest and guest.console and isinstance(message, messages.FromTerminal):
            guest.console.handle(peer, message)
        else:
            return False
        return True

    def any_starting(self) -> bool:
        return any(not guest.inside() for guest in self.by_peer.values())

    def _send_signal(self, guest: GuestCommand, number: int) -> None:
        """To its group. The process outside is never signalled: it must be there to reap its child."""
        if pid := guest.inside():
            with contextlib.suppress(ProcessLookupError):
                os.kill(-pid if os.getpgid(pid) == pid else pid, signal.Signals(number))
        elif not guest.has_ended:
            self._loop.later(0.01, partial(self._send_signal, guest, number))

    def hang_up(self, peer: ControlPeer, grace: float) -> None:
        guest = self.by_peer[peer]
        if guest.console:
            guest.console.detach(peer)
        for number in (signal.SIGHUP, signal.SIGCONT):
            self._send_signal(guest, number)
        self._loop.later(grace, partial(self._send_signal, guest, signal.SIGKILL))

    def abandon(self) -> None:
        """The tree is ending, and the clients will hear of that."""
        for guest in self.by_peer.values():
            self._loop.watch(guest.pidfd)
            if guest.console:
                guest.console.drain()
            os.kill(guest.pid, signal.SIGKILL)
            os.waitpid(guest.pid, 0)
        self._reap_orphans()

    def say_farewell(self, peer: ControlPeer) -> None:
        peer.send(CUT_SHORT)

    def _end(self, peer: ControlPeer) -> None:
        guest = self.by_peer.pop(peer)
        guest.has_ended = True
        self._loop.watch(guest.pidfd)
        os.close(guest.pidfd)
        status = os.waitstatus_to_exitcode(os.waitpid(guest.pid, 0)[1])
        if status < 0:
            self._reap_orphans()
        if guest.console:
            guest.console.drain()
            guest.console.close()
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
