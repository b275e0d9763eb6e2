"""The gateway's start, which with no network waits until something needs it, and the gateway's errands."""

import os
import select
import signal
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from sandbox.core.ipc.channel import socket_pair
from sandbox.core.supervisor.briefing import Briefing
from sandbox.core.supervisor.interfaces import LaunchPlan
from sandbox.core.supervisor.loop import Loop
from sandbox.core.supervisor.workers import Worker

_MOST_ERRANDS = 256  # the gateway keeps to far fewer


class GatewayLinks:
    """Holds the gateway's ends of its sockets until it has started."""

    def __init__(
        self, launch: LaunchPlan, briefing: Briefing, init_pid: int, recorder: int, observer: int | None
    ) -> None:
        self._launch, self._briefing, self._init_pid = launch, briefing, init_pid
        self._errands, theirs = socket_pair()
        self._held = [recorder, theirs, *([] if observer is None else [observer])]
        self._door: int | None = None
        self._watch_door: Callable[[], None] = lambda: None  # until there is a loop
        self._unwatch_door: Callable[[], None] = lambda: None
        self._running: list[int] = []  # each errand's process leads a group

    def open_door(self, inside: socket.socket) -> None:
        """Raises OSError, as when a program inside has taken the port."""
        assert self._launch.network.git
        with inside:
            inside.bind(("127.0.0.1", self._launch.network.git.door.port))
            inside.listen(socket.SOMAXCONN)
            self._door = inside.detach()
        self._held.insert(2, self._door)
        self._watch_door()

    @property
    def has_open_door(self) -> bool:
        return self._door is not None

    def brief(self, gateway: Worker) -> None:
        self._unwatch_door()
        self._held.insert(0, self._briefing.secrets_for_gateway())
        gateway.send(self._briefing.for_gateway(self._door is not None), self._held)
        self.let_go()

    def let_go(self) -> None:
        """The recorder waits for the end of each socket."""
        while self._held:
            os.close(self._held.pop())
        self._door = None

    def serve_until_ready(self, gateway: Worker) -> None:
        poller = select.poll()
        for fd in (self._errands, gateway.fileno()):
            poller.register(fd, select.POLLIN)
        gateway.send_backlog()
        while gateway.fileno() not in dict(poller.poll()) and self._start_errand():
            pass

    def watch(self, loop: Loop, start: Callable[[], None]) -> None:
        def hear() -> None:
            if not self._start_errand():
                loop.watch(self._errands)

        def watch_door() -> None:
            if door := self._door:
                loop.watch(door, start)
                self._unwatch_door = partial(loop.watch, door)

        loop.watch(self._errands, hear)
        self._watch_door = watch_door
        watch_door()

    def _start_errand(self) -> bool:
        """False once the gateway is gone. Nothing that it says is read here."""
        with closing(socket.socket(fileno=os.dup(self._errands))) as errands:
            data, descriptors, _, _ = socket.recv_fds(errands, 1, 2)
        self.reap()
        if descriptors and len(self._running) < _MOST_ERRANDS:
            with suppress(OSError):  # the gateway takes the closed socket for a failure
                self._running.append(os.fork() or self._become_errand(descriptors))
        for fd in descriptors:
            os.close(fd)
        return bool(data)

    def _become_errand(self, descriptors: list[int]) -> int:
        try:
            from sandbox.core.errands.runner import ErrandGround, run_errand

            policy, mounts, network, _, folders, environ, *_ = self._launch
            seconds = policy.session.helper_timeout
            run_errand(ErrandGround(network, mounts, folders, environ, seconds, self._init_pid), descriptors)
        finally:
            os._exit(1)

    def reap(self) -> None:
        for pid in list(self._running):
            if os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                self._end(pid)

    def close(self) -> None:
        self.let_go()
        for pid in list(self._running):
            self._end(pid)

    def _end(self, pid: int) -> None:
        """What it started is ours too, once it has gone."""
        self._running.remove(pid)
        os.kill(pid, signal.SIGKILL)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        with suppress(ChildProcessError):
            while os.waitpid(-pid, os.WNOHANG)[0]:
                pass
