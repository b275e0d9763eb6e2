"""Paused calls on sockets. Nothing here is a wall: the namespace and the gateway are."""

import errno
import os
import select
import socket
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from os import fsdecode
from typing import TYPE_CHECKING

from sandbox.core.guards.context import INT, Call, CallContext, CallHandler
from sandbox.core.guards.paths import AT_FDCWD
from sandbox.core.guards.tasks import Task
from sandbox.core.ipc.channel import Channel
from sandbox.core.ipc.events import Gap, NetworkEvent
from sandbox.core.ipc.messages import (
    Datagram,
    GatewayToObserver,
    Leaving,
    Listening,
    LookupSocket,
    ObserverStart,
    ObserverToGateway,
    OpenDoor,
    PortOwner,
    Served,
)
from sandbox.core.linux.notify import CONTINUE
from sandbox.core.linux.process import pidfd_getfd
from sandbox.core.policy.reasons import NO_NETWORK, OUTSIDE

if TYPE_CHECKING:
    from sandbox.core.guards.offline_resolver import OfflineResolver

_DNS_PORT, _FIRST_EPHEMERAL = 53, 32768
_MOST_TOLD = 20  # ports to offer for publishing
_MSG_NAME = struct.Struct("PI")  # msg_name and msg_namelen, with which both headers start
_SOCKADDR_SIZE, _MMSGHDR_SIZE, _UIO_MAXIOV = 128, 64, 1024
_INTERNET = (socket.AF_INET, socket.AF_INET6)
_ANY_ADDRESS_AND_PORT = (("0.0.0.0", 0), ("::", 0))
_GatewayChannel = Channel[GatewayToObserver]
_SupervisorChannel = Channel[LookupSocket | OpenDoor]


