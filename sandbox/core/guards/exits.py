"""Exit statuses. A process that exits says so in a paused call; one that is killed is noticed here."""

import os
import select
import time
from collections.abc import Callable

from sandbox.core.guards.tasks import Process
from sandbox.core.ipc.events import Event, Exit
from sandbox.core.linux.process import pidfd_open, wait_status

_REAPING_TIME = 0.5  # the kernel tells the status only once the parent has collected it


class Exits:
    def __init__(self, note: Callable[[Event], None], settle: Callable[[Process], None]) -> None:
        self.poller = select.epoll()
        self.ended: dict[Process, float] = {}
        self._note, self._settle = note, settle
        self._young: set[Process] = set()  # most end before the next tick, and are never polled
        self._polled: dict[int, Process] = {}

    def follow(self, process: Process) -> None:
        if not process.followed:
            if process.pidfd < 0:
                process.pidfd = pidfd_open(process.pid)
            process.followed = True
            self._young.add(process)

    def record(self, process: Process, status: int | None) -> None:
        if process.followed:
            process.followed = False
            self._young.discard(process)
            self._polled.pop(process.pidfd, None)
            self.ended.pop(process, None)
            process.close()
            # After nothing but failed execs, it is still a plain fork of its parent's command.
            if process.executed:
                self._note(Exit(status, actor=process.actor))

    def tick(self, final: bool = False) -> None:
        while self._young:
            process = self._young.pop()
            self._polled[process.pidfd] = process
            self.poller.register(process.pidfd, select.EPOLLIN | select.EPOLLONESHOT)
        now = time.monotonic()
        for pidfd, _ in self.poller.poll(0, len(self._polled) + 1):
            self.ended.setdefault(self._polled[pidfd], now)
        for process, since in list(self.ended.items()):
            self._settle(process)
            status = wait_status(process.pidfd)
            if status is not None:
                code = os.waitstatus_to_exitcode(status)
                self.record(process, code if code >= 0 else 128 - code)
            elif final or now - since > _REAPING_TIME:
                self.record(process, None)
