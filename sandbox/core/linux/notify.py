"""seccomp_unotify(2): pausing system calls, and answering them."""

import contextlib
import ctypes
import errno
import fcntl
import os
import select
import struct
from collections import deque
from collections.abc import Sequence

from sandbox.core.linux.libc import checked, libc, plain_libc
from sandbox.core.linux.polling import is_readable
from sandbox.core.linux.process import SockFprog, pidfd_getfd, pidfd_open

CONTINUE = -1  # as an answer; 0 reports success without running the call, and an errno fails it

_SECCOMP_SET_MODE_FILTER = 1
_NEW_LISTENER, _WAIT_KILLABLE_RECV, _RESTART_BEFORE_RECV = 8, 32, 64  # SECCOMP_FILTER_FLAG_*
RECV, SEND, _ID_VALID = 0xC0502100, 0xC0182101, 0x40082102  # SECCOMP_IOCTL_NOTIF_*
_ADDFD, _SET_FLAGS = 0x40182103, 0x40082104
_FD_SYNC_WAKE_UP, _FLAG_CONTINUE = 1, 1  # SECCOMP_USER_NOTIF_*
_MOST_RECEIVED = 256
_GUESTS_WAIT_MS = 10  # no signal ends a poll

_unpack_call = struct.Struct("QI4xi12x6Q").unpack  # seccomp_notif: id, pid, nr, args
_pack_answer = struct.Struct("QqiI").pack  # seccomp_notif_resp: id, val, error, flags
_pack_addfd = struct.Struct("Q4xI4xI").pack  # seccomp_notif_addfd: id, srcfd, newfd_flags
_BLANK = bytes(80)


def install(seccomp: int, program: bytes) -> int:
    """Filters this process and all that it starts. Returns the listener."""
    header = ctypes.byref(SockFprog(program))
    # With these, no signal fails a call once it is received (Linux 5.19), or before that (7.4).
    for flags in (_WAIT_KILLABLE_RECV | _RESTART_BEFORE_RECV, _WAIT_KILLABLE_RECV, 0):
        listener: int = libc.syscall(seccomp, _SECCOMP_SET_MODE_FILTER, _NEW_LISTENER | flags, header)
        if listener >= 0 or ctypes.get_errno() != errno.EINVAL:
            break
    return checked(listener)


def is_exposed_until_received(seccomp: int) -> bool:
    """A signal can fail a call before it is received, and not afterwards."""

    def is_known(flag: int) -> bool:
        libc.syscall(seccomp, _SECCOMP_SET_MODE_FILTER, _NEW_LISTENER | flag, None)
        return ctypes.get_errno() == errno.EFAULT

    return is_known(_WAIT_KILLABLE_RECV) and not is_known(_RESTART_BEFORE_RECV)


def _wake_on_one_core(listener: int) -> None:
    """The caller and we take turns, so a second core would only add latency."""
    with contextlib.suppress(OSError):  # before Linux 6.6
        fcntl.ioctl(listener, _SET_FLAGS, _FD_SYNC_WAKE_UP)


class _Guest:
    """A `sandbox exec`. No call is judged before its command's exec, nor any of its process outside."""

    def __init__(self, outsider: int, execve: int, own_execs: int) -> None:
        self.pidfd = pidfd_open(outsider)
        self._outsider, self._execve, self._own_execs = outsider, execve, own_execs

    def is_ours(self, thread: int, number: int) -> bool:
        if self._own_execs >= 0 and number == self._execve:
            self._own_execs -= 1
        return self._own_execs >= 0 or (thread == self._outsider and not is_readable(self.pidfd))


