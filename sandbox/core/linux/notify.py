"""seccomp_unotify(2): pausing system calls, and answering them."""

import contextlib
import ctypes
import errno
import fcntl
import os
import select
import struct

from sandbox.core.linux.libc import checked, libc, plain_libc
from sandbox.core.linux.process import SockFprog

CONTINUE = -1  # as an answer; 0 reports success without running the call, and an errno fails it

_SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE_RECV = 1, 8, 32
_RECV, _SEND, _ID_VALID, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40082104
_ADDFD = 0x40182103
_SYNC_WAKE_UP = 1

_unpack_call = struct.Struct("QI4xi12x6Q").unpack
_pack_answer = struct.Struct("QqiI").pack
_BLANK = bytes(80)


def install(seccomp: int, program: bytes) -> int:
    """Filters this process and all that it starts. Returns the listener."""
    header = ctypes.byref(SockFprog(program))
    listener: int = libc.syscall(seccomp, _SET_MODE_FILTER, _NEW_LISTENER | _WAIT_KILLABLE_RECV, header)
    if listener < 0 and ctypes.get_errno() == errno.EINVAL:  # before Linux 5.19
        listener = libc.syscall(seccomp, _SET_MODE_FILTER, _NEW_LISTENER, header)
    return checked(listener)


class Listener:
    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._buffer = bytearray(_BLANK)
        pinned = (ctypes.c_char * len(_BLANK)).from_buffer(self._buffer)
        self._arguments = fd, ctypes.c_ulong.from_param(_RECV), ctypes.byref(pinned)
        self._ioctl = plain_libc.ioctl  # fcntl's own retries after a signal, from Python 3.14 on
        self._poller = select.poll()
        self._poller.register(fd, select.POLLIN)
        with contextlib.suppress(OSError):  # before Linux 6.6
            fcntl.ioctl(fd, _SET_FLAGS, _SYNC_WAKE_UP)

    def has_call(self) -> bool:
        ready = self._poller.poll(0)
        return bool(ready and ready[0][1] & select.POLLIN)

    def receive(self) -> tuple[int, ...] | None:
        """Blocks. Gives (id, thread, number, six arguments), or None after a signal or a lost call."""
        self._buffer[:] = _BLANK
        if self._ioctl(*self._arguments):
            return None
        return _unpack_call(self._buffer)

    def answer(self, call: int, answer: int) -> bool:
        """False if the call no longer waits: it was killed or, before Linux 5.19, interrupted."""
        return self._send(_pack_answer(call, 0, 0, 1) if answer < 0 else _pack_answer(call, 0, -answer, 0))

    def _send(self, packed: bytes) -> bool:
        try:
            fcntl.ioctl(self.fd, _SEND, packed)
        except InterruptedError:
            return self._send(packed)
        except (FileNotFoundError, BlockingIOError):  # the latter after `answer_with`
            return False
        return True

    def answer_with(self, fd: int, cloexec: bool) -> None:
        """The call that was received last returns a copy of `fd`, as if it had opened that file."""
        call = self.last_call()[0]
        request = bytearray(struct.pack("QIIII", call, 0, fd, 0, os.O_CLOEXEC * cloexec))
        while True:
            with contextlib.suppress(InterruptedError):
                theirs = fcntl.ioctl(self.fd, _ADDFD, request)
                break
        self._send(_pack_answer(call, theirs, 0, 0))

    def still_waits(self) -> bool:
        """Of the call that was received last. If it does, what was read of its memory is its own."""
        return self.is_waiting(self.last_call()[0])

    def last_call(self) -> tuple[int, ...]:
        return _unpack_call(self._buffer)

    def is_waiting(self, call: int) -> bool:
        try:
            fcntl.ioctl(self.fd, _ID_VALID, struct.pack("Q", call))
        except OSError as error:
            return error.errno != errno.ENOENT
        return True
