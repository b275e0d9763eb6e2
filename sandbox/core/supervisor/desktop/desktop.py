"""Opens links and pastes images for the sandbox, and tells the user of waiting requests and new servers.

A client inside connects to a unix socket, the door, and sends one line: `link URL`, `types` or `image TYPE`.
It gets 0 and the result, or 1 and why.
"""

import contextlib
import math
import os
import socket
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from sandbox.core.errands.programs import HostPrograms
from sandbox.core.errors import SandboxError
from sandbox.core.ipc.control_messages import ControlMessage, Notice
from sandbox.core.ipc.events import DoorUsed, Grantable
from sandbox.core.ipc.messages import Answered, Listening, Question
from sandbox.core.ipc.requests import Request
from sandbox.core.policy.model import Rule, Verdict
from sandbox.core.policy.reasons import Reason
from sandbox.core.supervisor.approvals import AwaitsAnswer
from sandbox.core.supervisor.desktop import programs
from sandbox.core.supervisor.desktop.links import LONGEST_LINK, Link, parse_link
from sandbox.core.supervisor.loop import Loop
from sandbox.core.supervisor.run import Run
from sandbox.core.supervisor.steering import Steering
from sandbox.core.text import printable, shorten

PASTE_SECONDS = 2.0
CALLBACK_SECONDS = 600
MOST_CLIENTS = 16
MOST_LOOKS = 8  # at the clipboard's types, for one press of the key
_QUIET_SECONDS = 10  # between notifications
_OFFER_SECONDS = 1.5  # a test's server is gone by then
_TCP_LISTEN = "0A"
_DESKTOP_VARIABLES = {"DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS"}


class DesktopHost(NamedTuple):
    ask: Callable[[AwaitsAnswer, Question], None]
    withdraw: Callable[[AwaitsAnswer, int], None]
    steering: Callable[[], Steering]
    pasted_at: Callable[[], float]
    announce: Callable[[ControlMessage], None]


class _DoorClient:
    def __init__(self, end: socket.socket) -> None:
        self.end, self.heard = end, b""
        self.on_answer: Callable[[Answered], None] | None = None

    def send(self, message: Answered) -> None:
        on_answer, self.on_answer = self.on_answer, None
        if on_answer:
            on_answer(message)


