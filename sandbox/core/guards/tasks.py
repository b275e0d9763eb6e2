"""Which process a paused thread belongs to, and which exec that process descends from."""

import contextlib
import errno
import os
import re
from collections.abc import Callable, Hashable
from time import monotonic_ns

from msgspec import Struct

from sandbox.core.ipc.events import Actor
from sandbox.core.linux.process import (
    Stat,
    children,
    parent_of,
    pid_within,
    pidfd_open,
    read_proc,
    stat_fields,
)

COMMAND_PID = 2  # inside

# No pid is used twice within this time, so a thread that was seen so lately is still the same one.
FRESH_NS = 20_000_000

# Changes with every exec: the flag that a fork has until its first, and where its memory lies.
Image = tuple[int, ...]
_PF_FORKNOEXEC = 0x40
FORKED: Image = (_PF_FORKNOEXEC,)

_STATUS = re.compile(rb"\nTgid:\t(\d+).*?\nPPid:\t(\d+).*?\nNStgid:([^\n]*)", re.DOTALL)


class Process:
    """A fork that has not executed anything acts under its parent's exec."""

    __slots__ = (
        "actor",
        "cleared",
        "executed",
        "followed",
        "inner_pid",
        "parent_pid",
        "pid",
        "pidfd",
        "refused",
        "role",
        "starting",
        "vouched",
    )

    def __init__(self, pid: int, inner_pid: int, pidfd: int, parent: "Process | None") -> None:
        self.pid, self.inner_pid, self.pidfd = pid, inner_pid, pidfd
        self.parent_pid = parent.pid if parent else 0
        inherited = parent.actor if parent else None
        self.actor: Actor | None = inherited and Actor(inherited.exec_number, inner_pid, inherited.program)
        self.vouched: bool = parent.vouched if parent else False
        self.cleared: frozenset[Hashable] = parent.cleared if parent else frozenset()
        self.role: int = parent.role if parent else 0  # in an agent's tree: see marking/agent.py
        self.starting = False  # an exec went ahead, and its result is not known yet
        self.executed = False
        self.followed = False  # from its first exec until its exit is recorded
        self.refused: object = None

    def close(self) -> None:
        if self.pidfd >= 0:
            os.close(self.pidfd)
            self.pidfd = -1


class Task:
    """A thread. Its open folder in /proc goes dead with it, even if its number is used again."""

    __slots__ = ("called", "is_changing", "proc", "process", "seen", "tid")

    def __init__(self, tid: int, proc: int, process: Process) -> None:
        self.tid, self.proc, self.process = tid, proc, process
        self.seen = self.called = 0  # when it was last known to live, and last made a paused call
        self.is_changing = False  # its last paused call was to change a file whose versions are saved

    def is_alive(self) -> bool:
        return os.access(b"stat", os.F_OK, dir_fd=self.proc)

    def is_at_work(self) -> bool:
        """Neither asleep, stopped nor dead."""
        try:
            return stat_fields(b"stat", self.proc)[Stat.STATE] in b"RD"
        except (OSError, IndexError):
            return False

    def running(self) -> tuple[str, list[str]] | None:
        """Its program and arguments."""
        try:
            program, arguments = os.readlink("exe", dir_fd=self.proc), read_proc(b"cmdline", self.proc)
        except OSError:
            return None
        return program, os.fsdecode(arguments).split("\0")[:-1]

    def leads_its_group(self) -> bool:
        return int(stat_fields(b"stat", self.proc)[Stat.PGRP]) == self.process.pid

    def image(self) -> Image:
        try:
            fields = stat_fields(b"stat", self.proc)
            flag = int(fields[Stat.FLAGS]) & _PF_FORKNOEXEC
            if fields[Stat.ENDCODE] in (b"0", b"1"):  # an exec sets the addresses one by one, and this last
                return (flag,)
            return flag, int(fields[Stat.STARTSTACK]), int(fields[Stat.ARG_START]), int(fields[Stat.ENV_END])
        except (OSError, IndexError):
            return ()


