"""Checks a long record and turns it into text on several cores.

Forked helpers take turns with this process, a block of events each. A block is checked from the stored hash
before it, which the block before has checked. At the first that is short or not intact the helpers are done,
and this process reads the rest in the usual way.
"""

import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import count, cycle
from typing import BinaryIO

from sandbox.record.sessions import SessionFolder
from sandbox.record.store import Store

Render = Callable[[Sequence[bytes]], str]

LONG_RECORD = 20_000  # events
_BLOCK = 1000
_MOST_PROCESSES = 4
_LENGTH_BYTES = 4


def rendered(folder: SessionFolder, render: Render) -> Iterator[str]:
    """`render` of each of `Store.batches`, in order. For a process that has one thread."""
    is_long = (folder.info().events or 0) >= LONG_RECORD
    processes = min(len(os.sched_getaffinity(0)), _MOST_PROCESSES) if is_long else 1
    with ExitStack() as reaping, ExitStack() as closing:
        helpers: list[BinaryIO] = []
        with suppress(OSError):  # at a limit on processes, this one reads it all
            for turn in range(1, processes):
                pid, output = _fork(folder, render, count(turn * _BLOCK, processes * _BLOCK))
                reaping.callback(os.waitpid, pid, 0)
                helpers.append(closing.enter_context(output))
        # Only now: a connection to SQLite must not cross a fork.
        store, after = closing.enter_context(Store(folder)), 0
        for helper in cycle([None, *helpers]) if len(helpers) == processes - 1 > 0 else ():
            if (text := _receive(helper) if helper else _block(store, after, render)) is None:
                break
            yield text
            after += _BLOCK
        yield from (render(batch.lines) for batch in store.batches(after))


def _fork(folder: SessionFolder, render: Render, starts: Iterator[int]) -> tuple[int, BinaryIO]:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        if pid := os.fork():
            return pid, ours.makefile("rb")
        try:
            ours.close()
            with Store(folder) as store:
                while (text := _block(store, next(starts), render)) is not None:
                    data = text.encode()
                    theirs.sendall(len(data).to_bytes(_LENGTH_BYTES) + data)
        finally:
            os._exit(0)  # whatever stopped it, the parent will meet that itself


def _block(store: Store, after: int, render: Render) -> str | None:
    batch = store.intact_batch(after, _BLOCK)
    return render(batch.lines) if batch and len(batch.lines) == _BLOCK else None


def _receive(helper: BinaryIO) -> str | None:
    header = helper.read(_LENGTH_BYTES)
    data = helper.read(length := int.from_bytes(header))
    return data.decode() if len(header) == _LENGTH_BYTES and len(data) == length else None
