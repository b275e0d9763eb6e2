"""Forks a process for each of the gateway's errands. Only that process reads what the gateway asks for."""

import os
import select
import signal
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from sandbox.core.supervisor.interfaces import LaunchPlan
from sandbox.core.supervisor.loop import Loop
from sandbox.core.supervisor.workers import Worker

_MOST_ERRANDS = 256  # the gateway keeps to far fewer


class ErrandServer:
    def __init__(self, loop: Loop, fd: int, launch: LaunchPlan, init_pid: int) -> None:
        """For each errand, the gateway sends one byte on `fd`, with the errand's own sockets."""
        self._loop, self._launch, self._init_pid = loop, launch, init_pid
        self._socket = socket.socket(fileno=fd)
        self._running: list[int] = []  # each errand's process leads a group
        loop.watch(fd, self._hear)

    def serve_until_ready(self, gateway: Worker) -> None:
        """Blocks until the gateway has a message for us, so it is for the launch."""
        poller = select.poll()
        for each in (self._socket, gateway):
            poller.register(each, select.POLLIN)
        gateway.send_backlog()
        while gateway.fileno() not in dict(poller.poll()) and self._start_errand():
            pass

    def reap(self) -> None:
        for pid in list(self._running):
            if os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                self._end(pid)

    def close(self) -> None:
        for pid in list(self._running):
            self._end(pid)

    def _hear(self) -> None:
        if not self._start_errand():
            self._loop.watch(self._socket.fileno())

    def _start_errand(self) -> bool:
        """False once the gateway is gone."""
        data, descriptors, _, _ = socket.recv_fds(self._socket, 1, 2)
        self.reap()
        if descriptors and len(self._running) < _MOST_ERRANDS:
            with suppress(OSError):  # the gateway takes the closed socket for a failure
                if not (pid := os.fork()):
                    self._become_errand(descriptors)
                self._running.append(pid)
        for fd in descriptors:
            os.close(fd)
        return bool(data)

    def _become_errand(self, descriptors: Sequence[int]) -> NoReturn:
        try:
            from sandbox.core.errands.runner import ErrandContext, run_errand

            launch = self._launch
            context = ErrandContext(
                network=launch.network,
                mounts=launch.mounts,
                folders=launch.folders,
                environ=launch.environ,
                timeout=launch.policy.session.helper_timeout,
                init_pid=self._init_pid,
            )
            run_errand(context, descriptors)
        finally:
            os._exit(1)

    def _end(self, pid: int) -> None:
        """Its orphans become our children, since we are a subreaper."""
        self._running.remove(pid)
        os.kill(pid, signal.SIGKILL)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        with suppress(ChildProcessError):
            while os.waitpid(-pid, os.WNOHANG)[0]:
                pass
