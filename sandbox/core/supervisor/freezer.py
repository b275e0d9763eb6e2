"""Holds every thread of a sandbox still, without the sandbox noticing.

SIGSTOP would be noticed: a shell hears of it, prints "Stopped" and takes the terminal from its job. It would
also outlive whoever sent it. A cgroup's freezer needs a cgroup, and few users have one. So a helper process
becomes the tracer of each thread. Parents hear nothing of a tracer's stop, a stopped job stays stopped, and
the kernel lets every thread go when the helper ends, however it ends.

The invariant: a thread is *still* when it can change no file before the helper ends. It is then

- in a tracer's stop, or dead; or
- interrupted, and asleep in a wait after which it writes nothing: for a vfork child, or for our answer to an
  exec or a connection.

A still thread starts no other, so the work is done when two surveys find the same threads, all still.

Example: `make` forks while we seize it. The first survey finds `make` alone, the second its child too, and
the third nothing new.
"""

import contextlib
import os
import re
import signal
import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.linux import ptrace
from sandbox.core.linux.process import read_proc
from sandbox.core.text import duration

_MAY_WAIT_FOR_AN_ANSWER = ("execve", "execveat", "connect", "sendto", "sendmsg", "sendmmsg")
_WAITS_FOR_VFORK_CHILD = (b"kernel_clone", b"wait_for_vfork_done")
_IGNORED_BY_DEFAULT = (signal.SIGURG, signal.SIGWINCH, signal.SIGCHLD)
_SURVEY_SECONDS = 0.002
_FINISHING_SECONDS = 0.1  # for a paused call to be made again; it may be one that blocks
_RETRY_SECONDS = 0.3  # for a thread that we may not trace
_SURELY_A_QUESTION_SECONDS = 1.0
_STATUS = re.compile(
    rb"Name:\t([^\n]*).*?\nState:\t(.).*?\nTgid:\t(\d+).*?\nTracerPid:\t(\d+).*?\nSigBlk:\t(\w+)", re.DOTALL
)


class _Status(NamedTuple):
    name: str
    state: bytes
    pid: int
    tracer: int
    blocked_signals: int


