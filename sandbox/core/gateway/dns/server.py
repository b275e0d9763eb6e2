"""The socket at which the sandbox's lookups arrive, with a gateway or without one."""

import socket
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from sandbox.core.gateway.dns import packets as dns

ClientAddress = tuple[str, int]

_QUERIES_AT_ONCE = 64
_RECEIVE_BUFFER = 4 << 20


class DnsSocket:
    def __init__(self, inside: socket.socket) -> None:
        """`inside` is a new UDP socket in the sandbox's namespace. Raises OSError."""
        self.socket = inside
        self._recent: deque[tuple[ClientAddress, str]] = deque(maxlen=_QUERIES_AT_ONCE)
        inside.setblocking(False)
        inside.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER)
        inside.bind(("127.0.0.1", dns.PORT))

    def queries(self) -> Iterator[tuple[dns.Query | None, ClientAddress]]:
        """Some of those that are waiting, so that a flood holds up no other work. None is a malformed one."""
        for _ in range(_QUERIES_AT_ONCE):
            try:
                packet, client = self.socket.recvfrom(512)
                query = dns.parse_query(packet)
            except BlockingIOError:
                return
            except ValueError:
                query = None
            yield query, client

    def reply(self, query: dns.Query, client: ClientAddress, code: int, address: bytes | None = None) -> None:
        with suppress(OSError):  # The client may be gone.
            self.socket.sendto(dns.answer(query, code, address if query.type == dns.TYPE_A else None), client)

    def is_new_lookup(self, client: ClientAddress, name: str) -> bool:
        """One lookup asks for A and AAAA records from one port, and is one event."""
        if is_new := (client, name) not in self._recent:
            self._recent.append((client, name))
        return is_new
