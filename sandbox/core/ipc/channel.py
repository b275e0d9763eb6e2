"""Typed messages between the processes of one session.

They are pickled, which is safe only because both ends are forks of the supervisor
and no end ever reaches the sandbox or the file system.
"""

import pickle
import socket
from typing import Any


class Channel:
    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self.last_size = 0  # in bytes, of what `receive` last read
        self._buffer = bytearray()

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, message: object) -> None:
        """Blocks while the peer is behind. Raises ConnectionError once it is gone."""
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        self.socket.sendall(len(data).to_bytes(4, "little") + data)

    def receive(self) -> list[Any]:
        """The whole messages that have arrived, without blocking. Raises EOFError once the peer is gone."""
        try:
            data = self.socket.recv(1 << 18, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return []
        except ConnectionError:
            data = b""
        if not data:
            raise EOFError
        self.last_size, buffer = len(data), self._buffer
        buffer += data
        messages = []
        while len(buffer) >= (end := 4 + int.from_bytes(buffer[:4], "little")):
            messages.append(pickle.loads(buffer[4:end]))
            del buffer[:end]
        return messages

    def close(self) -> None:
        self.socket.close()


def channel_pair() -> tuple[Channel, Channel]:
    left, right = socket.socketpair()
    return Channel(left), Channel(right)
