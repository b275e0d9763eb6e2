"""The control protocol: one JSON object a line, over a unix socket that the sandbox cannot see."""

import binascii
import json
import os
import socket
import sys
from collections import deque
from collections.abc import Callable
from typing import Any, Protocol, Self

from sandbox.core.errors import SandboxError

VERSION = 1
LONGEST_MESSAGE = 1 << 20
SOCKET_NAME = "control"

Message = dict[str, Any]


class HasSocket(Protocol):
    """A session's folder."""

    @property
    def id(self) -> str: ...
    @property
    def path(self) -> str: ...


class Disconnected(SandboxError):
    """The supervisor is gone, or was never there."""


def encode(type: str, /, **fields: Any) -> bytes:
    return json.dumps({"version": VERSION, "type": type, **fields}).encode() + b"\n"


def pack(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()


def unpack(text: str) -> bytes:
    return binascii.a2b_base64(text)


class Decoder:
    def __init__(self) -> None:
        self._rest = b""

    def feed(self, data: bytes) -> list[Message]:
        *lines, self._rest = (self._rest + data).split(b"\n")
        if max(map(len, [*lines, self._rest])) > LONGEST_MESSAGE:
            raise SandboxError(f"a control message is longer than {LONGEST_MESSAGE} bytes")
        return [_decode(line) for line in lines]


def _decode(line: bytes) -> Message:
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        message = None
    if not isinstance(message, dict) or not isinstance(message.get("type"), str):
        raise SandboxError("a control message must be a JSON object with a type")
    if message.get("version") != VERSION:
        raise SandboxError("the session was started by another version of sandbox; use that one to reach it")
    return message


class ControlConnection:
    """The blocking end, for clients."""

    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self.arrived: deque[Message] = deque()
        self._decoder = Decoder()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, type: str, /, **fields: Any) -> None:
        """A supervisor that has gone is noticed by `read`, after its last messages."""
        try:
            self.socket.sendall(encode(type, **fields), socket.MSG_NOSIGNAL)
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

    def receive(self) -> Message:
        while not self.arrived:
            self.read()
        message = self.arrived.popleft()
        if message["type"] == "error":
            raise SandboxError(message["message"], message["status"])
        return message

    def call(self, type: str, /, **fields: Any) -> list[Message]:
        """Sends a message, and returns all that arrives before its `done`."""
        self.send(type, **fields)
        replies = []
        while (message := self.receive())["type"] != "done":
            replies.append(message)
        return replies


def connect(folder: HasSocket) -> ControlConnection:
    end = socket.socket(socket.AF_UNIX)
    try:
        _at_socket(folder, end.connect)
    except (FileNotFoundError, ConnectionError):
        end.close()
        raise Disconnected(f"session {folder.id} is not running; `sandbox ls` shows those that are") from None
    return ControlConnection(end)


def listen(folder: HasSocket) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    _at_socket(folder, listener.bind)
    os.chmod(f"{folder.path}/{SOCKET_NAME}", 0o600)
    listener.listen()
    return listener


def peer_of(end: socket.socket) -> tuple[int, int]:
    """The pid and uid that connected."""
    credentials = end.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int.from_bytes(credentials[:4], sys.byteorder), int.from_bytes(credentials[4:8], sys.byteorder)


def _at_socket(folder: HasSocket, action: Callable[[str], None]) -> None:
    # A socket's path holds 107 bytes, and the state folder's may be longer.
    fd = os.open(folder.path, os.O_PATH | os.O_DIRECTORY)
    try:
        action(f"/proc/self/fd/{fd}/{SOCKET_NAME}")
    finally:
        os.close(fd)
