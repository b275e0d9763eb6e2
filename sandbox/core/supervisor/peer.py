"""The supervisor's end of one control connection. It never blocks."""

import os
import socket
import time
from collections.abc import Callable

from sandbox.core.errors import SandboxError
from sandbox.core.ipc import protocol
from sandbox.core.ipc.codec import BadMessage, encode
from sandbox.core.ipc.control_messages import ControlMessage, ErrorReply, FromClient
from sandbox.core.ipc.events import About
from sandbox.core.supervisor.loop import Loop

LONGEST_BACKLOG = 16 << 20


class ControlPeer:
    def __init__(
        self,
        loop: Loop,
        end: socket.socket,
        pid: int,
        on_message: Callable[["ControlPeer", FromClient], None],
        on_close: Callable[["ControlPeer"], None],
    ) -> None:
        self.pid = pid
        self.backlog = bytearray()
        self.last_progress = time.monotonic()
        self.on_progress: Callable[[], None] | None = None
        self.watches: tuple[About, ...] | None = None  # if set, it is told of notices, and of such requests
        self.descriptors: list[int] = []  # that came with the message in hand
        self.closed = False
        self._loop = loop
        self._socket = end
        self._decoder: protocol.ControlDecoder[FromClient] = protocol.ControlDecoder(FromClient)
        self._on_message = on_message
        self._on_close = on_close
        end.setblocking(False)
        # A small buffer shows a slow terminal's progress, and lets Ctrl-C cut a flood short.
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 15)
        loop.watch(end.fileno(), self._read)

    def send(self, message: ControlMessage) -> None:
        if self.closed:
            return
        if not self.backlog:
            self.last_progress = time.monotonic()
        self.backlog += encode(message, protocol.LONGEST_MESSAGE)
        if len(self.backlog) > LONGEST_BACKLOG:
            self._loop.later(0, self.close)
        self._write()

    def refuse(self, error: SandboxError) -> None:
        self.send(ErrorReply(str(error), error.status))

    def hand_over_backlog(self) -> None:
        """Leaves as much as the kernel will keep, so that a paused client can read it after we exit."""
        if not self.closed:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, LONGEST_BACKLOG)
            self._write()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.backlog.clear()
            self._drop_descriptors()
            self._loop.watch(self._socket.fileno())
            self._socket.close()
            self._on_close(self)

    def _write(self) -> None:
        try:
            del self.backlog[: self._socket.send(self.backlog, socket.MSG_NOSIGNAL)]
            self.last_progress = time.monotonic()
        except BlockingIOError:
            pass
        except ConnectionError:
            self.backlog.clear()  # `_read` closes it, after its last messages
        self._loop.watch(self._socket.fileno(), self._read, self._resume if self.backlog else None)

    def _resume(self) -> None:
        self._write()
        if self.on_progress:
            self.on_progress()

    def _read(self) -> None:
        try:
            data, descriptors, _, _ = socket.recv_fds(self._socket, 1 << 16, 3)
            self.descriptors += descriptors
            messages = self._decoder.feed(data)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        except BadMessage as error:
            self.refuse(error)
            data = b""
        if not data:
            self.close()
            return
        for message in messages:
            self._on_message(self, message)
        if messages:
            self._drop_descriptors()

    def _drop_descriptors(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())
