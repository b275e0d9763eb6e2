"""The gateway process: the sandbox's only way out."""

import asyncio
import errno
import socket
from contextlib import closing
from functools import partial
from typing import Any

from sandbox.core.errors import SandboxError
from sandbox.core.gateway.context import GatewayContext
from sandbox.core.gateway.dial import LOOPBACK, Dialer, MakeSocket
from sandbox.core.gateway.dns.resolver import Resolver
from sandbox.core.gateway.proxy_settings import Proxies
from sandbox.core.gateway.record import NetworkRecord
from sandbox.core.gateway.relay.link import lay_link
from sandbox.core.gateway.relay.questions import Questions
from sandbox.core.gateway.relay.relay import Relay
from sandbox.core.ipc.channel import Channel
from sandbox.core.ipc.messages import (
    Answered,
    BrokerKey,
    Datagram,
    Failed,
    Finish,
    GatewaySecrets,
    GatewayStart,
    Leaving,
    ObserverToGateway,
    Ready,
    Resume,
    RulesChanged,
    Served,
    ToGateway,
)
from sandbox.core.ipc.notes import Batch
from sandbox.core.linux.network_namespace import NamespaceSide, SocketMaker
from sandbox.core.linux.polling import is_readable
from sandbox.core.policy.addresses import parse_address
from sandbox.core.policy.hosts import HostRules
from sandbox.core.walls.confinement import confine

DELIVERY_SECONDS = 2.0  # for what was written just before the tree ended
_HEARING_SECONDS = 5.0


def serve(fd: int) -> None:
    """The gateway's process. Returns on `Finish`, or when the supervisor is gone."""
    supervisor: Channel[ToGateway] = Channel(fd, ToGateway)
    if not isinstance(start := supervisor.wait(), GatewayStart):
        return
    try:
        _serve(start, supervisor)
    except SandboxError as error:
        # Leaving at once would kill the tree, and another worker might report that before this is heard.
        supervisor.send(Failed(str(error)))
        is_readable(supervisor, _HEARING_SECONDS)


def _serve(start: GatewayStart, supervisor: Channel[ToGateway]) -> None:
    try:
        maker = SocketMaker(start.init_pid, start.helper_filter)
    except OSError as error:
        raise SandboxError(
            f"the gateway cannot set up the sandbox's network ({error.strerror}); "
            "`sandbox doctor` checks user and network namespaces, and --net none needs no gateway"
        ) from None
    with closing(maker):
        if start.link:
            lay_link(maker, start.init_pid, start.link)
        confine(start.confinement, start.init_pid)
        try:
            asyncio.run(_run(start, maker, supervisor))
        except ExceptionGroup as group:
            raise group.exceptions[0] from None


async def _run(start: GatewayStart, maker: SocketMaker, supervisor: Channel[ToGateway]) -> None:
    for_secrets, to_recorder, *to_observer = supervisor.descriptors
    with closing(Channel[GatewaySecrets](for_secrets, GatewaySecrets)) as channel:
        secrets = channel.wait()
    recorder: Channel[None] = Channel(to_recorder, None)
    observer: Channel[ObserverToGateway] | None = (
        Channel(to_observer[0], ObserverToGateway) if to_observer else None
    )
    record = NetworkRecord(lambda events: recorder.send(Batch([*events])))
    try:
        with closing(Dialer(Proxies.of(secrets.proxy_variables))) as dialer:
            async with asyncio.TaskGroup() as tasks:
                context = GatewayContext(HostRules(start.network), record, dialer, tasks)
                await Gateway(start, secrets.keys, context, maker, supervisor, observer).run()
    finally:
        record.flush()


