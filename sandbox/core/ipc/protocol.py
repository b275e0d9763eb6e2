"""The control socket: a unix socket in the session's folder, which the sandbox cannot see."""

import os
import socket
import sys
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

from sandbox.core.errors import SandboxError
from sandbox.core.ipc.codec import BadMessage, Decoder, MessageT, encode
from sandbox.core.ipc.control_messages import VERSION, ControlMessage, Done, ErrorReply, ToClient

LONGEST_MESSAGE = 1 << 20
SOCKET_NAME = "control"


class HasSocket(Protocol):
    """A session's folder."""

    @property
    def id(self) -> str: ...
    @property
    def path(self) -> str: ...


class Disconnected(SandboxError):
    """The supervisor is gone, or was never there."""


class ControlDecoder(Decoder[MessageT]):
    """Its two ends may come from different installations."""

    def __init__(self, schema: Any) -> None:
        super().__init__(schema, LONGEST_MESSAGE)

    def checked(self, fields: dict[str, Any]) -> MessageT:
        if fields.get("version") != VERSION:
            raise BadMessage(
                "the session was started by another version of sandbox; use that one to reach it"
            )
        return super().checked(fields)


class ControlConnection:
    """The blocking end, for clients."""

    def __init__(self, end: socket.socket, incoming: Any = ToClient) -> None:
        self.socket = end
        self.arrived: deque[ControlMessage] = deque()
        self._decoder: ControlDecoder[ControlMessage] = ControlDecoder(incoming)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, message: ControlMessage, descriptors: Sequence[int] = ()) -> None:
        """A supervisor that has gone is noticed by `read`, after its last messages."""
        line = encode(message, LONGEST_MESSAGE)
        try:
            sent = socket.send_fds(self.socket, [line[:1]], descriptors) if descriptors else 0
            self.socket.sendall(line[sent:], socket.MSG_NOSIGNAL)
        except ConnectionError:
            return

    def read(self) -> None:
        """Waits for more bytes, and adds the messages that they complete to `arrived`."""
        try:
            data = self.socket.recv(1 << 17)
        except ConnectionError:
            data = b""
        if not data:
            raise Disconnected("the session has ended")
        self.arrived += self._decoder.feed(data)

    def receive(self) -> ControlMessage:
        while not self.arrived:
            self.read()
        message = self.arrived.popleft()
        if isinstance(message, ErrorReply):
            raise SandboxError(message.message, message.status)
        return message

    def call(self, message: ControlMessage, descriptors: Sequence[int] = ()) -> list[ControlMessage]:
        """Sends a message, and returns all that arrives before its `Done`."""
        self.send(message, descriptors)
        replies = []
        while not isinstance(reply := self.receive(), Done):
            replies.append(reply)
        return replies


def connect(folder: HasSocket) -> ControlConnection:
    end = socket.socket(socket.AF_UNIX)
    try:
        _at_socket(folder.path, SOCKET_NAME, end.connect)
    except (FileNotFoundError, ConnectionError):
        end.close()
        raise Disconnected(f"session {folder.id} is not running; `sandbox ls` shows those that are") from None
    return ControlConnection(end)


def listen(folder: str, name: str = SOCKET_NAME) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    _at_socket(folder, name, listener.bind)
    os.chmod(f"{folder}/{name}", 0o600)
    listener.listen()
    return listener


def peer_of(end: socket.socket) -> tuple[int, int]:
    """The pid and uid that connected."""
    credentials = end.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int.from_bytes(credentials[:4], sys.byteorder), int.from_bytes(credentials[4:8], sys.byteorder)


def _at_socket(folder: str, name: str, action: Callable[[str], None]) -> None:
    # A socket's path holds 107 bytes, and the state folder's may be longer.
    fd = os.open(folder, os.O_PATH | os.O_DIRECTORY)
    try:
        action(f"/proc/self/fd/{fd}/{name}")
    finally:
        os.close(fd)
