"""Connects the gateway to the other processes, and briefs it.

With no network, the gateway starts *late*: when git first connects to the broker's port (its door), or a
port is granted. Until then the supervisor holds the gateway's ends of its sockets, and makes the two sockets
that the observer may ask for: the door, and one to hear name lookups on.
"""

import os
import socket
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import TYPE_CHECKING

from sandbox.core.errors import SandboxError
from sandbox.core.gateway.plan import NetworkPlan
from sandbox.core.ipc.channel import Channel, socket_pair
from sandbox.core.ipc.messages import LookupSocket, OpenDoor
from sandbox.core.linux.polling import is_readable
from sandbox.core.supervisor.briefing import Briefing
from sandbox.core.supervisor.interfaces import LaunchPlan
from sandbox.core.supervisor.loop import Loop
from sandbox.core.supervisor.workers import Worker
from sandbox.core.walls.launch import ProcessTree
from sandbox.core.walls.seccomp import Filters

if TYPE_CHECKING:
    from sandbox.core.supervisor.errand_server import ErrandServer

_SocketRequests = Channel[LookupSocket | OpenDoor]


class GatewayLinks:
    def __init__(
        self, loop: Loop, launch: LaunchPlan, tree: ProcessTree, filters: Filters, on_door: Callable[[], None]
    ) -> None:
        """`on_door` is called when a connection waits there. It must call `brief` or `refuse_connection`."""
        self._loop, self._launch, self._tree, self._filters = loop, launch, tree, filters
        self._on_door = on_door
        self._is_late = not launch.network.needs_gateway
        # The gateway's descriptors, until it is briefed.
        self._to_recorder: int | None = None
        self._to_observer: int | None = None
        self._door: int | None = None
        self._socket_requests: _SocketRequests | None = None
        self._errands: ErrandServer | None = None  # once it is briefed

    def connect_recorder(self) -> int:
        """Returns the recorder's end."""
        theirs, self._to_recorder = socket_pair()
        return theirs

    def connect_observer(self) -> list[int]:
        """Returns the observer's ends: to us if the gateway is late, and to the gateway."""
        to_gateway, self._to_observer = socket_pair()
        if not self._is_late:
            return [to_gateway]
        to_us, ours = socket_pair()
        self._socket_requests = requests = _SocketRequests(ours, LookupSocket | OpenDoor, limit=100)
        self._loop.watch(ours, partial(self._make_sockets, requests, {LookupSocket, OpenDoor}))
        return [to_us, to_gateway]

    def open_door_at_launch(self) -> None:
        """Where no observer will ask for it in time."""
        if self._is_late and (self._launch.network.trusts_at_once or self._to_observer is None):
            try:
                self._open_door()
            except OSError as error:
                raise SandboxError(
                    f"cannot open git's door ({error.strerror}); --net none needs none"
                ) from None

    def open_door_for_grant(self) -> None:
        with suppress(OSError):  # a port can be granted without the door
            self._open_door()

    def refuse_connection(self) -> None:
        """Also drops what the observer told the gateway of it: on a full socket, the observer would block."""
        assert self._door is not None
        if self._to_observer is not None and is_readable(self._to_observer):
            os.read(self._to_observer, 1 << 20)  # more than the socket holds, so no message is cut
        with socket.socket(fileno=os.dup(self._door)) as door:
            door.accept()[0].close()

    def brief(self, gateway: Worker, briefing: Briefing, network: NetworkPlan) -> None:
        from sandbox.core.supervisor.errand_server import ErrandServer

        ours, to_errands = socket_pair()
        self._errands = ErrandServer(self._loop, ours, self._launch, self._tree.init_pid)
        start = briefing.for_gateway(network, self._door is not None)
        secrets = briefing.secrets_for_gateway(network)
        ends = [secrets, self._to_recorder, to_errands, self._door, self._to_observer]
        gateway.send(start, [fd for fd in ends if fd is not None])
        os.close(secrets)
        os.close(to_errands)
        self._close_held()

    def serve_errands_until_ready(self, gateway: Worker) -> None:
        assert self._errands
        self._errands.serve_until_ready(gateway)

    def reap_errands(self) -> None:
        if self._errands:
            self._errands.reap()

    def stop_making_sockets(self) -> None:
        if self._socket_requests:
            self._socket_requests.close()

    def close(self) -> None:
        self._close_held()
        if self._errands:
            self._errands.close()

    def _close_held(self) -> None:
        """The recorder waits for the end of each socket."""
        if self._door is not None:
            self._loop.watch(self._door)
        for fd in (self._to_recorder, self._to_observer, self._door):
            if fd is not None:
                os.close(fd)
        self._to_recorder = self._to_observer = self._door = None

    def _open_door(self) -> None:
        """Unless it is open or not needed. Raises OSError, as when a program inside has taken the port."""
        git, is_briefed = self._launch.network.git, self._errands is not None
        if not git or is_briefed or self._door is not None:
            return
        with self._socket_inside(socket.SOCK_STREAM) as door:
            door.bind(("127.0.0.1", git.door.port))
            door.listen(socket.SOMAXCONN)
            self._door = door.detach()
        self._loop.watch(self._door, self._on_door)

    def _make_sockets(self, observer: _SocketRequests, unmade: set[type]) -> None:
        """Each once. The observer can make no socket itself, and goes on without one that we cannot make."""
        try:
            requests = observer.receive()
        except EOFError:
            return self._loop.watch(observer.fileno())
        for request in (each for each in requests if type(each) in unmade):
            unmade.remove(type(request))
            with ExitStack() as made, suppress(ConnectionError):
                descriptors = []
                with suppress(OSError):
                    if isinstance(request, OpenDoor):
                        self._open_door()
                    else:
                        lookups = made.enter_context(self._socket_inside(socket.SOCK_DGRAM))
                        descriptors.append(lookups.fileno())
                observer.post(request, descriptors)

    def _socket_inside(self, kind: int) -> socket.socket:
        from sandbox.core.linux.network_namespace import NamespaceSide, SocketMaker

        maker = SocketMaker(self._tree.init_pid, self._filters.workers["socket maker"], False)
        with closing(maker):
            return maker.make(NamespaceSide.SANDBOX, socket.AF_INET, kind)
