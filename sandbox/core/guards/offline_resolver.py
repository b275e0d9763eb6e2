"""Learns which names a sandbox with no gateway looks up, and answers that none exists."""

import socket
from collections.abc import Callable
from contextlib import suppress

from sandbox.core.gateway.dns import packets as dns
from sandbox.core.gateway.dns.server import ClientAddress, DnsSocket
from sandbox.core.ipc.events import Actor, Event, NetworkEvent
from sandbox.core.policy.hosts import HostRules, canonical_name
from sandbox.core.policy.model import NetworkSettings, Rules
from sandbox.core.policy.reasons import NO_NETWORK


class OfflineResolver:
    def __init__(self, inside: socket.socket, note: Callable[[Event], None], denied: Rules) -> None:
        self._rules = HostRules(NetworkSettings(deny=denied))
        self.owners: dict[int, Actor | None] = {}  # by the client's port
        self._note = note
        self._server = DnsSocket(inside)

    def answer_queries(self) -> None:
        for query, client in self._server.queries():
            if query:
                self._server.reply(query, client, dns.NO_SUCH_NAME)
                self._record(client, query.name)

    def _record(self, client: ClientAddress, name: str) -> None:
        if name.endswith(dns.REVERSE_ZONES) or not self._server.is_new_lookup(client, name):
            return
        refusal = NetworkEvent(
            "resolve", name, None, NO_NETWORK, outcome="blocked", actor=self.owners.get(client[1])
        )
        with suppress(ValueError):
            refusal.host = canonical_name(name)
            if denial := self._rules.denial(refusal.host, None):
                refusal.rule = denial.reason
            else:
                refusal.allow = f"--allow-host {refusal.host}"
        self._note(refusal)