class Gateway:
    def __init__(
        self,
        start: GatewayStart,
        keys: list[BrokerKey],
        context: GatewayContext,
        maker: SocketMaker,
        supervisor: Channel[ToGateway],
        observer: Channel[ObserverToGateway] | None,
    ) -> None:
        self._start, self._keys = start, keys
        self._context = context
        self._maker = maker
        self._supervisor = supervisor
        self._observer = observer
        self._questions = Questions(supervisor.send)
        self._relay = Relay(context, maker, self._questions)
        self._loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[None] = self._loop.create_future()

    async def run(self) -> None:
        # A fault in a callback would otherwise only be logged, and leave the network half working.
        self._loop.set_exception_handler(lambda _, details: self._fault(details))
        self._open_ports()
        self._loop.add_reader(self._supervisor, self._hear_supervisor)
        self._loop.add_reader(self._maker, self._lose_helper)
        if self._observer:
            ports = (*self._start.network.host_ports, *(each.port for each in self._keys))
            self._observer.send(Served(frozenset(ports)))
            self._loop.add_reader(self._observer, self._catch_up)
        self._context.catch_up = self._catch_up
        self._supervisor.send(Ready())
        await self._ended
        self._context.stop_all_listening()
        await self._relay.deliver(DELIVERY_SECONDS)
        self._context.cancel_tasks()

    def _open_ports(self) -> None:
        context, network = self._context, self._start.network
        inside = partial(self._maker.make, NamespaceSide.SANDBOX)
        Resolver(context, inside(socket.AF_INET, socket.SOCK_DGRAM))
        for port in set(network.host_ports):
            for listener in _bind_loopback(inside, port, "--host-port"):
                context.listen(listener, partial(self._relay.forward, port, socket.socket, False))
        for port in set(network.publish):
            for listener in _bind_loopback(socket.socket, port, "--publish"):
                context.listen(listener, partial(self._relay.forward, port, inside, True), from_sandbox=False)
        for credential in self._keys:
            self._open_broker(credential, inside)
        self._listen_unannounced()

    def _open_broker(self, credential: BrokerKey, inside: MakeSocket) -> None:
        from sandbox.core.gateway.broker.broker import Broker  # h11 is slow to import
        from sandbox.core.gateway.broker.credentials import Brokered

        broker = Broker(self._context, Brokered.of(credential), self._start.authorities)
        self._context.on_new_rules.append(broker.rejudge)
        for listener in _bind_loopback(inside, credential.port, "the broker's port"):
            self._context.listen(listener, broker.serve)

    def _listen_unannounced(self) -> None:
        if self._start.link and not self._observer:
            self._relay.listen_on_likely_ports()

    def _hear_supervisor(self) -> None:
        if self._ended.done():
            return
        try:
            messages = self._supervisor.receive()
        except EOFError:
            messages = [Finish()]
        for message in messages:
            self._obey(message)

    def _obey(self, message: ToGateway) -> None:
        if isinstance(message, Answered):
            self._questions.answered(message)
        elif isinstance(message, RulesChanged) and self._start.link:
            self._context.change_rules(HostRules(message.network))
            self._listen_unannounced()
        elif isinstance(message, Finish) and not self._ended.done():
            self._loop.remove_reader(self._supervisor)
            self._ended.set_result(None)

    def _catch_up(self) -> None:
        """A grant that was made before a lookup or a connection began must count for it."""
        observer = self._observer
        if not observer:
            return self._hear_supervisor()
        try:
            messages = observer.receive()
            self._hear_supervisor()
            for message in messages:
                if isinstance(message, Datagram):
                    self._relay.note_datagram(message.actor, parse_address(message.address), message.port)
                    continue
                self._context.note_owner(message.owner if isinstance(message, Leaving) else message)
                if isinstance(message, Leaving) and not self._ended.done():
                    error = self._relay.expect(message.owner, parse_address(message.address), message.port)
                    observer.send(Resume(message.call, error))
        except (EOFError, ConnectionError):
            self._loop.remove_reader(observer)  # The supervisor ends the session.
            self._observer = None

    def _lose_helper(self) -> None:
        self._loop.remove_reader(self._maker)
        raise SandboxError("the gateway's helper process died")

    def _fault(self, details: dict[str, Any]) -> None:
        is_callback = "handle" in details and "exception" in details
        if is_callback and not self._ended.done():
            self._ended.set_exception(details["exception"])


def _bind_loopback(make: MakeSocket, port: int, purpose: str) -> list[socket.socket]:
    listeners = []
    for family, address in zip((socket.AF_INET, socket.AF_INET6), LOOPBACK, strict=True):
        try:
            listener = make(family, socket.SOCK_STREAM)
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((str(address), port))
            listener.listen()
        except OSError as error:
            if family == socket.AF_INET6 and error.errno in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                break
            raise SandboxError(
                f"{purpose} {port}: cannot listen on {address} ({error.strerror}); "
                "stop the program that holds the port, or choose another above 1023"
            ) from None
        listeners.append(listener)
    return listeners
