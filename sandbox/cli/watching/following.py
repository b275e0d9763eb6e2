"""Follows the running sessions: their requests over the control socket, and the new part of each record."""

import os
from collections.abc import Callable
from itertools import islice

from sandbox.cli.watching.activity import LiveActivity
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.ipc import control_messages as messages
from sandbox.core.ipc.events import Reply
from sandbox.core.ipc.protocol import ControlConnection, Disconnected, connect
from sandbox.core.ipc.requests import EVERY_KIND, Request, Scope
from sandbox.core.supervisor.loop import Loop
from sandbox.record import sessions
from sandbox.record.sessions import Info, SessionFolder
from sandbox.record.store import Store

MOST_ENDED = 5  # that stay on the screen
_EVENTS_AT_A_TIME = 5000  # so that keys are read while a long record is caught up with

NewsListener = Callable[[str], None]  # told after each change, with a line for the user or ""


class WatchedSession:
    def __init__(self, folder: SessionFolder, info: Info, loop: Loop, tell: NewsListener) -> None:
        self.folder, self.info = folder, info
        self.activity = LiveActivity(info)
        self.requests: dict[int, Request] = {}
        self.has_terminal: bool | None = None  # until its supervisor has said
        self.ending = ""  # once it is over
        self.problem = ""
        self.is_behind = False
        self._loop, self._tell = loop, tell
        self._connection: ControlConnection | None = None
        self._store: Store | None = None
        self._seq = 0

    @property
    def name(self) -> str:
        return self.info.name or self.info.id

    def refresh(self) -> None:
        try:
            state = self.folder.state()  # first, so that no event comes after the last reading
            if state == "running" and not self._connection:
                self._connect()
            if self.has_terminal is not None or state != "running":  # else its record is still being made
                self._read_record()
            if state != "running" and not self.is_behind:
                info = self.folder.info()
                cause = info.status if info.reason == "exited" else info.reason
                self._end(f"ended ({cause})" if state == "ended" else state)
        except (SandboxError, OSError) as error:  # its folder was removed
            self.problem = str(error)
            self._end("gone")

    def answer(self, number: int, reply: Reply, refuses: Scope) -> None:
        if self._connection:
            self._connection.send(messages.AnswerRequest(number, reply, "ls --watch", EVERY_KIND, refuses))

    def _connect(self) -> None:
        try:
            self._connection = connect(self.folder)
        except Disconnected:
            return  # it is starting, or ending
        self._connection.send(messages.Describe())
        self._connection.send(messages.Watch(EVERY_KIND))
        self._loop.watch(self._connection.fileno(), self._hear)

    def _hear(self) -> None:
        assert self._connection
        news = ""
        try:
            self._connection.read()
        except SandboxError as error:
            self.problem = "" if isinstance(error, Disconnected) else str(error)
            self._disconnect()
        while self._connection and self._connection.arrived:
            match message := self._connection.arrived.popleft():
                case messages.Description():
                    self.has_terminal = message.has_terminal
                case messages.RequestWaits():
                    self.requests[message.number] = message.request
                case messages.RequestSettled(number, reason) if request := self.requests.pop(number, None):
                    news = f"{self.name}: {reason}: {request.brief}"
                case messages.ErrorReply(text) | messages.Notice(text, True):
                    news = f"{self.name}: {text}"
        self._tell(news)

    def _read_record(self) -> None:
        self.is_behind, start = False, self._seq
        try:
            self._store = self._store or Store(self.folder)
            for event in islice(self._store.events(start), _EVENTS_AT_A_TIME):
                self._seq = event["seq"]
                self.activity.add(event)
        except SandboxError as error:
            if self._seq:  # until then, it may have no tables yet
                self.problem = str(error)
            return
        self.is_behind = self._seq - start >= _EVENTS_AT_A_TIME

    def _disconnect(self) -> None:
        self.requests.clear()
        if self._connection:
            self._loop.watch(self._connection.fileno())
            self._connection.socket.close()
            self._connection = None

    def _end(self, ending: str) -> None:
        self.ending, self.is_behind = ending, False
        self._disconnect()
        if self._store:
            self._store.database.close()


class RunningSessions:
    def __init__(self, folders: Folders, loop: Loop, tell: NewsListener) -> None:
        self.listed: list[WatchedSession] = []  # oldest first, so that a new one moves no other
        self._folders, self._loop, self._tell = folders, loop, tell
        self._known: set[str] = set()
        self._ended: list[WatchedSession] = []

    def refresh(self) -> None:
        for folder in sessions.folders_of(self._folders):
            if folder.id not in self._known and os.path.exists(f"{folder.path}/session.json"):
                self._known.add(folder.id)
                self._add(folder)
        for session in self.listed:
            if not session.ending:
                session.refresh()
                if session.ending:
                    self._ended.append(session)
        while len(self._ended) > MOST_ENDED:
            self.listed.remove(self._ended.pop(0))

    def _add(self, folder: SessionFolder) -> None:
        try:
            if folder.state() == "running":
                self.listed.append(WatchedSession(folder, folder.info(), self._loop, self._tell))
                self.listed.sort(key=lambda session: session.info.started)
        except SandboxError as error:
            self._tell(str(error))
