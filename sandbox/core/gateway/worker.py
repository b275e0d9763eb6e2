"""The gateway process: the sandbox's only way out."""

import asyncio
import errno
import select
import socket
from contextlib import closing
from functools import partial
from typing import Any

from sandbox.core.errors import SandboxError
from sandbox.core.gateway.broker.credentials import Brokered
from sandbox.core.gateway.context import GatewayContext
from sandbox.core.gateway.dial import LOOPBACK, Dialer, MakeSocket
from sandbox.core.gateway.dns.resolver import Resolver
from sandbox.core.gateway.plan import NetworkPlan
from sandbox.core.gateway.record import NetworkRecord
from sandbox.core.gateway.relay.link import lay_link
from sandbox.core.gateway.relay.questions import Questions
from sandbox.core.gateway.relay.relay import Relay
from sandbox.core.ipc.channel import Channel
from sandbox.core.ipc.gateway_messages import Leaving, Resume, Served
from sandbox.core.ipc.messages import Answered, Entered, Failed, Finish, PolicyChanged, Ready
from sandbox.core.linux.network_namespace import NamespaceSide, SocketMaker
from sandbox.core.policy.addresses import parse_address
from sandbox.core.policy.hosts import HostRules

DELIVERY_SECONDS = 2.0  # for what was written just before the tree ended
_HEARING_SECONDS = 5.0


def serve(plan: NetworkPlan, supervisor: Channel, recorder: Channel, observer: Channel | None) -> None:
    """Returns on `Finish`, or when the supervisor is gone."""
    try:
        _serve(plan, supervisor, recorder, observer)
    except SandboxError as error:
        # Leaving at once would kill the tree, and another worker might report that before this is heard.
        supervisor.send(Failed(str(error)))
        select.select([supervisor], [], [], _HEARING_SECONDS)


def _serve(plan: NetworkPlan, supervisor: Channel, recorder: Channel, observer: Channel | None) -> None:
    early: list[Any] = []
    while not (entered := next((each for each in early if isinstance(each, Entered)), None)):
        select.select([supervisor], [], [])
        try:
            early += supervisor.receive()
        except EOFError:
            return
        if any(isinstance(each, Finish) for each in early):
            return
    try:
        maker = SocketMaker(entered.init_pid)
    except OSError as error:
        raise SandboxError(
            f"the gateway cannot set up the sandbox's network ({error.strerror}); "
            "`sandbox doctor` checks user and network namespaces, and --net none needs no gateway"
        ) from None
    with closing(maker):
        if plan.can_grant_hosts:
            lay_link(maker, entered.init_pid)
        try:
            asyncio.run(_run(plan, maker, supervisor, recorder, observer, early))
        except ExceptionGroup as group:
            raise group.exceptions[0] from None


async def _run(
    plan: NetworkPlan,
    maker: SocketMaker,
    supervisor: Channel,
    recorder: Channel,
    observer: Channel | None,
    early: list[Any],
) -> None:
    record = NetworkRecord(recorder.send)
    try:
        with closing(Dialer(plan.proxies)) as dialer:
            async with asyncio.TaskGroup() as tasks:
                context = GatewayContext(HostRules(plan.network), record, dialer, tasks)
                await Gateway(plan, context, maker, supervisor, observer).run(early)
    finally:
        record.flush()


class Gateway:
    def __init__(
        self,
        plan: NetworkPlan,
        context: GatewayContext,
        maker: SocketMaker,
        supervisor: Channel,
        observer: Channel | None,
    ) -> None:
        self._plan = plan
        self._context = context
        self._maker = maker
        self._supervisor = supervisor
        self._observer = observer
        self._questions = Questions(supervisor.send)
        self._relay = Relay(context, maker, self._questions)
        self._loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[None] = self._loop.create_future()

    async def run(self, early: list[Any]) -> None:
        # A fault in a callback would otherwise only be logged, and leave the network half working.
        self._loop.set_exception_handler(lambda _, details: self._fault(details))
        self._open_ports()
        self._loop.add_reader(self._supervisor, self._hear_supervisor)
        self._loop.add_reader(self._maker, self._lose_helper)
        if self._observer:
            ports = (*self._plan.network.host_ports, *(each.port for each in self._plan.brokered))
            self._observer.send(Served(frozenset(ports)))
            self._loop.add_reader(self._observer, self._catch_up)
        self._context.catch_up = self._catch_up
        for message in early:
            self._obey(message)
        self._supervisor.send(Ready())
        await self._ended
        self._context.stop_all_listening()
        await self._relay.deliver(DELIVERY_SECONDS)
        self._context.cancel_tasks()

    def _open_ports(self) -> None:
        context, network = self._context, self._plan.network
        inside = partial(self._maker.make, NamespaceSide.SANDBOX)
        Resolver(context, inside(socket.AF_INET, socket.SOCK_DGRAM))
        for port in set(network.host_ports):
            for listener in _bind_loopback(inside, port, "--host-port"):
                context.listen(listener, partial(self._relay.forward, port, socket.socket, False))
        for port in set(network.publish):
            for listener in _bind_loopback(socket.socket, port, "--publish"):
                context.listen(listener, partial(self._relay.forward, port, inside, True), from_sandbox=False)
        for credential in self._plan.brokered:
            self._open_broker(credential, inside)
        self._listen_unannounced()

    def _open_broker(self, credential: Brokered, inside: MakeSocket) -> None:
        from sandbox.core.gateway.broker.broker import Broker  # h11 is slow to import

        broker = Broker(self._context, credential, self._plan.authorities)
        self._context.on_new_rules.append(broker.rejudge)
        for listener in _bind_loopback(inside, credential.port, "the broker's port"):
            self._context.listen(listener, broker.serve)

    def _listen_unannounced(self) -> None:
        if self._plan.can_grant_hosts and not self._observer:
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

    def _obey(self, message: object) -> None:
        if isinstance(message, Answered):
            self._questions.answered(message)
        elif isinstance(message, PolicyChanged) and self._plan.can_grant_hosts:
            self._context.change_rules(HostRules(self._plan.with_registries(message.policy.network)))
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
