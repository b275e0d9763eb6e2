"""Moves bytes between two sockets with splice(2), holding none of them in this process."""

import asyncio
import os
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import suppress

from sandbox.core.linux.pipes import large_pipe

HALF_CLOSED_IDLE_SECONDS = 600.0
TCP_ESTABLISHED, TCP_CLOSE_WAIT = 1, 8

# Pipes count against a limit that all of the user's programs share, so a few serve every connection.
_PIPES, _PIPE_SIZE = 8, 1 << 20
_COPY_SIZE = 1 << 17

Pipe = tuple[int, int]


class Pipes:
    """A flow keeps a pipe only while its receiver is behind. When none is free, it copies instead."""

    def __init__(self) -> None:
        self._free: list[Pipe] = []
        self._unmade = _PIPES
        self.scratch = memoryview(bytearray(_COPY_SIZE))

    def take(self) -> Pipe | None:
        if not self._free and self._unmade:
            self._free.append(large_pipe(_PIPE_SIZE))
            self._unmade -= 1
        return self._free.pop() if self._free else None

    def give_back(self, pipe: Pipe, empty: bool) -> None:
        if empty:
            self._free.append(pipe)
        else:
            os.close(pipe[0])
            os.close(pipe[1])
            self._unmade += 1


class Flow:
    """One direction of a connection."""

    def __init__(self, source: socket.socket, sink: socket.socket, pipes: Pipes) -> None:
        self.source = source
        self.sink = sink
        self.moved = 0
        self.is_complete = False
        self._pipes = pipes
        self._pipe: Pipe | None = None
        self._in_pipe = 0
        self._stalled = False
        self._loop = asyncio.get_running_loop()

    async def send(self, data: bytes) -> None:
        await self._loop.sock_sendall(self.sink, data)
        self.moved += len(data)

    async def run(self) -> None:
        """Passes on everything, and then the end of the stream. Raises OSError."""
        ended = self._loop.create_future()
        self._loop.add_reader(self.source.fileno(), self._on_ready, ended)
        try:
            await ended
        finally:
            self._stop_watching()
            if self._pipe:
                self._pipes.give_back(self._pipe, empty=False)
        self.is_complete = True
        with suppress(OSError):
            self.sink.shutdown(socket.SHUT_WR)

    def _on_ready(self, ended: asyncio.Future[None]) -> None:
        if ended.done():
            return
        try:
            self._pipe = self._pipe or self._pipes.take()
            stalled = self._splice(self._pipe) if self._pipe else self._copy()
        except EOFError:
            ended.set_result(None)
        except OSError as error:
            ended.set_exception(error)
        else:
            if stalled != self._stalled:
                self._stop_watching()
                self._stalled = stalled
                watch = self._loop.add_writer if stalled else self._loop.add_reader
                watch((self.sink if stalled else self.source).fileno(), self._on_ready, ended)
        if self._pipe and not self._in_pipe:
            self._pipes.give_back(self._pipe, empty=True)
            self._pipe = None

    def _stop_watching(self) -> None:
        if self._stalled:
            self._loop.remove_writer(self.sink.fileno())
        else:
            self._loop.remove_reader(self.source.fileno())

    def _splice(self, pipe: Pipe) -> bool:
        """Returns whether the sink is full, as `_copy` does."""
        try:
            if not self._in_pipe:
                self._in_pipe = os.splice(self.source.fileno(), pipe[1], _PIPE_SIZE)
            if not self._in_pipe:
                raise EOFError
            sent = os.splice(pipe[0], self.sink.fileno(), self._in_pipe)
        except BlockingIOError:
            return bool(self._in_pipe)
        self._in_pipe -= sent
        self.moved += sent
        return bool(self._in_pipe)

    def _copy(self) -> bool:
        """Takes from the source only as much as the sink accepted."""
        scratch, waiting = self._pipes.scratch, 0
        try:
            if not (waiting := self.source.recv_into(scratch, 0, socket.MSG_PEEK)):
                raise EOFError
            sent = self.sink.send(scratch[:waiting])
        except BlockingIOError:
            return bool(waiting)
        self.source.recv_into(scratch, sent, socket.MSG_TRUNC)
        self.moved += sent
        return sent < waiting


async def run_both(
    up: Flow, down: Flow, run_up: Callable[[], Awaitable[None]], on_sent: Callable[[], object]
) -> None:
    """Until both directions have ended. Raises what either raises, or TimeoutError."""
    sending, receiving = asyncio.ensure_future(run_up()), asyncio.ensure_future(down.run())
    sending.add_done_callback(lambda _: on_sent())
    running = {sending, receiving}
    try:
        while running:
            moved, limit = up.moved + down.moved, None if len(running) == 2 else HALF_CLOSED_IDLE_SECONDS
            ended, running = await asyncio.wait(running, timeout=limit, return_when=asyncio.FIRST_COMPLETED)
            if not ended and moved == up.moved + down.moved:
                raise TimeoutError("half closed and idle")
            # A server that breaks off an upload may have said why, so its reply is passed on first.
            if sending in ended and not isinstance(sending.exception(), ConnectionError):
                sending.result()
            if receiving in ended:
                receiving.result()
        sending.result()
    finally:
        for task in (sending, receiving):
            task.cancel()
        await asyncio.gather(sending, receiving, return_exceptions=True)


def tune(connection: socket.socket) -> socket.socket:
    connection.setblocking(False)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # The client's own keep-alive probes end at the gateway.
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
    return connection


def tcp_state(connection: socket.socket) -> int:
    """`tcpi_state`, the first byte of `struct tcp_info`."""
    return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0]


def reset(connection: socket.socket) -> None:
    """Closes it so that the peer cannot mistake a broken stream for a complete one."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()
