"""Calls about processes: prctl, pidfds, /proc and scheduling."""

import contextlib
import ctypes
import errno
import fcntl
import os
import signal
import struct
import termios
from collections.abc import Iterable, Iterator, Sequence

from sandbox.core.linux.libc import checked, libc

_PR_SET_PDEATHSIG, _PR_SET_NAME, _PR_SET_SECCOMP, _PR_CAPBSET_DROP = 1, 15, 22, 24
_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 36, 38
_SYS_PIDFD_SEND_SIGNAL, _SYS_PIDFD_OPEN, _SYS_PIDFD_GETFD = 424, 434, 438
_SECCOMP_MODE_FILTER, _BPF_INSTRUCTION_SIZE = 2, 8
_MFD_CLOEXEC = 1
_SURELY_THE_LAST = 2048  # bytes in one read
_PF_EXITING = 4
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 8
_NS_GET_PID_IN_PIDNS = 0x8004B708

_PIDFD_INFO = struct.Struct("Q16xI32xi")  # mask, ppid, exit_code
_ASK_NOTHING_MORE = bytes(_PIDFD_INFO.size)
_SCHED_ATTR = struct.Struct("II8xi4xQ16x")  # size, sched_policy, sched_nice, sched_runtime
_SHORTEST_SLICE_NS = 100_000


class Stat:
    """Indexes into `stat_fields`, named as in proc_pid_stat(5)."""

    STATE, PGRP, FLAGS, UTIME, STIME, ENDCODE, STARTSTACK, SIGCATCH = 0, 2, 6, 11, 12, 24, 25, 31
    ARG_START, ENV_START, ENV_END = 45, 47, 48


def _prctl(option: int, value: object) -> None:
    zero = ctypes.c_ulong(0)
    checked(libc.prctl(option, value, zero, zero, zero))


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def drop_bounding_set() -> None:
    """So that not even root has a capability after the next exec."""
    for capability in range(64):
        try:
            _prctl(_PR_CAPBSET_DROP, capability)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            return


def set_no_new_privs() -> None:
    _prctl(_PR_SET_NO_NEW_PRIVS, ctypes.c_ulong(1))


class SockFprog(ctypes.Structure):
    """A compiled seccomp filter, as the kernel takes it."""

    _fields_ = (("len", ctypes.c_ushort), ("filter", ctypes.c_char_p))

    def __init__(self, program: bytes) -> None:
        super().__init__(len(program) // _BPF_INSTRUCTION_SIZE, program)


def install_filter(program: bytes) -> None:
    """For this thread, and all that it starts."""
    mode = ctypes.c_ulong(_SECCOMP_MODE_FILTER)
    checked(libc.prctl(_PR_SET_SECCOMP, mode, ctypes.byref(SockFprog(program))))


def become_subreaper() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def set_name(name: str) -> None:
    _prctl(_PR_SET_NAME, name.encode())


def take_controlling_terminal(fd: int) -> None:
    fcntl.ioctl(fd, termios.TIOCSCTTY, 0)


def erase_environment() -> None:
    """Overwrites both copies that a new interpreter has: the kernel's on the stack, and `os.environb`'s."""
    values = list(os.environb.values())
    os.environb.clear()
    libc.clearenv()
    for value in values:
        if len(value) > 1:  # Python shares the shorter ones
            ctypes.memset(value, 0, len(value))  # type: ignore[arg-type]
    env_start, env_end = map(int, stat_fields("/proc/self/stat")[Stat.ENV_START : Stat.ENV_END + 1])
    ctypes.memset(env_start, 0, env_end - env_start)


def close_all_but(kept: Iterable[int]) -> None:
    """Not os.closerange: in a Python built for an older C library, it tries every number in turn."""
    for fd in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, *kept}:
        with contextlib.suppress(OSError):  # one was the listing's own
            os.close(fd)


def children(pid: int, proc: int | None = None) -> list[int]:
    """Those of the main thread. `proc` is the thread's open folder in /proc, where the caller has it."""
    try:
        listed = read_proc(f"{'' if proc else f'/proc/{pid}/'}task/{pid}/children", proc)
    except (FileNotFoundError, ProcessLookupError):
        return []
    return list(map(int, listed.split()))


