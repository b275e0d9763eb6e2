"""Signals to the command, and every way in which we end a session."""

import contextlib
import os
import signal
from typing import TYPE_CHECKING

from sandbox.core.errors import TIMED_OUT
from sandbox.core.linux.process import Stat, stat_fields
from sandbox.core.supervisor.loop import Loop
from sandbox.core.supervisor.run import Cause, Run
from sandbox.core.text import duration

if TYPE_CHECKING:
    from sandbox.core.supervisor.limits import LimitWatch

KILLED = 128 + signal.SIGKILL

# A terminal sends these to a whole job; the rest are meant for one process.
_FOR_THE_JOB = {
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTSTP,
    signal.SIGSTOP,
    signal.SIGCONT,
    signal.SIGWINCH,
}


class Lifetime:
    def __init__(self, loop: Loop, run: Run) -> None:
        self.cause: Cause | None = None  # the first one stands
        self.over = False
        self._loop = loop
        self._run = run
        self._policy = run.launch.policy
        self._limits: LimitWatch | None = None
        self._undelivered: list[tuple[int, bool]] = []
        loop.watch(run.tree.fileno(), self._on_tree_end)

    def release(self) -> None:
        wanted = self._policy.limits
        if wanted.memory or wanted.processes:
            from sandbox.core.supervisor.limits import LimitWatch

            self._limits = LimitWatch(self._loop, wanted, self._run.tree.init_pid, self._on_exceeded)
        self._run.release()
        if wanted.timeout:
            self._loop.later(wanted.timeout, self._time_out)

    @property
    def cgroup(self) -> str | None:
        return self._limits.cgroup if self._limits else None

    def send_signal(self, number: int, whole_job: bool = False) -> None:
        self._undelivered.append((signal.Signals(number), whole_job or number in _FOR_THE_JOB))
        self._deliver()

    def is_stopped(self) -> bool:
        """The command is not our child, so no wait(2) can tell us."""
        if (pid := self._run.tree.command_pid()) is None:
            return False
        try:
            return stat_fields(f"/proc/{pid}/stat")[Stat.STATE] == b"T"
        except OSError:
            return False

    def ask_to_end(self, cause: Cause, number: int = signal.SIGTERM) -> None:
        """Sends the signal now, and SIGKILL after the grace period."""
        if self.cause is None:
            self.cause = cause
            self.send_signal(number, whole_job=True)
            self.send_signal(signal.SIGCONT)
            self._loop.later(self._policy.session.stop_grace, self._run.tree.kill)

    def end_now(self, cause: Cause) -> None:
        self.cause = self.cause or cause
        self.over = True
        self._run.tree.kill()

    def close(self) -> None:
        if self._limits:
            self._limits.close()

    def _deliver(self) -> None:
        pid = self._run.tree.command_pid()
        if pid is None:
            self._loop.later(0.01, self._deliver)  # it is only just starting
            return
        while self._undelivered:
            number, whole_job = self._undelivered.pop(0)
            with contextlib.suppress(ProcessLookupError):
                # While it is starting, the command may still be in bubblewrap's group.
                group = os.getpgid(pid)
                os.kill(-group if whole_job and group != self._run.tree.pid else pid, number)

    def _time_out(self) -> None:
        message = f"it reached its time limit of {duration(self._policy.limits.timeout or 0)}"
        self.ask_to_end(Cause("timeout", message, TIMED_OUT))

    def _on_exceeded(self, reason: str, message: str) -> None:
        self.end_now(Cause(reason, message, KILLED))

    def _on_tree_end(self) -> None:
        if self._limits:
            self._limits.check()  # it may have been the kernel that ended it, at a cgroup's limit
        self.over = True