class Sockets:
    def __init__(
        self,
        context: CallContext,
        start: ObserverStart,
        way_out: int,
        late: Sequence[int],
        tell: Callable[[Listening], None],
    ) -> None:
        """`way_out` leads to the gateway or, with none, to the supervisor.

        Then `late` has a socket to the gateway that may yet start, for git's door or a granted port.
        """
        self._late = _GatewayChannel(late[0], GatewayToObserver) if late else None
        self._door_port, self.host_ports = start.door_port, start.host_ports
        self._tell_supervisor, self._ports_told = tell, set[int]()
        self.waiting: set[int] = set()  # calls that the gateway is to answer
        self._context, self._floor_hosts = context, start.floor_hosts
        self._supervisor = None if start.has_gateway else _SupervisorChannel(way_out, LookupSocket | OpenDoor)
        self._not_asked_for = {LookupSocket, OpenDoor}
        self._gateway = _GatewayChannel(way_out, GatewayToObserver) if start.has_gateway else None
        self._served: frozenset[int] | None = None
        self._resolver: OfflineResolver | None = None
        self._poller = select.epoll()
        if self._gateway:
            self._poller.register(self._gateway, select.EPOLLIN)

    def handlers(self) -> dict[str, CallHandler]:
        return {
            "connect": lambda task, call: self._connect(task, call, self._address(task, call[4], call[5])),
            "bind": self._bind,
            "listen": self._listen,
            "sendto": lambda task, call: self._send(
                task, call, [self._address(task, call[7], call[8])], call[6]
            ),
            "sendmsg": lambda task, call: self._send(task, call, self._recipients(task, call[4], 1), call[5]),
            "sendmmsg": lambda task, call: self._send(
                task, call, self._recipients(task, call[4], call[5] & INT), call[6]
            ),
        }

    def fileno(self) -> int:
        """Readable when `receive` has work."""
        return self._poller.fileno()

    def receive(self) -> None:
        """Does not block."""
        if self._resolver:
            self._resolver.answer_queries()
        if not self._gateway:
            return
        try:
            messages = self._gateway.receive()
        except EOFError:
            with suppress(FileNotFoundError):
                self._poller.unregister(self._gateway)  # the supervisor ends the session
            return
        for message in messages:
            if isinstance(message, Served):
                self._served = message.ports
            else:
                self.waiting.discard(message.call)
                self._context.listener.answer(message.call, message.error or CONTINUE)

    def _connect(self, task: Task, call: Call, raw: bytes) -> int | None:
        if _family(raw) == socket.AF_UNIX:
            return self._check_unix_socket(task, raw, is_event=True)
        if not (target := _host_and_port(raw)):
            return CONTINUE
        (host, port), actor, note = target, task.process.actor, self._context.of_call.append
        if self._served is None:
            self.receive()
        if not _is_loopback(host):
            if self._gateway:
                if not self._context.listener.still_waits():
                    return errno.EINTR
                self.waiting.add(call[0])
                self._tell_gateway(self._gateway, Leaving(call[0], _port_owner(task, call), host, port))
                return None
            note(NetworkEvent("connect", host, port, NO_NETWORK, outcome="blocked", actor=actor))
        elif self._late and (port == self._door_port or port in self.host_ports):
            if port == self._door_port:
                self._ask_once(OpenDoor)
            self._tell_gateway(self._late, _port_owner(task, call))
        elif port in (self._served or ()) or port in self.host_ports:
            self._announce(_port_owner(task, call))
        elif port == _DNS_PORT and (owner := _port_owner(task, call)).kind == socket.SOCK_DGRAM:
            self._announce(owner)
        else:
            note(NetworkEvent("connect", host, port, outcome="unconfirmed", actor=actor))
        return CONTINUE

    def _send(self, task: Task, call: Call, recipients: list[bytes], flags: int) -> int | None:
        """A datagram, or the data of a TCP Fast Open, reaches its address with no `connect`."""
        for raw in recipients:
            if _family(raw) == socket.AF_UNIX:
                if (answer := self._check_unix_socket(task, raw, is_event=False)) != CONTINUE:
                    return answer
            elif flags & socket.MSG_FASTOPEN and _port_owner(task, call).kind == socket.SOCK_STREAM:
                return self._connect(task, call, raw)
            elif target := _host_and_port(raw, unspecified=socket.AF_INET):
                self._note_datagram(task, call, *target)
        return CONTINUE

    def _note_datagram(self, task: Task, call: Call, host: str, port: int) -> None:
        is_local, actor = _is_loopback(host), task.process.actor
        if (is_local and port != _DNS_PORT) or (owner := _port_owner(task, call)).kind == socket.SOCK_STREAM:
            return
        if is_local:
            self._announce(owner)
        elif not self._gateway:
            self._context.of_call.append(
                NetworkEvent("connect", host, port, NO_NETWORK, outcome="blocked", actor=actor)
            )
        elif self._context.listener.still_waits():
            self._tell_gateway(self._gateway, Datagram(actor, host, port))

    def _bind(self, task: Task, call: Call) -> int:
        """musl's resolver never connects. It binds to any port, so that call is made here to learn which."""
        if _host_and_port(self._address(task, call[4], call[5])) not in _ANY_ADDRESS_AND_PORT:
            return CONTINUE
        with suppress(OSError), _copy_of_socket(task, call) as theirs:
            if theirs.family in _INTERNET and theirs.type == socket.SOCK_DGRAM:
                theirs.bind(("", 0))
                self._announce(PortOwner(theirs.type, theirs.getsockname()[1], task.process.actor))
                return 0
        return CONTINUE

    def _announce(self, owner: PortOwner) -> None:
        if self._gateway:
            return self._tell_gateway(self._gateway, owner)
        if descriptors := self._ask_once(LookupSocket):
            self._start_resolver(socket.socket(fileno=descriptors[0]))
        if self._resolver:
            self._resolver.owners[owner.port] = owner.actor
        else:
            self._context.of_call.append(Gap("the name in a lookup, which was refused", 1, actor=owner.actor))

    def _ask_once(self, kind: type[LookupSocket | OpenDoor]) -> list[int]:
        """Waits for the supervisor, and returns the descriptors that it sends."""
        if not (self._supervisor and kind in self._not_asked_for):
            return []
        self._not_asked_for.remove(kind)
        with suppress(EOFError, OSError):
            self._supervisor.send(kind())
            self._supervisor.wait()
        return [self._supervisor.descriptors.pop()] if self._supervisor.descriptors else []

    def _start_resolver(self, inside: socket.socket) -> None:
        from sandbox.core.guards.offline_resolver import OfflineResolver  # most sessions look nothing up

        with suppress(OSError):
            self._resolver = OfflineResolver(inside, self._context.batch.append, self._floor_hosts)
            self._poller.register(inside, select.EPOLLIN)

    def _tell_gateway(self, gateway: _GatewayChannel, message: ObserverToGateway) -> None:
        if self._context.batch:
            self._context.flush()  # the recorder must know the process before the gateway names it
        with suppress(ConnectionError):  # the supervisor ends the session
            gateway.send(message)

    def _address(self, task: Task, pointer: int, size: int) -> bytes:
        return (
            self._context.memory.read(task.tid, pointer, min(size & INT, _SOCKADDR_SIZE)) if pointer else b""
        )

    def _recipients(self, task: Task, pointer: int, count: int) -> list[bytes]:
        """The different addresses in a `msghdr`, or in an array of `mmsghdr`."""
        found = []
        for index in range(min(count, _UIO_MAXIOV)):
            header = self._context.memory.read(task.tid, pointer + index * _MMSGHDR_SIZE, _MSG_NAME.size)
            found.append(self._address(task, *_MSG_NAME.unpack(header.ljust(_MSG_NAME.size, b"\0"))))
        return list(filter(None, dict.fromkeys(found)))

    def _check_unix_socket(self, task: Task, address: bytes, is_event: bool) -> int:
        """A guard: a read-only mount does not stop a connection to a host socket in it."""
        paths, view = self._context.paths, self._context.plan.view
        if not (raw := address[2:].partition(b"\0")[0]):
            return CONTINUE  # abstract names belong to the network namespace
        real, mode = paths.follow(task, AT_FDCWD, raw)
        path, actor, note = fsdecode(real), task.process.actor, self._context.of_call.append
        mount = view.at(path)
        if not mode:
            if not mount.is_host and os.path.exists(path) and not path.endswith("/nscd/socket"):
                note(NetworkEvent("connect", path=path, rule=OUTSIDE, outcome="blocked", actor=actor))
            return CONTINUE
        if mount.is_host and not mount.writable and mount.path != path:
            note(NetworkEvent("connect", path=path, rule=mount.reason, outcome="blocked", actor=actor))
            return errno.EACCES
        if is_event:
            note(NetworkEvent("connect", path=path, outcome="unconfirmed", actor=actor))
        return CONTINUE

    def _listen(self, task: Task, call: Call) -> int:
        """Makes the call itself, which gives both the result and the port."""
        try:
            theirs = _copy_of_socket(task, call)
        except OSError:
            return CONTINUE
        with theirs:
            # A unix socket would take our pid for its own.
            if theirs.family not in _INTERNET:
                return CONTINUE
            if not self._context.listener.still_waits():
                return errno.EINTR
            try:
                theirs.listen(min(call[4] & INT, 65535))
            except OSError as error:
                return error.errno or errno.EINVAL
            host, port = theirs.getsockname()[:2]
        self._context.batch.append(NetworkEvent("listen", host, port, actor=task.process.actor))
        if port < _FIRST_EPHEMERAL and port not in self._ports_told and len(self._ports_told) < _MOST_TOLD:
            self._ports_told.add(port)
            with suppress(ConnectionError):
                self._tell_supervisor(Listening(port, task.process.actor))
        return 0