class Listener:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.of_guests = select.epoll()  # readable when `receive` has work from one of them
        self._guests: dict[int, _Guest] = {}  # by listener
        self._came_by: dict[int, int] = {}  # the listener of each guest's call that waits
        self._turn = 0
        self.received: deque[tuple[int, ...]] = deque()  # and not yet given out
        self.in_hand: Sequence[int] = (0, 0, 0)  # the call that is being judged
        self._buffer = bytearray(_BLANK)
        pinned = (ctypes.c_char * len(_BLANK)).from_buffer(self._buffer)
        self._arguments = fd, ctypes.c_ulong.from_param(RECV), ctypes.byref(pinned)
        self._ioctl = plain_libc.ioctl  # fcntl's own retries after a signal, from Python 3.14 on
        self._own, self._has_call = select.poll(), [(fd, select.POLLIN)]
        self._own.register(fd, select.POLLIN)
        self._poller = select.poll()
        for source in (fd, self.of_guests):
            self._poller.register(source, select.POLLIN)
        _wake_on_one_core(fd)

    def join(self, pid: int, its_listener: int, execve: int, own_execs: int) -> None:
        """Takes the calls of another filter too, from the process that holds its listener."""
        fd = pidfd_getfd(pid, its_listener)
        self._guests[fd] = _Guest(pid, execve, own_execs)
        self.of_guests.register(fd, select.EPOLLIN)
        _wake_on_one_core(fd)

    def has_call(self) -> bool:
        return bool(self.received) or any(happened & select.POLLIN for _, happened in self._poller.poll(0))

    def receive(self) -> tuple[int, ...] | None:
        """Blocks. Gives (id, thread, number, six arguments), or None after a signal or a lost call."""
        if self.received:
            return self.received.popleft()
        self._buffer[:] = _BLANK
        if self._guests:
            return self._receive_from_any()
        if self._ioctl(*self._arguments):
            return None
        return _unpack_call(self._buffer)

    def receive_waiting(self) -> None:
        """A call that waits its turn here, and not in the kernel, is safe from signals."""
        while len(self.received) < _MOST_RECEIVED and self._own.poll(0) == self._has_call:
            self._buffer[:] = _BLANK
            if not self._ioctl(*self._arguments):
                self.received.append(_unpack_call(self._buffer))

    def _receive_from_any(self) -> tuple[int, ...] | None:
        ready = dict(self._poller.poll(_GUESTS_WAIT_MS))
        if ready.pop(self.of_guests.fileno(), 0):
            ready |= dict(self.of_guests.poll(0))
        for fd in [fd for fd in ready if fd in self._guests and not ready[fd] & select.POLLIN]:
            self._drop(fd)  # its last process has ended
        if not (calling := [fd for fd, happened in ready.items() if happened & select.POLLIN]):
            return None
        self._turn += 1
        if self._ioctl(fd := calling[self._turn % len(calling)], *self._arguments[1:]):
            return None
        call = _unpack_call(self._buffer)
        if guest := self._guests.get(fd):
            self._came_by[call[0]] = fd
            if guest.is_ours(call[1], call[2]):
                self.answer(call[0], CONTINUE)
                return None
        return call

    def _drop(self, fd: int) -> None:
        self.of_guests.unregister(fd)
        os.close(self._guests.pop(fd).pidfd)
        os.close(fd)
        self._came_by = {call: each for call, each in self._came_by.items() if each != fd}

    def answer(self, call: int, answer: int) -> bool:
        """False if the call no longer waits: it was killed or, before Linux 5.19, interrupted."""
        packed = _pack_answer(call, 0, 0, _FLAG_CONTINUE) if answer < 0 else _pack_answer(call, 0, -answer, 0)
        return self._send(self._came_by.pop(call, self.fd), packed)

    def _send(self, listener: int, packed: bytes) -> bool:
        try:
            fcntl.ioctl(listener, SEND, packed)
        except InterruptedError:
            return self._send(listener, packed)
        except (FileNotFoundError, BlockingIOError):  # the latter after `answer_with`
            return False
        return True

    def answer_with(self, fd: int, cloexec: bool) -> None:
        """The call in hand returns a copy of `fd`, as if it had opened that file."""
        call = self.in_hand[0]
        listener = self._came_by.get(call, self.fd)
        request = bytearray(_pack_addfd(call, fd, os.O_CLOEXEC * cloexec))
        while True:
            with contextlib.suppress(InterruptedError):
                theirs = fcntl.ioctl(listener, _ADDFD, request)
                break
        self._send(listener, _pack_answer(call, theirs, 0, 0))

    def still_waits(self) -> bool:
        """Of the call in hand. If it does, what was read of its memory is its own."""
        return self.is_waiting(self.in_hand[0])

    def is_waiting(self, call: int) -> bool:
        try:
            fcntl.ioctl(self._came_by.get(call, self.fd), _ID_VALID, struct.pack("Q", call))
        except OSError as error:
            return error.errno != errno.ENOENT
        return True
