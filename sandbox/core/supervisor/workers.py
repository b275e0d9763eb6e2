"""The supervisor's side of its workers. It never blocks on one, so a stalled worker holds up no limit."""

import contextlib
import os
import select
import signal
import socket
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct

from sandbox.core.errors import SandboxError
from sandbox.core.ipc.channel import LONGEST_MESSAGE, Channel, socket_pair
from sandbox.core.ipc.codec import BadMessage
from sandbox.core.ipc.messages import Exiting, Failed, Fork, Forked, FromGuard, FromRecorder, Role
from sandbox.core.linux.polling import poll_one
from sandbox.core.linux.process import Stat, children, stat_fields
from sandbox.core.supervisor.loop import Callback, Loop
from sandbox.core.supervisor.spawner import Spawner
from sandbox.core.walls.launch import ProcessTree

LONGEST_BACKLOG = 16 << 20
_CATCH_UP_SECONDS = 30
_LONGEST_FROM_GUARD = 1 << 20


class Worker:
    """It notes how the worker fails, whoever is listening."""

    def __init__(self, role: Role, fd: int) -> None:
        self.role = role
        self.pid = 0  # until the spawner has said
        self.failure: str | None = None
        self.failed_at = 0
        self.killed = False
        self._gone = False
        self._on_loop: tuple[Loop, Callback] | None = None
        incoming: Any = FromRecorder if role == "recorder" else FromGuard
        limit = LONGEST_MESSAGE if role == "recorder" else _LONGEST_FROM_GUARD
        self._channel: Channel[FromGuard | FromRecorder] = Channel(fd, incoming, limit)

    def fileno(self) -> int:
        return self._channel.fileno()

    def send_backlog(self) -> None:
        """Blocks, so it is for the launch."""
        while self._channel.backlog:
            poll_one(self._channel, select.POLLOUT, None)
            self._flush()

    def watch(self, loop: Loop, on_readable: Callback) -> None:
        self._on_loop = loop, on_readable
        self._flush()

    def send(self, message: Struct, descriptors: Sequence[int] = ()) -> None:
        with contextlib.suppress(ConnectionError):  # its death is noticed on the receiving side
            self._channel.post(message, descriptors)
        if len(self._channel.backlog) > LONGEST_BACKLOG:
            self._give_up("has stalled")
        self._flush()

    def send_with(self, message: Struct, descriptors: Sequence[int]) -> None:
        """Descriptors cannot queue, so this waits for a worker that is behind, though not for long."""
        while self._channel.backlog and poll_one(self._channel, select.POLLOUT, _CATCH_UP_SECONDS):
            self._flush()
        if self._channel.backlog or not poll_one(self._channel, select.POLLOUT, _CATCH_UP_SECONDS):
            return self._give_up("has stalled")
        self.send(message, descriptors)

    def receive(self) -> list[FromGuard | FromRecorder]:
        """Without blocking. Raises EOFError once it is gone."""
        try:
            messages = self._channel.receive()
        except BadMessage as error:
            self._give_up(f"broke our protocol ({error})")
            self._note_death()
            raise EOFError from None
        except EOFError:
            self._note_death()
            raise
        for message in messages:
            if isinstance(message, Failed):
                self.failure, self.failed_at = message.message, message.time_ns
            elif isinstance(message, Exiting):
                self._forget()
        return messages

    def listen(self, timeout: float | None) -> Iterator[FromGuard | FromRecorder]:
        """Its messages, until it is gone or has been silent for `timeout` seconds."""
        with contextlib.suppress(EOFError):
            while not self._gone and poll_one(
                self._channel, select.POLLIN | select.POLLOUT * bool(self._channel.backlog), timeout
            ):
                self._flush()
                yield from self.receive()

    def end(self, timeout: float) -> list[FromGuard | FromRecorder]:
        """Returns its last messages. It is killed once it has done no work for `timeout` seconds."""
        messages: list[FromGuard | FromRecorder] = []
        cpu_before = None
        while not self._gone and (cpu := self._cpu_time()) != cpu_before:
            cpu_before = cpu
            messages += self.listen(timeout)
            if self.role != "recorder" or not timeout:  # only a closing pass may be long
                break
        if not self._gone:
            self._give_up("has stalled")
            self._note_death()
        return messages

    def reap(self) -> None:
        """After `end`."""
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)

    def _flush(self) -> None:
        if self._channel.backlog:
            with contextlib.suppress(ConnectionError):
                self._channel.flush()
        if self._on_loop and not self._gone:
            loop, on_readable = self._on_loop
            loop.watch(self._channel.fileno(), on_readable, self._flush if self._channel.backlog else None)

    def _cpu_time(self) -> list[list[bytes]]:
        """Its utime and stime, and those of its children: it may be waiting for one."""
        times = []
        for pid in (self.pid, *children(self.pid)):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                times.append(stat_fields(f"/proc/{pid}/stat")[Stat.UTIME : Stat.STIME + 1])
        return times

    def _give_up(self, why: str) -> None:
        self.failure = self.failure or f"the {self.role} {why}"
        self._channel.backlog.clear()
        if not self._gone:
            os.kill(self.pid, signal.SIGKILL)

    def _forget(self) -> None:
        self._gone = True
        if self._on_loop:
            self._on_loop[0].watch(self._channel.fileno())

    def _note_death(self) -> None:
        """It has gone with no last word."""
        if not self._gone and not self.failure:
            self.killed, self.failure = True, f"the {self.role} was killed"
        self._forget()


class PendingWorkers:
    """Asked for before bubblewrap builds, so that somebody is left to end the tree if we are killed."""

    def __init__(self, spawner: Spawner, roles: Sequence[Role], lock: int, tree: ProcessTree) -> None:
        self._spawner = spawner
        self._channel: Channel[Forked] = Channel(spawner.requests, Forked)
        self._asked: list[Worker] = []
        for role in roles:
            ours, theirs = socket_pair()
            self._asked.append(Worker(role, ours))
            with contextlib.suppress(ConnectionError):
                self._channel.post(Fork(role, tree.pid), [theirs, lock, tree.fileno()])
            os.close(theirs)
        self._channel.socket.shutdown(socket.SHUT_WR)

    def collect(self, workers: dict[Role, Worker]) -> None:
        """Adds each that was forked. They are our own children once the spawner has ended."""
        asked, self._asked = self._asked, []
        if not asked:
            return
        try:
            for worker in asked:
                worker.pid = self._channel.wait().pid
                workers[worker.role] = worker
        except (EOFError, ConnectionError):
            with open(self._spawner.complaints, "rb", closefd=False) as complaints:
                said = (complaints.read() or b"").decode(errors="replace").strip().rpartition("\n")[2]
            raise SandboxError(
                f"the workers could not be started: {said or 'their spawner was killed'}"
            ) from None
        finally:
            os.waitpid(self._spawner.pid, 0)
            os.close(self._spawner.complaints)
            self._channel.close()
