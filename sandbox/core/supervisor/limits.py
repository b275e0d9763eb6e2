"""Limits on memory and processes: by the kernel where a cgroup is delegated, else by sampling."""

import contextlib
import os
from collections.abc import Callable

from sandbox.core.errors import SandboxError
from sandbox.core.linux.process import children
from sandbox.core.policy.model import LimitSettings
from sandbox.core.supervisor import cgroup
from sandbox.core.supervisor.loop import Loop
from sandbox.core.text import size

SAMPLE_SECONDS = 0.2


def method() -> str:
    if parent := cgroup.find_parent():
        return f"a cgroup in {parent} (a wall)"
    return f"psutil, sampled every {SAMPLE_SECONDS}s (a guard): no cgroup is delegated here"


class LimitWatch:
    def __init__(
        self, loop: Loop, limits: LimitSettings, init_pid: int, on_exceeded: Callable[[str, str], None]
    ) -> None:
        """Make it while the command is still held. `on_exceeded` gets `memory` or `processes`, and why."""
        self._loop, self._limits, self._on_exceeded = loop, limits, on_exceeded
        self._meter: cgroup.Cgroup | _ProcMeter
        self.cgroup: str | None = None
        try:
            if parent := cgroup.find_parent():
                # Bubblewrap's outer process stays outside, and so lives to report a kill at the limit.
                self._meter = cgroup.Cgroup(parent, limits, [init_pid, *children(init_pid)])
                self.cgroup = self._meter.folder
            else:
                self._meter = _ProcMeter(limits, init_pid)
        except OSError as error:
            raise SandboxError(f"cannot set up the limits on memory and processes: {error}") from None
        loop.later(SAMPLE_SECONDS, self.check)

    def check(self) -> None:
        exceeded = self._meter.exceeded()
        if exceeded == "memory":
            self._on_exceeded(exceeded, f"it reached its memory limit of {size(self._limits.memory or 0)}")
        elif exceeded:
            self._on_exceeded(exceeded, f"it reached its limit of {self._limits.processes} processes")
        self._loop.later(SAMPLE_SECONDS, self.check)

    def close(self) -> None:
        self._meter.close()


class _ProcMeter:
    """Reads the sandbox's own /proc, which lists the whole tree and nothing else."""

    def __init__(self, limits: LimitSettings, init_pid: int) -> None:
        import psutil

        self._limits = limits
        self._proc = os.open(f"/proc/{init_pid}/root/proc", os.O_PATH | os.O_DIRECTORY)
        if os.fstat(self._proc).st_dev == os.stat("/proc").st_dev:
            raise OSError("the sandbox's /proc is not mounted yet")
        psutil.PROCFS_PATH = f"/proc/self/fd/{self._proc}"

    def exceeded(self) -> str | None:
        import psutil

        try:
            pids = [pid for pid in psutil.pids() if pid != 1]
        except IndexError:
            return None  # psutil expects a process, and the tree has just ended
        if self._limits.processes and len(pids) > self._limits.processes:
            return "processes"
        limit = self._limits.memory
        # Resident sizes are quick to read, but count shared pages again in every process.
        if limit and all(_memory(pids, exact) > limit for exact in (False, True)):
            return "memory"
        return None

    def close(self) -> None:
        os.close(self._proc)


def _memory(pids: list[int], exact: bool) -> int:
    import psutil

    total = 0
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            try:
                total += process.memory_full_info().pss if exact else process.memory_info().rss
            except psutil.AccessDenied:
                total += process.memory_info().rss
    return total
