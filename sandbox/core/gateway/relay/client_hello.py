"""The server name in a TLS ClientHello (RFC 8446, RFC 6066). No I/O."""

HANDSHAKE_RECORD = b"\x16\x03"
MAX_HELLO = 65536

_CLIENT_HELLO, _SERVER_NAME, _HOST_NAME = 1, 0, 0


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._offset = 0

    def __bool__(self) -> bool:
        return self._offset < len(self._data)

    def take(self, size: int) -> bytes:
        self._offset += size
        if self._offset > len(self._data):
            raise ValueError("a field runs past its end")
        return self._data[self._offset - size : self._offset]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size))

    def vector(self, length_size: int) -> bytes:
        return self.take(self.number(length_size))


class ClientHello:
    """Gathers the message, which may be spread over any number of records."""

    def __init__(self) -> None:
        self._records = bytearray()
        self._message = bytearray()

    def feed(self, data: bytes) -> list[bytes] | None:
        """Every server name in it, or None until it is whole. Raises ValueError."""
        records, message = self._records, self._message
        records += data
        while len(records) >= 5:
            end = 5 + int.from_bytes(records[3:5])
            if not records.startswith(HANDSHAKE_RECORD) or end == 5:
                raise ValueError("not a handshake record")
            if len(records) < end:
                break
            message += records[5:end]
            del records[:end]
            size = int.from_bytes(message[1:4])
            if message[0] != _CLIENT_HELLO or size > MAX_HELLO:
                raise ValueError("not a ClientHello of a usual size")
            if len(message) >= 4 + size:
                return _server_names(_Cursor(bytes(message[4 : 4 + size])))
        return None


def _server_names(hello: _Cursor) -> list[bytes]:
    hello.take(2 + 32)  # version and random
    for length_size in (1, 2, 1):  # session id, cipher suites and compression methods
        hello.vector(length_size)
    extensions = _Cursor(hello.vector(2) if hello else b"")
    names = []
    while extensions:
        kind, body = extensions.number(2), extensions.vector(2)
        entries = _Cursor(_Cursor(body).vector(2) if kind == _SERVER_NAME else b"")
        while entries:
            if entries.number(1) != _HOST_NAME:
                raise ValueError("an unknown kind of server name")
            names.append(entries.vector(2))
    return names