class Desktop:
    def __init__(self, loop: Loop, run: Run, host: DesktopHost) -> None:
        self._loop, self._run, self._host = loop, run, host
        self._settings = run.launch.policy.desktop
        self._clients: set[_DoorClient] = set()
        self._notified_at = self._press = -math.inf
        self._looks_left = 0

    def notify(self, waiting: Sequence[Request]) -> None:
        has_desktop = _DESKTOP_VARIABLES & self._run.launch.environ.keys()
        if self._settings.notify and has_desktop and time.monotonic() - self._notified_at > _QUIET_SECONDS:
            self._notified_at, first = time.monotonic(), waiting[0]
            title = (
                f"sandbox: {printable(os.path.basename(self._run.launch.mounts.project))} waits for an answer"
            )
            body = f"{first.kind}: {shorten(printable(first.subject), 200)}\n"
            body += f"sandbox pending {self._run.files.id}"
            programs.in_background(self._loop, self._run.launch, partial(programs.notify, title, body))

    def offer_port(self, listening: Listening) -> None:
        self._loop.later(_OFFER_SECONDS, partial(self._offer_port, listening))

    def _offer_port(self, listening: Listening) -> None:
        port, published = listening.port, self._host.steering().ports.published
        if any(each.inside == port for each in published):
            return
        if port not in _listening_in(self._run.tree.init_pid):
            return
        who = os.path.basename((listening.actor and listening.actor.program) or "a program")
        is_free_on_host = port >= 1024 and port not in _listening_in(os.getpid())
        advice = f"sandbox grant {self._run.files.id} --publish {port if is_free_on_host else f'0:{port}'}"
        self._host.announce(
            Notice(f"{shorten(who, 20)} listens on {port}; to reach it: {advice}", False, True)
        )

    def serve(self, listener: socket.socket) -> None:
        with contextlib.suppress(BlockingIOError, ConnectionError):
            client = _DoorClient(listener.accept()[0])
            if len(self._clients) >= MOST_CLIENTS:
                return client.end.close()
            self._clients.add(client)
            client.end.setblocking(False)
            self._loop.watch(client.end.fileno(), partial(self._read, client))

    def _read(self, client: _DoorClient) -> None:
        try:
            data = client.end.recv(LONGEST_LINK)
        except OSError:
            data = b""
        if client.on_answer or not data:  # it has gone, or says more than its one line
            client.on_answer = None
            self._host.withdraw(client, 0)
            return self._close(client)
        client.heard += data
        if b"\n" in data or len(client.heard) > 2 * LONGEST_LINK:
            verb, _, argument = client.heard.removesuffix(b"\n").decode(errors="replace").partition(" ")
            if verb == "link" and self._settings.links:
                self._ask_about_link(client, argument)
            elif self._settings.paste and (
                verb == "types" or (verb == "image" and argument in programs.IMAGE_TYPES)
            ):
                self._paste(client, argument if verb == "image" else None)
            else:
                self._refuse(client, "only links and images pass this door")

    def _ask_about_link(self, client: _DoorClient, url: str) -> None:
        try:
            link = parse_link(url)
        except ValueError as error:
            return self._refuse(client, str(error))
        client.on_answer = partial(self._open_link, client, link)
        content = [f"host {link.host}"]
        if link.callback:
            minutes = CALLBACK_SECONDS // 60
            content.append(f"for {minutes} minutes, localhost:{link.callback} then leads into the sandbox")
        verdict = Verdict("ask", Reason("unconfirmed", "a link in your browser"))
        self._host.ask(client, Question(0, "link", link.url, verdict, "", None, content=tuple(content)))

    def _open_link(self, client: _DoorClient, link: Link, answer: Answered) -> None:
        if not answer.allowed:
            return self._refuse(client, f"the link was not opened: {answer.reason}")
        self._loop.watch(client.end.fileno())
        steering, port = self._host.steering(), link.callback
        if not port or (port, port) in steering.ports.published:
            return self._start_browser(client, link)
        callback: list[tuple[Grantable, Rule]] = [("publish", Rule(str(port), "a link's callback"))]

        def on_published(result: list[str] | SandboxError) -> None:
            if isinstance(result, SandboxError):
                notice = Notice(f"the link was not opened, since it could not return: {result}", True)
                self._host.announce(notice)
                return self._refuse(client, f"the link was not opened: {result}")
            self._loop.later(CALLBACK_SECONDS, lambda: steering.submit("revoke", callback, lambda _: None))
            self._start_browser(client, link)

        steering.submit("grant", callback, on_published)

    def _start_browser(self, client: _DoorClient, link: Link) -> None:
        self._run.record(DoorUsed("link", link.host))
        self._hand_over(client, partial(programs.open_link, link.url))

    def _paste(self, client: _DoorClient, kind: str | None) -> None:
        if (press := self._host.pasted_at()) != self._press:
            self._press, self._looks_left = press, MOST_LOOKS
        if not self._looks_left or time.monotonic() - press > PASTE_SECONDS:
            return self._refuse(
                client, f"the clipboard can be read once, within {PASTE_SECONDS:g} s of Ctrl-V"
            )
        self._looks_left = 0 if kind else self._looks_left - 1
        if kind:
            self._run.record(DoorUsed("paste", kind))
        self._hand_over(client, partial(programs.image, kind) if kind else programs.image_types)

    def _hand_over(self, client: _DoorClient, work: Callable[[HostPrograms], bytes]) -> None:
        programs.in_background(self._loop, self._run.launch, work, client.end.fileno())
        self._close(client)

    def _refuse(self, client: _DoorClient, why: str) -> None:
        with contextlib.suppress(OSError):
            client.end.send(f"1{why}".encode(errors="replace"), socket.MSG_NOSIGNAL)
        self._close(client)

    def _close(self, client: _DoorClient) -> None:
        self._clients.discard(client)
        self._loop.watch(client.end.fileno())
        client.end.close()


def _listening_in(pid: int) -> set[int]:
    """The TCP ports of its network namespace."""
    ports = set()
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/net/{table}") as lines:
            ports |= {
                int(row[1].rpartition(":")[2], 16) for row in map(str.split, lines) if row[3] == _TCP_LISTEN
            }
    return ports
