"""Learns which names a sandbox with no gateway looks up, and answers that none exists."""

import socket
from collections.abc import Callable
from contextlib import closing, suppress

from sandbox.audit.events import Actor, Event, event
from sandbox.linux.network_namespace import Side, SocketMaker
from sandbox.observe import dns
from sandbox.policy.hosts import NETWORK_OFF, canonical_name

_QUERIES_AT_ONCE = 64


class OfflineResolver:
    """Made at the first lookup, so that other sessions pay nothing for it. Raises OSError."""

    def __init__(self, pid: int, note: Callable[[Event], None]) -> None:
        self.owners: dict[int, Actor | None] = {}  # by the client's port
        self._note = note
        self._last: tuple[int, str] | None = None
        with closing(SocketMaker(pid, with_gateway_side=False)) as maker:
            self.socket = maker.make(Side.SANDBOX, socket.AF_INET, socket.SOCK_DGRAM)
        self.socket.setblocking(False)
        self.socket.bind(("127.0.0.1", dns.PORT))

    def answer_queries(self) -> None:
        for _ in range(_QUERIES_AT_ONCE):
            try:
                packet, client = self.socket.recvfrom(512)
            except OSError:
                return
            with suppress(ValueError, OSError):
                query = dns.parse_query(packet)
                self.socket.sendto(dns.answer(query, dns.NO_SUCH_NAME), client)
                self._record(client[1], query.name)

    def _record(self, port: int, name: str) -> None:
        # One lookup asks for A and AAAA records from one port, and is one event.
        if (port, name) == self._last or name.endswith(dns.REVERSE_ZONES):
            return
        self._last = port, name
        fields = {"host": name, "rule": NETWORK_OFF.rule}
        with suppress(ValueError):
            fields["host"] = canonical_name(name)
            fields["allow"] = f"--allow-host {fields['host']}"
        self._note(event("network", "resolve", "blocked", self.owners.get(port), **fields))
