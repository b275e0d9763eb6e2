"""The gateway's side of an errand. The supervisor forks a process for each socket that it is sent."""

import asyncio
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar

from sandbox.core.gateway.broker.rewriting import Rejected
from sandbox.core.ipc.codec import Decoder, encode
from sandbox.core.ipc.errands import LONGEST_ERRAND, MOST_ERRANDS, Errand, ErrandFailed, ErrandReply

ReplyT = TypeVar("ReplyT", bound=ErrandReply)


class ErrandChannel:
    def __init__(self, end: socket.socket) -> None:
        self._end = end
        self._decoder: Decoder[ErrandReply] = Decoder(ErrandReply, LONGEST_ERRAND)

    async def call(self, errand: Errand, expected: type[ReplyT]) -> ReplyT:
        """Raises Rejected."""
        loop, replies = asyncio.get_running_loop(), list[ErrandReply]()
        try:
            await loop.sock_sendall(self._end, encode(errand, LONGEST_ERRAND))
            while not replies and (data := await loop.sock_recv(self._end, 1 << 16)):
                replies = self._decoder.feed(data)
        except OSError:
            pass
        if replies and isinstance(reply := replies[0], expected):
            return reply
        failed = next((each.message for each in replies if isinstance(each, ErrandFailed)), None)
        raise Rejected(502, failed or "a helper on the host ended without an answer")


class Errands:
    def __init__(self, supervisor: int) -> None:
        self._supervisor = socket.socket(fileno=supervisor)
        self._room = asyncio.Semaphore(MOST_ERRANDS)

    @asynccontextmanager
    async def open(self, descriptors: Sequence[int] = ()) -> AsyncIterator[ErrandChannel]:
        """Leaving the block ends the process, and whatever it has started."""
        async with self._room:
            ours, theirs = socket.socketpair()
            with ours:
                with theirs:
                    socket.send_fds(self._supervisor, [b"."], [theirs.fileno(), *descriptors])
                ours.setblocking(False)
                yield ErrandChannel(ours)

    async def run(self, errand: Errand, expected: type[ReplyT]) -> ReplyT:
        async with self.open() as channel:
            return await channel.call(errand, expected)
