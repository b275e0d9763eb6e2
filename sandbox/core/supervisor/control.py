"""The control socket, and what each message on it does."""

import contextlib
import os
import signal
import socket
from typing import TYPE_CHECKING, Any

from sandbox.core.errors import SandboxError
from sandbox.core.ipc import protocol
from sandbox.core.ipc.events import About
from sandbox.core.ipc.protocol import Message
from sandbox.core.supervisor.peer import ControlPeer
from sandbox.core.supervisor.run import Cause

if TYPE_CHECKING:
    from sandbox.core.supervisor.supervisor import Supervisor

MOST_PEERS = 128


class Control:
    def __init__(self, supervisor: "Supervisor") -> None:
        self.peers: list[ControlPeer] = []
        self._session = supervisor
        self._listener: socket.socket | None = None

    def open(self) -> None:
        self._listener = protocol.listen(self._session.run.folder)
        self._session.loop.watch(self._listener.fileno(), self._accept)

    def close(self) -> None:
        """Takes no new connections. Those that exist stay, to hear how the session ended."""
        if self._listener:
            self._session.loop.watch(self._listener.fileno())
            self._listener.close()
            with contextlib.suppress(OSError):
                os.unlink(f"{self._session.run.folder.path}/{protocol.SOCKET_NAME}")

    def adopt(self, end: socket.socket) -> ControlPeer:
        peer = ControlPeer(
            self._session.loop, end, protocol.peer_of(end)[0], self._on_message, self._on_close
        )
        self.peers.append(peer)
        return peer

    def announce(self, type: str, /, **fields: Any) -> None:
        for peer in self.peers:
            if peer.watches:
                peer.send(type, **fields)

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
        self._session.on_departure(peer)

    def _on_message(self, peer: ControlPeer, message: Message) -> None:
        if self._session.lifetime.over:
            return
        try:
            self._handle(peer, message)
        except SandboxError as error:
            peer.refuse(error)
            if message["type"] == "answer" and peer.watches:
                self._send_requests(peer)  # its prompt is gone, and the request may still wait
        except (KeyError, TypeError, ValueError) as error:
            peer.refuse(SandboxError(f"bad control message {message['type'][:40]!r}: {error!r}"))

    def _handle(self, peer: ControlPeer, message: Message) -> None:
        session = self._session
        match message["type"]:
            case "release":
                session.release(peer)
            case "signal":
                session.pass_signal(message["number"])
            case "stop":
                session.lifetime.ask_to_end(Cause("stopped", "it was stopped on request"))
            case "watch":
                peer.watches = True
                self._send_requests(peer)
            case "pending":
                self._send_requests(peer)
                peer.send("done")
            case "answer":
                request = session.approvals.answer(message["number"], message["answer"], str(message["by"]))
                peer.send("answered", **request._asdict())
                peer.send("done")
            case "grant" | "revoke" as action:
                rules: list[tuple[About, str]] = [("host", str(text)) for text in message["hosts"]]
                rules += [("command", str(text)) for text in message["commands"]]
                session.policy.change(action, rules)
                session.approvals.settle_granted()
                peer.send("done")
            case "describe":
                settings = session.policy.current.session
                peer.send("session", has_terminal=bool(session.console), detach_key=settings.detach_key)
                peer.send("done")
            case _:
                self._handle_terminal(peer, message)

    def _handle_terminal(self, peer: ControlPeer, message: Message) -> None:
        session, console = self._session, self._session.console
        viewer = console and console.viewers.get(peer)
        match message["type"]:
            case "attach" if console and not viewer:
                console.attach(peer, bool(message["read_only"]))
                peer.watches = True
                self._send_requests(peer)
                if not message["read_only"] and session.lifetime.is_stopped():
                    session.pass_signal(signal.SIGCONT)
                session.check_command_soon()
            case "input" if console and viewer:
                keys = protocol.unpack(message["data"])
                console.type(viewer, keys)
                if b"\x1a" in keys:
                    session.check_command_soon()
            case "resize" if console and viewer:
                console.resize(viewer, message["rows"], message["columns"])
            case "redraw" if console and viewer:
                console.redraw()
            case "keyboard" if viewer:
                viewer.hold_keyboard(peer.pid, message["fd"], message.get("settings", []))
            case unknown:
                raise SandboxError(f"unexpected control message {unknown[:40]!r}")

    def _send_requests(self, peer: ControlPeer) -> None:
        for request in self._session.approvals.requests():
            peer.send("request", **request._asdict())
