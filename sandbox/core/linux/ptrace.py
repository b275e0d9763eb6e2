"""ptrace(2), as far as it takes to hold a thread still."""

import ctypes

from sandbox.core.linux.libc import checked, libc

WAIT_ALL = 0x40000000  # __WALL: threads too

_CONT, _SYSCALL, _SEIZE, _INTERRUPT = 7, 24, 0x4206, 0x4207
_O_TRACESYSGOOD = 1
SYSCALL_TRAP = 0x85  # SIGTRAP, as _O_TRACESYSGOOD marks it


def _ptrace(request: int, tid: int, data: int = 0) -> None:
    checked(libc.ptrace(request, tid, None, ctypes.c_ulong(data)))


def seize(tid: int) -> None:
    _ptrace(_SEIZE, tid, _O_TRACESYSGOOD)


def interrupt(tid: int) -> None:
    """From now on it runs no instruction of its own. It reports a stop when its system call is over."""
    _ptrace(_INTERRUPT, tid)


def deliver(tid: int, signal: int) -> None:
    _ptrace(_CONT, tid, signal)


def run_to_next_call_edge(tid: int) -> None:
    _ptrace(_SYSCALL, tid)


def signal_thread(pid: int, tid: int, signal: int) -> None:
    checked(libc.tgkill(pid, tid, signal))
