"""Host ports and published ports, which may come and go while the session runs."""

import asyncio
import errno
import socket
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.gateway.context import GatewayContext
from sandbox.core.gateway.dial import LOOPBACK, MakeSocket
from sandbox.core.gateway.relay.relay import Relay
from sandbox.core.ipc.events import Actor
from sandbox.core.ipc.messages import PortPair

_TRIES_AT_A_FREE_PORT = 20  # one that is free for IPv4 may be taken for IPv6

_REMEDY = "stop the program that holds the port, or choose another above 1023"


class _Forwarded(NamedTuple):
    listeners: list[socket.socket]
    connections: set["asyncio.Task[None]"]


class ForwardedPorts:
    def __init__(
        self, context: GatewayContext, relay: Relay, inside: MakeSocket, brokers: Collection[int]
    ) -> None:
        """`brokers` are the ports inside that the broker serves."""
        self._context, self._relay, self._inside, self._brokers = context, relay, inside, brokers
        self._open: dict[int | PortPair, _Forwarded] = {}  # by host port, or by what is published

    @property
    def published(self) -> list[PortPair]:
        """In the order in which they were opened, with the number that each got."""
        return [
            wanted._replace(host=each.listeners[0].getsockname()[1])
            for wanted, each in self._open.items()
            if isinstance(wanted, PortPair)
        ]

    def serve(self, host_ports: Sequence[int], published: Sequence[PortPair]) -> None:
        """These, and no others. After a SandboxError, all is as before."""
        wanted: list[int | PortPair] = [
            *(port for port in host_ports if port not in self._brokers),
            *published,
        ]
        bound: dict[int | PortPair, list[socket.socket]] = {}
        try:
            for each in (each for each in dict.fromkeys(wanted) if each not in self._open):
                bound[each] = self._bind(each)
        except SandboxError:
            for listener in (listener for listeners in bound.values() for listener in listeners):
                listener.close()
            raise
        for each in self._open.keys() - set(wanted):
            listeners, connections = self._open.pop(each)
            for listener in listeners:
                self._context.stop_listening(listener, serves_arrivals=False)
            for task in connections:
                task.cancel()
        for each, listeners in bound.items():
            self._open[each] = forwarded = _Forwarded(listeners, set())
            for listener in listeners:
                self._context.listen(listener, partial(self._forward, each, forwarded), isinstance(each, int))

    def _bind(self, wanted: int | PortPair) -> list[socket.socket]:
        if isinstance(wanted, int):
            return bind_loopback(
                self._inside, wanted, "--host-port", "stop the program inside that holds the port"
            )
        if wanted.inside in self._brokers:
            raise SandboxError(f"--publish: port {wanted.inside} inside is the broker's")
        if not wanted.host:
            for _ in range(_TRIES_AT_A_FREE_PORT):
                with suppress(SandboxError):
                    return bind_loopback(socket.socket, 0, "--publish")
        remedy = f"{_REMEDY}, as in --publish 0:{wanted.inside}"
        return bind_loopback(socket.socket, wanted.host, "--publish", remedy)

    async def _forward(
        self, wanted: int | PortPair, forwarded: _Forwarded, client: socket.socket, actor: Actor | None
    ) -> None:
        task = asyncio.current_task()
        if not task or self._open.get(wanted) is not forwarded:
            return client.close()
        forwarded.connections.add(task)
        task.add_done_callback(forwarded.connections.discard)
        if isinstance(wanted, int):
            return await self._relay.forward(wanted, socket.socket, False, client, actor)
        await self._relay.forward(wanted.inside, self._inside, True, client, actor)


def bind_loopback(make: MakeSocket, port: int, purpose: str, remedy: str = _REMEDY) -> list[socket.socket]:
    """On 127.0.0.1 and, if the kernel has IPv6, on the same port of ::1."""
    listeners: list[socket.socket] = []
    for family, address in zip((socket.AF_INET, socket.AF_INET6), LOOPBACK, strict=True):
        try:
            listeners.append(_listen(make(family, socket.SOCK_STREAM), str(address), port))
        except OSError as error:
            if listeners and error.errno in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                break
            for listener in listeners:
                listener.close()
            message = f"{purpose} {port}: cannot listen on {address} ({error.strerror}); {remedy}"
            raise SandboxError(message) from None
        port = listeners[0].getsockname()[1]
    return listeners


def _listen(listener: socket.socket, address: str, port: int) -> socket.socket:
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((address, port))
        listener.listen()
    except OSError:
        listener.close()
        raise
    return listener
