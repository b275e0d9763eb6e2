"""Checks a session's events against their hash chain."""

import json
from collections.abc import Callable
from typing import NamedTuple

from sandbox.record.sessions import SessionFolder
from sandbox.record.store import DamagedError, Store
from sandbox.record.writer import chain_next, chain_start

PROBLEMS_LISTED = 20


class Verification(NamedTuple):
    events: int
    head: str
    problems: list[str]
    sealed: bool  # a head from the session's end was there to compare with

    def as_json(self, folder: SessionFolder) -> dict[str, object]:
        return {"session": folder.id, "intact": not self.problems, **self._asdict()}


def verify(
    folder: SessionFolder, kept_head: str | None = None, progress: Callable[[int], None] = lambda seq: None
) -> Verification:
    """`kept_head` is the start of a head that was kept somewhere else, such as the closing summary."""
    info = folder.info()
    problems: list[str] = []
    count, last, head = 0, 0, chain_start(folder.id)
    kept_seq = 0
    try:
        with Store(folder) as store:
            for seq, line, stored in store.rows():
                if len(problems) < PROBLEMS_LISTED and (problem := _judge(last, head, seq, line, stored)):
                    problems.append(problem)
                count, last, head = count + 1, seq, stored
                if kept_head and stored.hex().startswith(kept_head):
                    kept_seq = seq
                if seq % 10_000 == 0:
                    progress(seq)
    except DamagedError as error:
        problems.append(str(error))
    if len(problems) >= PROBLEMS_LISTED:
        problems.append("there may be more: only the first problems are listed")
    if info.events is not None and last < info.events:
        problems.append(f"the tail is cut: {_span(last + 1, info.events)} removed")
    elif info.events is not None and last > info.events:
        problems.append(f"{_span(info.events + 1, last)} added after the session ended")
    elif info.head is not None and head.hex() != info.head:
        problems.append("the chain was rewritten: its head is not the one saved when the session ended")
    if kept_head is not None and not head.hex().startswith(kept_head):
        # A collector that has only the start of a session has an earlier head.
        earlier = f": that was its head after event {kept_seq}, of {last}" if kept_seq else ""
        problems.append(f"the chain's head is not {kept_head}{earlier}")
    return Verification(count, head.hex(), problems, info.head is not None or kept_head is not None)


def _judge(last: int, head: bytes, seq: int, line: str, stored: bytes) -> str | None:
    if seq != last + 1:
        return f"{_span(last + 1, seq - 1)} removed"
    if chain_next(head, line) == stored:
        return None
    try:
        claimed = json.loads(line)["seq"]
    except (ValueError, KeyError, TypeError):
        claimed = None
    if isinstance(claimed, int) and claimed != seq:
        return f"events were reordered: event {claimed} stands in place {seq}"
    return f"event {seq} does not match its hash: it was edited, or the one before it was replaced"


def _span(first: int, last: int) -> str:
    return f"event {first} was" if first == last else f"events {first} to {last} were"
