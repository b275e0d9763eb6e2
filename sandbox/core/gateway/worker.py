"""The gateway process: the sandbox's only way out."""

import asyncio
import socket
from contextlib import closing
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from sandbox.core.errors import SandboxError
from sandbox.core.gateway.context import BrokeredHost, GatewayContext, ServeClient
from sandbox.core.gateway.dial import Dialer
from sandbox.core.gateway.dns.resolver import Resolver
from sandbox.core.gateway.proxy_settings import Proxies
from sandbox.core.gateway.questions import Questions
from sandbox.core.gateway.record import NetworkRecord
from sandbox.core.gateway.relay.link import lay_link
from sandbox.core.gateway.relay.ports import ForwardedPorts, bind_loopback
from sandbox.core.gateway.relay.relay import Relay
from sandbox.core.ipc.channel import LONGEST_MESSAGE, Channel
from sandbox.core.ipc.codec import Decoder
from sandbox.core.ipc.events import Actor
from sandbox.core.ipc.messages import (
    Answered,
    Datagram,
    Failed,
    Finish,
    GatewaySecrets,
    GatewayStart,
    Leaving,
    ObserverToGateway,
    PortPair,
    PortsServed,
    Ready,
    Resume,
    RulesChanged,
    Served,
    ToGateway,
    WantPorts,
)
from sandbox.core.ipc.notes import Batch
from sandbox.core.linux.network_namespace import NamespaceSide, SocketMaker
from sandbox.core.linux.polling import is_readable
from sandbox.core.policy.addresses import parse_address
from sandbox.core.policy.shapes import port_sides
from sandbox.core.walls.confinement import confine

if TYPE_CHECKING:
    from sandbox.core.gateway.broker.broker import Broker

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
        # Exiting kills the tree, and another worker might report that first. So wait for the supervisor.
        supervisor.send(Failed(str(error)))
        is_readable(supervisor, _HEARING_SECONDS)


def _serve(start: GatewayStart, supervisor: Channel[ToGateway]) -> None:
    with closing(_socket_maker(start)) as maker:
        if start.link:
            lay_link(maker, start.init_pid, start.link)
        confine(start.confinement, start.init_pid)
        try:
            asyncio.run(_run(start, maker, supervisor))
        except ExceptionGroup as group:
            raise group.exceptions[0] from None


def _socket_maker(start: GatewayStart) -> SocketMaker:
    try:
        return SocketMaker(start.init_pid, start.helper_filter, not start.is_late)
    except OSError as error:
        raise SandboxError(
            f"the gateway cannot set up the sandbox's network ({error.strerror}); "
            "`sandbox doctor` checks user and network namespaces, and --net none needs no gateway"
        ) from None


async def _run(start: GatewayStart, maker: SocketMaker, supervisor: Channel[ToGateway]) -> None:
    with open(supervisor.descriptors.popleft(), "rb") as file:
        (secrets,) = Decoder[GatewaySecrets](GatewaySecrets, LONGEST_MESSAGE).feed(file.read())
    recorder: Channel[None] = Channel(supervisor.descriptors.popleft(), None)
    record = NetworkRecord(lambda events: recorder.send(Batch([*events])))
    try:
        with closing(Dialer(Proxies.of(secrets.proxy_variables))) as dialer:
            async with asyncio.TaskGroup() as tasks:
                questions = Questions(supervisor.send)
                context = GatewayContext(start.network, start.access, questions, record, dialer, tasks)
                await Gateway(start, secrets, context, maker, supervisor).run()
    finally:
        record.flush()


class Gateway:
    def __init__(
        self,
        start: GatewayStart,
        secrets: GatewaySecrets,
        context: GatewayContext,
        maker: SocketMaker,
        supervisor: Channel[ToGateway],
    ) -> None:
        self._start, self._secrets = start, secrets
        self._context = context
        self._maker = maker
        self._supervisor = supervisor
        descriptors = supervisor.descriptors
        self._errands = descriptors.popleft()
        self._door = socket.socket(fileno=descriptors.popleft()) if start.has_open_door else None
        self._observer = (
            Channel[ObserverToGateway](descriptors[0], ObserverToGateway) if descriptors else None
        )
        self._relay = Relay(context, maker)
        self._served: set[int] = set()  # ports on the sandbox's loopback
        self._inside = partial(maker.make, NamespaceSide.SANDBOX)
        self._ports = ForwardedPorts(context, self._relay, self._inside, self._served)
        self._loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[None] = self._loop.create_future()

    async def run(self) -> None:
        # A fault in a callback would otherwise only be logged, and leave the network half working.
        self._loop.set_exception_handler(lambda _, details: self._fault(details))
        network = self._start.network
        if self._door:
            self._served.add(self._door.getsockname()[1])
            self._context.listen(self._door, self._serve_door)
        if not self._start.is_late:
            self._open_own_ports()
            self._ports.serve(network.host_ports, [PortPair(*port_sides(each)) for each in network.publish])
        self._loop.add_reader(self._maker, self._lose_helper)
        if self._start.trusts_at_once:
            await self._broker.publish_authority()
        self._loop.add_reader(self._supervisor, self._hear_supervisor)
        if self._observer:
            self._observer.send(Served(frozenset(self._served)))
            self._loop.add_reader(self._observer, self._catch_up)
        self._context.catch_up = self._catch_up
        self._supervisor.send(Ready(tuple(self._ports.published)))
        self._hear_supervisor()
        await self._ended
        self._context.stop_all_listening()
        await self._relay.deliver(DELIVERY_SECONDS)
        self._context.cancel_tasks()

    @cached_property
    def _broker(self) -> "Broker":
        from sandbox.core.gateway.broker.broker import Broker  # h11 is slow to import

        return Broker(self._context, self._start, self._secrets, self._errands)

    async def _serve_door(self, client: socket.socket, actor: Actor | None) -> None:
        """Loads the broker only once git connects."""
        await self._broker.serve_door(client, actor)

    def _open_own_ports(self) -> None:
        context, start, secrets, inside = self._context, self._start, self._secrets, self._inside

        def serve_inside(port: int, serve: ServeClient) -> None:
            if port not in self._served:
                self._served.add(port)
                for listener in bind_loopback(inside, port, "the broker's port"):
                    context.listen(listener, serve)

        Resolver(context, inside(socket.AF_INET, socket.SOCK_DGRAM))
        if secrets.keys or secrets.logins or start.sign_ins:
            for credential in self._broker.credentials:
                if credential.spec.upstream:
                    serve_inside(credential.spec.port, partial(self._broker.serve_base_url, credential))
            for origin, reason in self._broker.origins().items():
                serve = partial(self._broker.serve_origin, origin)
                if origin.is_loopback:
                    serve_inside(origin.port, serve)
                else:
                    context.brokered[origin.host, origin.port] = BrokeredHost(serve, reason)
        if start.door:
            serve_inside(start.door.port, self._serve_door)
        self._listen_unannounced()

    def _listen_unannounced(self) -> None:
        """With no observer, nothing says which port a connection is about to need."""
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
            self._context.questions.answered(message)
        elif isinstance(message, RulesChanged) and not self._start.network.switched_off:
            self._context.change_rules(message.network, message.access)
            self._listen_unannounced()
        elif isinstance(message, WantPorts):
            try:
                self._ports.serve(message.host_ports, message.published)
                self._supervisor.send(PortsServed(tuple(self._ports.published)))
            except SandboxError as error:
                self._supervisor.send(PortsServed(tuple(self._ports.published), str(error)))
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