class Freezer:
    def __init__(self, init_pid: int, paused_calls: Mapping[str, int]) -> None:
        self._init_pid = init_pid
        self._paused_calls = set(paused_calls.values())
        self._questions = {paused_calls[name] for name in _MAY_WAIT_FOR_AN_ANSWER if name in paused_calls}
        self._seized: set[int] = set()
        self._stopped: set[int] = set()
        self._finishing: dict[int, tuple[int, float]] = {}  # the edges of a call yet to pass, and by when
        self._had_its_turn: set[int] = set()
        self._nudged: set[int] = set()
        self._first_refused: dict[int, float] = {}
        self._began = time.monotonic()

    def freeze(self, timeout: float) -> None:
        """Raises SandboxError if a thread is not still within `timeout` seconds."""
        still_before: set[int] | None = None
        while True:
            self._take_reports()
            threads = set(self._survey())
            restless = [tid for tid in threads if not self._is_still(tid, threads)]
            if not restless and threads == still_before:
                return
            still_before = None if restless else threads
            if restless:
                if time.monotonic() > self._began + timeout:
                    raise SandboxError(self._complaint(restless[0], timeout))
                time.sleep(_SURVEY_SECONDS)

    def hold(self) -> None:
        """Until no thread is left. A parent hears of a killed child only after its tracer has."""
        self._had_its_turn |= self._seized
        with contextlib.suppress(ChildProcessError):
            while True:
                self._on_report(*os.waitpid(-1, ptrace.WAIT_ALL))

    def _survey(self) -> Iterator[int]:
        """Seizes each thread before it lists that thread's children."""
        processes = [self._init_pid]
        while processes:
            pid, tids = processes.pop(), []
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                tids = list(map(int, os.listdir(f"/proc/{pid}/task")))
            for tid in tids:
                if tid not in self._seized:
                    with contextlib.suppress(OSError):  # `_is_still` finds out why
                        ptrace.seize(tid)
                        self._seized.add(tid)
                        ptrace.interrupt(tid)
                processes += map(int, _read(tid, f"task/{tid}/children").split())
                yield tid

    def _take_reports(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (report := os.waitpid(-1, ptrace.WAIT_ALL | os.WNOHANG))[0]:
                self._on_report(*report)
        for tid, (_, deadline) in list(self._finishing.items()):
            if time.monotonic() > deadline:
                del self._finishing[tid]
                with contextlib.suppress(ProcessLookupError):
                    ptrace.interrupt(tid)

    def _on_report(self, tid: int, status: int) -> None:
        edges, deadline = self._finishing.pop(tid, (0, 0.0))
        self._stopped.discard(tid)
        if not os.WIFSTOPPED(status):
            self._seized.discard(tid)
            return
        number, event = os.WSTOPSIG(status), status >> 16
        with contextlib.suppress(ProcessLookupError):
            if not event and number != ptrace.SYSCALL_TRAP:  # a signal, which would be lost in our hands
                ptrace.interrupt(tid)
                ptrace.deliver(tid, number)
            elif number == ptrace.SYSCALL_TRAP and edges > 1:
                self._finishing[tid] = (edges - 1, deadline)
                ptrace.run_to_next_call_edge(tid)
            elif number == signal.SIGTRAP and self._was_in_paused_call(tid):
                # Left so, the call would fail with EINTR if a handled signal came during the pause.
                self._had_its_turn.add(tid)
                self._finishing[tid] = (2, time.monotonic() + _FINISHING_SECONDS)
                ptrace.run_to_next_call_edge(tid)
            else:
                self._stopped.add(tid)

    def _was_in_paused_call(self, tid: int) -> bool:
        return tid not in self._had_its_turn and _call_of(tid) in self._paused_calls

    def _is_still(self, tid: int, threads: set[int]) -> bool:
        if tid in self._stopped or (status := _status_of(tid)) is None or status.state in b"ZX":
            return True
        if tid in self._finishing:
            return False
        if tid not in self._seized:
            # A debugger in the sandbox has it. Any signal stops it until that one, which we hold, looks.
            if status.tracer not in threads:
                if time.monotonic() > self._first_refused.setdefault(tid, time.monotonic()) + _RETRY_SECONDS:
                    raise SandboxError(self._complaint(tid, 0))
                return False
            if status.state == b"t":
                return status.tracer in self._stopped
            if status.tracer not in self._stopped or not self._nudge(tid, status):
                return False
        return status.state in b"DS" and self._sleeps_harmlessly(tid)

    def _nudge(self, tid: int, status: _Status) -> bool:
        for number in _IGNORED_BY_DEFAULT:
            if tid not in self._nudged and not status.blocked_signals >> (number - 1) & 1:
                self._nudged.add(tid)
                with contextlib.suppress(OSError):
                    ptrace.signal_thread(status.pid, tid, number)
        return tid in self._nudged

    def _sleeps_harmlessly(self, tid: int) -> bool:
        where = _read(tid, "wchan")
        if b"seccomp" not in where:
            return where.startswith(_WAITS_FOR_VFORK_CHILD)
        if (call := _call_of(tid)) is None:  # it is not dumpable
            return time.monotonic() > self._began + _SURELY_A_QUESTION_SECONDS
        return call in self._questions

    def _complaint(self, tid: int, timeout: float) -> str:
        status = _status_of(tid) or _Status("a process", b"", tid, 0, 0)
        who = f"{status.name} (pid {status.pid})"
        if tid in self._seized:
            return f"{who} has been in one system call for {duration(timeout)}; try again when that is over"
        if status.tracer:
            return f"{who} is traced by pid {status.tracer}; end that first"
        return f"this system does not let us trace {who}; end it, or stop the session first"


def _read(tid: int, name: str) -> bytes:
    try:
        return read_proc(f"/proc/{tid}/{name}")
    except (FileNotFoundError, ProcessLookupError):
        return b""


def _status_of(tid: int) -> _Status | None:
    if found := _STATUS.match(_read(tid, "status")):
        name, state, pid, tracer, blocked = found.groups()
        return _Status(os.fsdecode(name), state, int(pid), int(tracer), int(blocked, 16))
    return None


def _call_of(tid: int) -> int | None:
    try:
        number = _read(tid, "syscall").partition(b" ")[0]
    except PermissionError:
        return None
    return int(number) if number.isdigit() else -1
