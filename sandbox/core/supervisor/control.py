"""The control socket. Only processes of the session's own user get past it."""

import contextlib
import os
import socket
from collections.abc import Callable

from sandbox.core.ipc import protocol
from sandbox.core.ipc.control_messages import ControlMessage, FromClient, RequestWaits
from sandbox.core.supervisor.loop import Loop
from sandbox.core.supervisor.peer import ControlPeer

MOST_PEERS = 128


class Control:
    def __init__(
        self,
        loop: Loop,
        folder: protocol.HasSocket,
        on_message: Callable[[ControlPeer, FromClient], None],
        on_departure: Callable[[ControlPeer], None],
    ) -> None:
        self.peers: list[ControlPeer] = []
        self._loop, self._folder = loop, folder
        self._on_message, self._on_departure = on_message, on_departure
        self._listener: socket.socket | None = None

    def open(self) -> None:
        self._listener = protocol.listen(self._folder.path)
        self._loop.watch(self._listener.fileno(), self._accept)

    def close(self) -> None:
        """Takes no new connections. Those that exist stay, to hear how the session ended."""
        if self._listener:
            self._loop.watch(self._listener.fileno())
            self._listener.close()
            with contextlib.suppress(OSError):
                os.unlink(f"{self._folder.path}/{protocol.SOCKET_NAME}")

    def adopt(self, end: socket.socket) -> ControlPeer:
        peer = ControlPeer(self._loop, end, protocol.peer_of(end)[0], self._on_message, self._on_close)
        self.peers.append(peer)
        return peer

    def announce(self, message: ControlMessage) -> None:
        for peer in self.peers:
            if peer.watches is None:
                continue
            if not isinstance(message, RequestWaits) or message.kind in peer.watches:
                peer.send(message)

    def _accept(self) -> None:
        assert self._listener
        try:
            end, _ = self._listener.accept()
        except (BlockingIOError, ConnectionError):
            return
        if protocol.peer_of(end)[1] == os.geteuid() and len(self.peers) < MOST_PEERS:
            self.adopt(end)
        else:
            end.close()

    def _on_close(self, peer: ControlPeer) -> None:
        self.peers.remove(peer)
        self._on_departure(peer)
