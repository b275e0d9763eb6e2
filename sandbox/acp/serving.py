"""Runs a session whose streams lead through the door. The sandbox holds none of the editor's."""

import codecs
import functools
import os
import stat
import subprocess
import time
from collections.abc import Sequence

from sandbox.acp.door import DoorExits, EditorDoor
from sandbox.acp.outlet import StreamOutlet
from sandbox.core.errors import SandboxError
from sandbox.core.ipc import control_messages as messages
from sandbox.core.ipc.events import Reply
from sandbox.core.ipc.requests import EVERY_KIND
from sandbox.core.linux.descriptors import open_missing_streams
from sandbox.core.linux.polling import is_readable
from sandbox.core.policy.options import Options
from sandbox.core.text import printable, shorten
from sandbox.session.following import conclude
from sandbox.session.spawn import Spawned, spawn
from sandbox.terminal.client import Client, say

# The agent may need an answer before it can open the conversation in which we would ask.
UNSHOWN_SECONDS = 10
LEAVING_SECONDS = 2  # for the agent to end by itself, once its input has
FLUSH_SECONDS = 10  # at the end, for the editor to take more of what is left
PACING_BACKLOG = 1 << 20  # beyond it, the agent waits for the editor
LONGEST_UNREAD = 64 << 20  # the editor never waits for the agent, or we would miss its answers and its end
MOST_NOTES = 100
_READ_SIZE = 1 << 16


def serve_editor(command: Sequence[str], options: Options) -> int:
    """Returns the exit status."""
    if options.detach:
        raise SandboxError("--acp talks to an editor on standard input and output, so it cannot --detach")
    open_missing_streams()
    if os.path.sameopenfile(1, 2) and not stat.S_ISCHR(os.fstat(1).st_mode):
        raise SandboxError("--acp keeps standard output for the protocol; send standard error elsewhere")
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        raise SandboxError("the current folder has been deleted; change to another") from None
    spawned = spawn(command, options, cwd, os.environ, (subprocess.PIPE,) * 3, EVERY_KIND)
    for note in spawned.notes:
        say(f"sandbox: {note}")
    if os.isatty(0):
        say("sandbox: --acp is for an editor to start; this waits for its messages, and Ctrl-D ends it")
    return conclude(EditorClient(spawned), spawned.folder, options.quiet, supervisor=None)


class EditorClient(Client):
    def __init__(self, spawned: Spawned) -> None:
        super().__init__(spawned.connection)
        pipes = spawned.pipes
        assert pipes.stdin and pipes.stdout and pipes.stderr
        for pipe in (pipes.stdin, pipes.stdout, pipes.stderr):
            os.set_blocking(pipe.fileno(), False)  # through /proc, the sandbox can open our ends too
        self._agent_input = pipes.stdin
        self._to_agent = StreamOutlet(self.loop, pipes.stdin.fileno(), self._pace)
        self._to_editor = StreamOutlet(self.loop, 1, self._pace)
        self._to_log = StreamOutlet(self.loop, 2, self._pace)
        exits = DoorExits(self._to_editor.send, self._to_agent.send, self._answer, self._note)
        self._door = EditorDoor(spawned.folder.info().project, exits)
        self._sources = {  # of the agent's, while they are open
            pipes.stdout.fileno(): (self._door.from_agent, self._to_editor),
            pipes.stderr.fileno(): (self._log, self._to_log),
        }
        self._decode = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode
        self._noted: set[str] = set()
        self._asked_at: dict[int, float] = {}
        self._is_leaving = False

    def begin(self) -> None:
        self.connection.send(messages.Watch(EVERY_KIND))
        self.loop.watch(0, self._read_editor)
        self._pace()

    def close(self) -> None:
        """Passes on what the agent wrote last."""
        self._is_leaving = True
        for fd in list(self._sources):
            while self.ending and fd in self._sources and is_readable(fd):
                self._read_agent(fd)
        for outlet in (self._to_editor, self._to_log):
            outlet.flush(FLUSH_SECONDS)

    def on_message(self, message: messages.ControlMessage) -> None:
        match message:
            case messages.RequestWaits():
                self._door.ask(message.request)
                self._refuse_unshown()
            case messages.RequestSettled(number, reason):
                self._door.settled(number, reason)
            case messages.Notice(text) | messages.ErrorReply(text):
                self._say(text)
            case _:
                super().on_message(message)

    def _read_editor(self) -> None:
        try:
            data = os.read(0, _READ_SIZE)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._door.from_editor(data or b"\n")
        if not data:
            self._leave()
        self._pace()

    def _read_agent(self, fd: int) -> None:
        take, outlet = self._sources[fd]
        try:
            data = os.read(fd, _READ_SIZE)
        except BlockingIOError:
            return
        if not data:
            del self._sources[fd]
            self.loop.watch(fd)
            if outlet is self._to_editor:
                data = b"\n"  # ends a last message that lacks it
        take(data)
        self._pace()

    def _pace(self) -> None:
        for fd, (_, outlet) in self._sources.items():
            has_room = len(outlet.backlog) < PACING_BACKLOG
            self.loop.watch(fd, functools.partial(self._read_agent, fd) if has_room else None)
        if len(self._to_agent.backlog) > LONGEST_UNREAD:
            self._say(f"the agent has left {LONGEST_UNREAD >> 20} MiB of messages unread, so it is stopped")
            self._to_agent.close()
            self._leave()
        if self._to_editor.is_closed:
            self._leave()
        if self._is_leaving and not self._to_agent.backlog and not self._agent_input.closed:
            self._to_agent.close()
            self._agent_input.close()

    def _leave(self) -> None:
        if not self._is_leaving:
            self._is_leaving = True
            self.loop.watch(0)
            self.loop.later(LEAVING_SECONDS, lambda: self.connection.send(messages.Stop()))

    def _answer(self, number: int, reply: Reply) -> None:
        self.connection.send(messages.AnswerRequest(number, reply, "editor", EVERY_KIND))

    def _refuse_unshown(self) -> None:
        now = time.monotonic()
        self._asked_at = {number: self._asked_at.get(number, now) for number in self._door.unshown}
        for number, since in self._asked_at.items():
            if now - since >= UNSHOWN_SECONDS:
                request = self._door.unshown.pop(number)
                self._say(f"refused {request.brief}: the editor has opened no conversation to ask in")
                self.connection.send(messages.AnswerRequest(number, "no", "no conversation", EVERY_KIND))
        if self._door.unshown:
            self.loop.later(1, self._refuse_unshown)

    def _log(self, data: bytes) -> None:
        lines = self._decode(data, not data).replace("\t", "    ").split("\n")
        self._to_log.send("\n".join(map(printable, lines)).encode())

    def _note(self, text: str) -> None:
        """Once each, and only so many: the agent can cause any number."""
        if (text := shorten(text, 500)) not in self._noted and len(self._noted) < MOST_NOTES:
            self._noted.add(text)
            self._say(text)
            if len(self._noted) == MOST_NOTES:
                self._say("further messages that are refused are not listed")

    def _say(self, text: str) -> None:
        self._to_log.send(f"sandbox: {printable(text)}\n".encode())