def is_exiting(pid: int) -> bool:
    """Or gone. A namespace's init is so from before it kills the others until they are reaped."""
    try:
        return bool(int(stat_fields(f"/proc/{pid}/stat")[Stat.FLAGS]) & _PF_EXITING)
    except (OSError, IndexError):
        return True


def stat_fields(name: str | bytes, dir_fd: int | None = None) -> list[bytes]:
    """Those that follow the process's name, which may hold anything."""
    return read_proc(name, dir_fd).rpartition(b") ")[2].split()


def read_proc(name: str | bytes, dir_fd: int | None = None) -> bytes:
    """All of a file in /proc, where one read may give no more than a page."""
    fd = os.open(name, os.O_RDONLY, dir_fd=dir_fd)
    try:
        data = more = os.read(fd, 1 << 16)
        while len(more) > _SURELY_THE_LAST:
            data += (more := os.read(fd, 1 << 20))
        return data
    finally:
        os.close(fd)


# The Pythons of conda and uv are built for old systems, and lack these in `os`.
def pidfd_open(pid: int) -> int:
    return checked(libc.syscall(_SYS_PIDFD_OPEN, pid, 0))


def memfd_create(name: str) -> int:
    return checked(libc.memfd_create(name.encode(), _MFD_CLOEXEC))


def pidfd_getfd(pid: int, fd: int) -> int:
    """A copy of another process's descriptor."""
    pidfd = pidfd_open(pid)
    try:
        return checked(libc.syscall(_SYS_PIDFD_GETFD, pidfd, fd, 0))
    finally:
        os.close(pidfd)


def kill(pidfd: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        checked(libc.syscall(_SYS_PIDFD_SEND_SIGNAL, pidfd, int(signal.SIGKILL), None, 0))


def kill_tree(bubblewrap: int, pidfd: int) -> None:
    """Until it is released, bubblewrap's child would outlive it, but is still in its process group."""
    with contextlib.suppress(OSError):  # it is gone, or a confined worker may signal no group
        os.killpg(bubblewrap, signal.SIGKILL)
    kill(pidfd)


def parent_of(pidfd: int) -> int:
    """From Linux 6.13 on."""
    parent: int = _PIDFD_INFO.unpack(fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _ASK_NOTHING_MORE))[1]
    return parent


def pid_within(namespace: int, pid: int) -> int:
    """From Linux 6.11 on."""
    return fcntl.ioctl(namespace, _NS_GET_PID_IN_PIDNS, pid)


def wait_status(pidfd: int) -> int | None:
    """Linux tells it from 6.15 on, once the parent has reaped the process."""
    try:
        info = fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0, 0))
    except OSError:
        return None
    mask, _, status = _PIDFD_INFO.unpack(info)
    return status if mask & _PIDFD_INFO_EXIT else None


def write_once(fd: int, data: bytes) -> int:
    """Unlike os.write, gives up when a signal interrupts it. The count is -1 after any error."""
    return int(libc.write(fd, data, ctypes.c_size_t(len(data))))


def ask_for_short_slices(sched_setattr: int) -> None:
    """From Linux 6.12 on, a task with a short slice runs sooner after it wakes. It gets no more CPU."""
    attributes = _SCHED_ATTR.pack(_SCHED_ATTR.size, os.sched_getscheduler(0), os.nice(0), _SHORTEST_SLICE_NS)
    libc.syscall(sched_setattr, 0, attributes, 0)


def is_used_in(root: int, folder: str) -> bool:
    return any(users_of(root, folder))


def users_of(root: int, folder: str, apart_from: Sequence[str] = ()) -> Iterator[tuple[int, str]]:
    """The pid and name of each process under that root that works in the folder, or has any of it open."""
    proc, others = f"/proc/self/fd/{root}/proc", tuple(f"{each}/" for each in apart_from)
    for pid in filter(str.isdecimal, os.listdir(proc)):
        links = ["cwd"]
        with contextlib.suppress(OSError):
            links += (f"fd/{fd}" for fd in os.listdir(f"{proc}/{pid}/fd"))
        for link in links:
            with contextlib.suppress(OSError):
                path = f"{os.readlink(f'{proc}/{pid}/{link}')}/"
                if path.startswith(folder + "/") and not path.startswith(others):
                    yield int(pid), os.fsdecode(read_proc(f"{proc}/{pid}/comm")).strip()
                    break