class _ThreadFacts(Struct, gc=False):
    tid: int
    proc: int  # its open folder in /proc
    pidfd: int  # -1 unless it is a main thread
    pid: int  # of its process, as are the rest
    parent_pid: int
    inner_pid: int


class Tasks:
    def __init__(self, init_pid: int, settle: Callable[[Process], None]) -> None:
        """`settle` finds out how a process's exec went."""
        self.known: dict[int, Task] = {}
        self._init_pid, self._settle = init_pid, settle
        self._proc = os.open("/proc", os.O_PATH)
        self._load = os.open("/proc/loadavg", os.O_RDONLY)
        self._namespace = os.open(f"/proc/{init_pid}/ns/pid", os.O_RDONLY)

    def find(self, tid: int) -> Task:
        """Raises OSError if the thread is gone."""
        unknown: list[_ThreadFacts] = []  # from that thread up to the nearest ancestor that we know
        task = self._alive(tid)
        while task is None:
            try:
                unknown.append(thread := self._open(tid))
            except OSError:
                if not unknown:
                    raise
                break
            tid = thread.parent_pid if tid == thread.pid else thread.pid
            if thread.inner_pid <= 1 or tid == self._init_pid:
                break
            task = self._alive(tid)
        for thread in reversed(unknown):
            process = task.process if task else None
            if not process or process.pid != thread.pid:
                if process and process.starting:
                    self._settle(process)
                process = Process(thread.pid, thread.inner_pid, thread.pidfd, parent=process)
            task = self.known[thread.tid] = Task(thread.tid, thread.proc, process)
        assert task is not None
        return task

    def adopt_children(self, task: Task) -> None:
        """Before an exec or an exit, after which /proc would no longer show where they came from."""
        # The newest pid on the machine has no children, and this is far cheaper than asking.
        if os.pread(self._load, 128, 0).endswith(b" %d\n" % task.tid):
            return
        for pid in children(task.tid, task.proc):
            if pid not in self.known:
                with contextlib.suppress(OSError):
                    self.find(pid)

    def may_be_changing_files(self) -> bool:
        return any(task.is_changing and task.is_at_work() for task in self.known.values())

    def forget(self, task: Task) -> None:
        if self.known.get(task.tid) is task:
            del self.known[task.tid]
            os.close(task.proc)
            task.proc = -1
            if task.tid == task.process.pid and not task.process.followed:
                task.process.close()

    def forget_the_dead(self) -> None:
        for tid in list(self.known):
            self._alive(tid)

    def _alive(self, tid: int) -> Task | None:
        task = self.known.get(tid)
        if task is None or (now := monotonic_ns()) - task.seen < FRESH_NS:
            return task
        if task.is_alive():
            task.seen = now
            return task
        self.forget(task)
        return None

    def _open(self, tid: int) -> _ThreadFacts:
        proc, pidfd = os.open(b"%d" % tid, os.O_PATH, dir_fd=self._proc), -1
        try:
            pidfd = pidfd_open(tid)
            return _ThreadFacts(tid, proc, pidfd, tid, parent_of(pidfd), pid_within(self._namespace, tid))
        except OSError:
            pass  # another thread, or an older kernel: `status` tells the same, at several times the cost
        try:
            status = _STATUS.search(read_proc(b"status", proc))
            if status is None:
                raise ProcessLookupError(errno.ESRCH, "it has ended")
        except OSError:
            for fd in {proc, pidfd} - {-1}:
                os.close(fd)
            raise
        numbers = status[3].split()
        # With one number, it is bubblewrap itself, outside the namespace.
        inner_pid = int(numbers[-1]) if len(numbers) > 1 else 0
        return _ThreadFacts(tid, proc, pidfd, int(status[1]), int(status[2]), inner_pid)