def _family(address: bytes) -> int:
    return int.from_bytes(address[:2], "little")


def _host_and_port(raw: bytes, unspecified: int = socket.AF_UNSPEC) -> tuple[str, int] | None:
    """`connect` takes AF_UNSPEC for no address, and `sendto` for IPv4."""
    family, port = _family(raw) or unspecified, int.from_bytes(raw[2:4], "big")
    if family == socket.AF_INET and len(raw) >= 16:
        return socket.inet_ntop(family, raw[4:8]), port
    if family == socket.AF_INET6 and len(raw) >= 24:
        return socket.inet_ntop(family, raw[8:24]), port
    return None


def _is_loopback(host: str) -> bool:
    return host.removeprefix("::ffff:").startswith(("127.", "0.0.0.0")) or host in ("::1", "::")


def _copy_of_socket(task: Task, call: Call) -> socket.socket:
    fd = pidfd_getfd(task.process.pid, call[3] & INT)
    try:
        return socket.socket(fileno=fd)
    except OSError:
        os.close(fd)
        raise


def _port_owner(task: Task, call: Call) -> PortOwner:
    """Binds the socket now, as `connect` would, so that its port can stand for its process."""
    with suppress(OSError), _copy_of_socket(task, call) as theirs:
        if theirs.family in _INTERNET:
            if not (local := theirs.getsockname())[1]:
                theirs.bind(local)
            return PortOwner(theirs.type, theirs.getsockname()[1], task.process.actor)
    return PortOwner(socket.SOCK_STREAM, 0, task.process.actor)
