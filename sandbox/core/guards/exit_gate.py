"""Times a child's exit so that its SIGCHLD does not fail a call of its parent's with EINTR.

A signal fails a paused call only until we have received it. An exit is paused too, so we choose when the
SIGCHLD comes. If the parent catches it, has been making paused calls and is running, the exit waits until

    the parent's next file call is received    which then waits for the child to be gone, or
    the parent sleeps                          as in wait(2), or
    50 ms have passed.
"""

import contextlib
import os
import select
import signal
from collections.abc import Callable, Mapping
from time import monotonic_ns

from sandbox.core.guards.context import Call
from sandbox.core.guards.tasks import Task
from sandbox.core.linux.notify import Listener
from sandbox.core.linux.process import Stat, pidfd_open, read_proc, stat_fields

_ACTIVE_NS = 200_000_000  # since its last paused call
_PATIENCE_NS = 50_000_000
_MOMENT_NS = 5_000_000


class ExitGate:
    def __init__(
        self, listener: Listener, tasks: Mapping[int, Task], let_exit: Callable[[Call], object]
    ) -> None:
        self._listener, self._tasks, self._let_exit = listener, tasks, let_exit
        self.waiting: dict[Task, list[tuple[int, int, Call]]] = {}  # by parent: since when, the pid, its call

    def holds(self, task: Task, call: Call) -> bool:
        parent, now = self._tasks.get(task.process.parent_pid), monotonic_ns()
        if not (parent and now - parent.called < _ACTIVE_NS and self._is_exposed(parent)):
            return False
        self.waiting.setdefault(parent, []).append((now, task.process.pid, call))
        return True

    def release_under(self, parent: Task) -> None:
        """While a call of that parent's is in hand."""
        deadline, poller = monotonic_ns() + _PATIENCE_NS, select.poll()
        with contextlib.ExitStack() as opened:
            dying = set()
            for _, pid, call in self.waiting.pop(parent, ()):
                with contextlib.suppress(OSError):
                    opened.callback(os.close, pidfd := pidfd_open(pid))
                    poller.register(pidfd, select.POLLIN)
                    dying.add(pidfd)
                self._let_exit(call)
            while dying and monotonic_ns() < deadline:
                self._listener.receive_waiting()
                for pidfd, _ in poller.poll(1):
                    poller.unregister(pidfd)
                    dying.remove(pidfd)

    def tick(self) -> None:
        for parent, exits in list(self.waiting.items()):
            if monotonic_ns() - exits[0][0] > _PATIENCE_NS or not self._is_exposed(parent):
                for _, _, call in self.waiting.pop(parent, ()):
                    self._let_exit(call)

    def _is_exposed(self, parent: Task) -> bool:
        try:
            fields = stat_fields(b"stat", parent.proc)
            if not int(fields[Stat.SIGCATCH]) & 1 << signal.SIGCHLD - 1:
                return False
            # Between two calls, an interpreter's thread may wait a moment for the lock that all share.
            if monotonic_ns() - parent.called < _MOMENT_NS and b"futex" in read_proc(b"wchan", parent.proc):
                return True
        except OSError:
            return False
        self._listener.receive_waiting()
        return fields[Stat.STATE] in b"RD" or any(call[1] == parent.tid for call in self._listener.received)
