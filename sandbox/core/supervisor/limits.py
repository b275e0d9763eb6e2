"""Limits on memory and processes: by the kernel where a cgroup is delegated, else by sampling."""

import contextlib
import os
from typing import Protocol

from sandbox.core.errors import SandboxError
from sandbox.core.linux.process import children
from sandbox.core.policy.model import LimitSettings
from sandbox.core.supervisor import cgroup
from sandbox.core.text import size

SAMPLE_SECONDS = 0.2


class LimitMeter(Protocol):
    def exceeded(self) -> str | None:
        """`memory` or `processes`, once that limit is passed."""

    def close(self) -> None: ...


def method() -> str:
    if parent := cgroup.find_parent():
        return f"a cgroup in {parent} (a wall)"
    return f"psutil, sampled every {SAMPLE_SECONDS}s (a guard): no cgroup is delegated here"


def start_meter(limits: LimitSettings, init_pid: int) -> LimitMeter:
    """Call it while the command is still held."""
    try:
        if parent := cgroup.find_parent():
            # Bubblewrap's outer process stays outside, and so lives to report a kill at the limit.
            return cgroup.Cgroup(parent, limits, [init_pid, *children(init_pid)])
        return _ProcMeter(limits, init_pid)
    except OSError as error:
        raise SandboxError(f"cannot set up the limits on memory and processes: {error}") from None


def describe(limits: LimitSettings, reason: str) -> str:
    if reason == "memory":
        return f"it reached its memory limit of {size(limits.memory or 0)}"
    return f"it reached its limit of {limits.processes} processes"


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
