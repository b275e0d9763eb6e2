"""One end of a socket between two of a session's processes. No end is ever in the sandbox or on disk."""

import socket
from collections import deque
from collections.abc import Sequence
from typing import Any, Generic

from msgspec import Struct

from sandbox.core.ipc.codec import Decoder, MessageT, encode
from sandbox.core.linux.polling import is_readable

# One exec can have 6 MB of arguments, and JSON spells a byte with up to six.
LONGEST_MESSAGE = 64 << 20
_READ_SIZE = 1 << 18
_MOST_DESCRIPTORS = 8


class Channel(Generic[MessageT]):
    def __init__(self, fd: int, incoming: Any, limit: int = LONGEST_MESSAGE, is_bulky: bool = False) -> None:
        """Takes the descriptor over. A message that is no `incoming`, or is past `limit`, is a BadMessage."""
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, fd)
        self.descriptors: deque[int] = deque()  # that came with what `wait` has read
        self.takes_descriptors = False  # `receive` keeps them too
        self.backlog = bytearray()  # what `post` could not send yet
        self.last_size = 0  # in bytes, of what `receive` last read
        self._decoder: Decoder[MessageT] = Decoder(incoming, limit)
        self._decoder.is_bulky = is_bulky
        self._arrived: list[MessageT] = []

    def fileno(self) -> int:
        return self.socket.fileno()

    def send(self, message: Struct) -> None:
        """Blocks while the peer is behind. Raises ConnectionError once it is gone."""
        self.socket.sendall(encode(message, LONGEST_MESSAGE), socket.MSG_NOSIGNAL)

    def post(self, message: Struct, descriptors: Sequence[int] = ()) -> None:
        """Like `send`, but never blocks. Descriptors go only where nothing is waiting before them."""
        line = encode(message, LONGEST_MESSAGE)
        if descriptors:
            assert not self.backlog
            line = line[socket.send_fds(self.socket, [line[:1]], descriptors) :]
        self.backlog += line
        self.flush()

    def flush(self) -> None:
        """Sends as much of the backlog as fits."""
        try:
            del self.backlog[: self.socket.send(self.backlog, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            return
        except ConnectionError:
            self.backlog.clear()
            raise

    def receive(self) -> list[MessageT]:
        """The whole messages that have arrived, without blocking. Raises EOFError once the peer is gone."""
        if self._arrived:
            messages, self._arrived = self._arrived, []
            return messages
        try:
            if self.takes_descriptors:
                data = self._read_with_descriptors() if is_readable(self.socket) else None
            else:
                data = self.socket.recv(_READ_SIZE, socket.MSG_DONTWAIT)
        except BlockingIOError:
            return []
        except ConnectionError:
            data = b""
        return [] if data is None else self._decode(data)

    def wait(self) -> MessageT:
        """Blocks for the next message, and keeps the descriptors that come with it."""
        while not self._arrived:
            self._arrived = self._decode(self._read_with_descriptors())
        return self._arrived.pop(0)

    def close(self) -> None:
        self.socket.close()

    def _read_with_descriptors(self) -> bytes:
        data, descriptors, _, _ = socket.recv_fds(self.socket, _READ_SIZE, _MOST_DESCRIPTORS)
        self.descriptors += descriptors
        return data

    def _decode(self, data: bytes) -> list[MessageT]:
        if not data:
            raise EOFError
        self.last_size = len(data)
        return self._decoder.feed(data)


def socket_pair() -> tuple[int, int]:
    left, right = socket.socketpair()
    return left.detach(), right.detach()
