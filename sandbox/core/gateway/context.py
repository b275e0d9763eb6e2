"""What the resolver, the relay, the ports and the broker share, and the owner of their tasks."""

import asyncio
import errno
import resource
import socket
import time
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple

from sandbox.core.gateway.dial import Dialer
from sandbox.core.gateway.names import Names
from sandbox.core.gateway.pump import Pipes, reset, tune
from sandbox.core.gateway.questions import Questions
from sandbox.core.gateway.record import NetworkRecord
from sandbox.core.gateway.urls import Url
from sandbox.core.ipc.events import Actor
from sandbox.core.ipc.messages import PortOwner
from sandbox.core.policy.addresses import parse_address
from sandbox.core.policy.hosts import Host, HostRules
from sandbox.core.policy.model import NetworkSettings, RemoteAccess, Verdict
from sandbox.core.policy.reasons import Reason

MAX_CONNECTIONS = 2048
_SPARE_DESCRIPTORS = 512
_ACCEPTS_AT_ONCE = 64
_OWNER_SECONDS = 60.0  # after which the port may have passed to a socket that nobody announced


ServeClient = Callable[[socket.socket, Actor | None], Coroutine[Any, Any, None]]


class BrokeredHost(NamedTuple):
    serve: ServeClient
    reason: Reason | None  # why it needs no allow rule


class GatewayContext:
    def __init__(
        self,
        network: NetworkSettings,
        access: RemoteAccess,
        questions: Questions,
        record: NetworkRecord,
        dialer: Dialer,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self.network, self.rules, self.access = network, HostRules(network), access
        self.questions = questions
        self.brokered: dict[tuple[Host, int], BrokeredHost] = {}  # whose connections the broker takes over
        self.approved_hosts: set[tuple[Actor | None, Url]] = set()  # a yes for once, by process
        self.record = record
        self.dialer = dialer
        self.names = Names()
        self.pipes = Pipes()
        self.connections = 0
        self.max_connections = _connection_limit()
        self.catch_up: Callable[[], None] = lambda: None  # reads the messages that are waiting
        self.on_new_rules: list[Callable[[], None]] = []
        self._owners: dict[tuple[int, int], tuple[float, Actor | None]] = {}  # by socket type and port
        self._group = tasks
        self._tasks: set[asyncio.Task[None]] = set()
        self._listeners: dict[socket.socket, Callable[[], None]] = {}

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._group.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def judge(self, host: Host, port: int | None) -> Verdict:
        """As the host rules do, but a secret's own host needs only the absence of a `deny`."""
        verdict = self.rules.judge(host, port)
        for (name, its_port), (_, reason) in self.brokered.items():
            if reason and name == host and port in (None, its_port):
                return self.rules.denial(host, port) or Verdict("allow", reason)
        return verdict

    def change_rules(self, network: NetworkSettings, access: RemoteAccess) -> None:
        self.network, self.rules, self.access = network, HostRules(network), access
        for react in list(self.on_new_rules):
            react()

    def note_owner(self, owner: PortOwner) -> None:
        self._owners[owner.kind, owner.port] = time.monotonic() + _OWNER_SECONDS, owner.actor

    def actor_at(self, kind: int, port: int) -> Actor | None:
        """The observer writes before it lets a call go on, so its message has arrived by now."""
        self.catch_up()
        expiry, actor = self._owners.get((kind, port), (0, None))
        return actor if time.monotonic() < expiry else None

    def watch(self, listener: socket.socket, on_ready: Callable[[], None]) -> None:
        listener.setblocking(False)
        self._listeners[listener] = on_ready
        asyncio.get_running_loop().add_reader(listener, on_ready)

    def listen(self, listener: socket.socket, serve: ServeClient, from_sandbox: bool = True) -> None:
        """`serve` owns each connection that it is given."""

        def accept() -> None:
            for _ in range(_ACCEPTS_AT_ONCE):
                try:
                    client, peer = listener.accept()
                except OSError as error:
                    if error.errno == errno.ECONNABORTED:
                        continue
                    return
                actor = self.actor_at(socket.SOCK_STREAM, peer[1]) if from_sandbox else None
                if self.connections < self.max_connections:
                    self.connections += 1
                    self.spawn(serve(tune(client), actor)).add_done_callback(self._count_down)
                else:
                    address, port = client.getsockname()[:2]
                    host = self.names.host_at(parse_address(address))
                    self.record.refusal(
                        actor, host, port, Reason("limit", f"{self.max_connections} connections")
                    )
                    reset(client)

        listener.listen(socket.SOMAXCONN)
        self.watch(listener, accept)

    def stop_listening(self, listener: socket.socket, serves_arrivals: bool = True) -> None:
        if serves_arrivals:
            self._listeners[listener]()
        del self._listeners[listener]
        asyncio.get_running_loop().remove_reader(listener)
        listener.close()

    def stop_all_listening(self) -> None:
        self.catch_up()
        for listener in list(self._listeners):
            if listener in self._listeners:  # serving one may bring the news that another is revoked
                self.stop_listening(listener)

    def cancel_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()

    def _count_down(self, _: object) -> None:
        self.connections -= 1


def _connection_limit() -> int:
    """Raises the limit on descriptors. A connection takes two, or three while it tries another address."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    available = min(hard, 3 * MAX_CONNECTIONS + _SPARE_DESCRIPTORS)
    resource.setrlimit(resource.RLIMIT_NOFILE, (available, hard))
    return max(16, (available - _SPARE_DESCRIPTORS) // 3)
