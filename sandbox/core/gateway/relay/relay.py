"""Judges each connection that leaves the sandbox, and dials the allowed ones from the host.

The verdict that counts is reached here, on the address that the kernel reports for the accepted
socket. What the observer says of a paused `connect` only opens a port, or fails the call sooner.
"""

import asyncio
import errno
import socket
from functools import partial
from itertools import islice

from sandbox.core.gateway.context import GatewayContext
from sandbox.core.gateway.dial import LOOPBACK, MakeSocket, connect_any, is_own
from sandbox.core.gateway.pump import TCP_CLOSE_WAIT, TCP_ESTABLISHED, tcp_state
from sandbox.core.gateway.record import Refused
from sandbox.core.gateway.relay.connection import RelayedConnection
from sandbox.core.gateway.relay.inspection import Inspector
from sandbox.core.gateway.relay.link import SANDBOX_ADDRESSES
from sandbox.core.ipc.events import Actor
from sandbox.core.ipc.messages import PortOwner
from sandbox.core.linux.network_namespace import NamespaceSide, SocketMaker
from sandbox.core.policy.addresses import SYNTHETIC, Address, parse_address
from sandbox.core.policy.hosts import WEB_PORTS, Host, parse_host
from sandbox.core.policy.model import Verdict
from sandbox.core.policy.reasons import Reason
from sandbox.core.text import shorten

MAX_PORTS = 256
# With no observer to announce a connection, the relay listens on these and on the ports that rules name.
COMMON_PORTS = (*WEB_PORTS, 22, 465, 587, 993, 3306, 5432, 6379, 8000, 8080, 8443, 9418, 27017)

_OPENING_WAIT_SECONDS = 0.2


class Relay:
    def __init__(self, context: GatewayContext, maker: SocketMaker) -> None:
        self._context = context
        self._maker = maker
        self._questions = context.questions
        self._listeners: dict[int, socket.socket] = {}
        self._judged: set[RelayedConnection] = set()  # those that the current rules let through
        self._sending: set[asyncio.Future[None]] = set()
        context.on_new_rules.append(self._rejudge)

    def listen_on(self, port: int) -> None:
        """Past the limit, the port that was wanted longest ago is closed."""
        if (listener := self._listeners.pop(port, None)) is None:
            try:
                listener = self._maker.make(NamespaceSide.GATEWAY, socket.AF_INET6, socket.SOCK_STREAM)
            except OSError:
                listener = self._maker.make(NamespaceSide.GATEWAY, socket.AF_INET, socket.SOCK_STREAM)
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(("", port))
            self._context.listen(listener, self._serve)
        self._listeners[port] = listener
        if len(self._listeners) > MAX_PORTS:
            oldest = self._listeners.pop(next(iter(self._listeners)))
            self._context.stop_listening(oldest)

    def listen_on_likely_ports(self) -> None:
        ranges = sorted(self._context.rules.named_ports(), key=len)
        named = (port for ports in ranges for port in ports[:MAX_PORTS])
        brokered = (port for _, port in self._context.brokered)
        for port in islice(dict.fromkeys((*COMMON_PORTS, *brokered, *named)), MAX_PORTS):
            self.listen_on(port)

    def expect(self, owner: PortOwner, address: Address, port: int) -> int:
        """Prepares for a paused `connect`. Returns the errno with which it should fail, or 0."""
        if str(address) in SANDBOX_ADDRESSES.values() or not port:
            return 0
        host = self._context.names.host_at(address)
        if owner.kind != socket.SOCK_STREAM:
            # The route refuses it. getaddrinfo connects UDP sockets only to sort the addresses of a name.
            if address not in SYNTHETIC:
                self.note_datagram(owner.actor, address, port)
            return 0
        if (verdict := self._judge(host, port)).decision == "deny":
            self._context.record.refusal(owner.actor, host, port, verdict.reason)
            return errno.ECONNREFUSED
        self.listen_on(port)
        return 0

    def note_datagram(self, actor: Actor | None, address: Address, port: int) -> None:
        if str(address) not in SANDBOX_ADDRESSES.values():
            host = self._context.names.host_at(address)
            self._context.record.refusal(actor, host, port, Reason("protocol", "only TCP leaves the sandbox"))

    def _rejudge(self) -> None:
        """Closes the connections that the new rules would not let through."""
        self._questions.settle(self._context.rules)
        for connection in list(self._judged):
            verdict = self._judge(connection.host, connection.port)
            connection.approved &= verdict.decision == "ask"
            refusal = None if connection.approved or verdict.decision == "allow" else verdict
            if not refusal and connection.address:
                refusal = self._refusal_at(connection, connection.address)
            if refusal:
                self._judged.remove(connection)
                connection.revoke(refusal.reason)

    async def forward(
        self, port: int, make: MakeSocket, inbound: bool, client: socket.socket, actor: Actor | None
    ) -> None:
        """Carries a connection between the two loopbacks. The other side may listen on either family."""
        connection = RelayedConnection(self._context, client, actor, "localhost", port)
        connection.reason = Reason("published port" if inbound else "host port", str(port))
        connection.inbound = inbound
        addresses = LOOPBACK if client.family == socket.AF_INET else LOOPBACK[::-1]

        async def dial() -> socket.socket:
            if not inbound:
                if denial := self._context.rules.denial_of_host_port(port):  # by an edit since it was opened
                    raise Refused(denial.reason)
                self._await_delivery(connection)
            server, connection.address = await connect_any(addresses, port, make)
            return server

        await connection.run(dial)

    async def deliver(self, seconds: float) -> None:
        """Waits for what clients wrote before they ended."""
        await asyncio.sleep(0)  # Connections that were just accepted get their first turn.
        if self._sending:
            await asyncio.wait(self._sending, timeout=seconds)

    async def _serve(self, client: socket.socket, actor: Actor | None) -> None:
        address, port = client.getsockname()[:2]
        host = self._context.names.host_at(parse_address(address))
        brokered = self._context.brokered.get((host, port))
        if brokered and self._judge(host, port).decision != "deny":
            return await brokered.serve(client, actor)
        connection = RelayedConnection(self._context, client, actor, host, port)
        connection.inspector = Inspector(partial(self._check_claim, connection))
        try:
            await connection.run(partial(self._dial, connection))
        finally:
            self._judged.discard(connection)

    async def _dial(self, connection: RelayedConnection) -> socket.socket:
        await self._admit(connection)
        self._judged.add(connection)
        self._await_delivery(connection)
        if connection.port in WEB_PORTS:
            await connection.hear_opening(_OPENING_WAIT_SECONDS)
        permitted = partial(self._permitted, connection)
        server, address = await self._context.dialer.dial(connection.host, connection.port, permitted)
        connection.address = address
        # The rules may have changed while it was dialling.
        if address and (refusal := self._context.rules.denial(address, connection.port)):
            server.close()
            raise Refused(refusal.reason)
        return server

    async def _admit(self, connection: RelayedConnection) -> None:
        host, port = connection.host, connection.port
        while (verdict := self._judge(host, port)).decision == "ask" and not connection.approved:
            has_left = partial(_has_left, connection)
            if answer := await self._questions.ask(host, port, verdict, connection.actor, has_left):
                connection.reason, connection.approved = Reason("asked", answer.reason), answer.allowed
                if not answer.allowed:
                    raise Refused(connection.reason)
        if verdict.decision == "deny":
            raise Refused(verdict.reason)
        if verdict.decision == "allow":
            connection.reason, connection.approved = verdict.reason, False

    def _judge(self, host: Host, port: int) -> Verdict:
        if not isinstance(host, str) and host in SYNTHETIC:
            return Verdict("deny", Reason("protocol", "no name resolved to this address"))
        return self._context.judge(host, port)

    def _permitted(self, connection: RelayedConnection, addresses: list[Address]) -> list[Address]:
        refusals = {address: self._refusal_at(connection, address) for address in addresses}
        if permitted := [address for address, refusal in refusals.items() if not refusal]:
            return permitted
        raise Refused(next(refusal.reason for refusal in refusals.values() if refusal))

    def _refusal_at(self, connection: RelayedConnection, address: Address) -> Verdict | None:
        return self._context.rules.refusal_of_address(
            connection.host, connection.port, address, is_own, connection.approved
        )

    def _check_claim(self, connection: RelayedConnection, text: str) -> None:
        """A connection to a bare address may name any server that is not denied."""
        try:
            claimed = parse_host(text)
        except ValueError:
            reason = Reason("protocol", f"not a host name, sent to {connection.host}")
            raise Refused(reason, shorten(text, 255)) from None
        if isinstance(connection.host, str) and claimed != connection.host:
            raise Refused(Reason("protocol", f"server name differs from {connection.host}"), str(claimed))
        if denial := self._context.rules.denial(claimed, connection.port):
            raise Refused(denial.reason, str(claimed))

    def _await_delivery(self, connection: RelayedConnection) -> None:
        self._sending.add(connection.delivered)
        connection.delivered.add_done_callback(self._sending.discard)


def _has_left(connection: RelayedConnection) -> bool:
    """A half-closed client that has sent something may still want a reply. No web client does that."""
    state = tcp_state(connection.client)
    if state == TCP_CLOSE_WAIT and connection.port not in WEB_PORTS:
        return not connection.client.recv(1, socket.MSG_PEEK)
    return state != TCP_ESTABLISHED
