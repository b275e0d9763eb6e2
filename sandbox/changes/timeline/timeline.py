"""Reads a session's checkpoints, and the steps between any two. It costs what the span holds."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import takewhile
from typing import NamedTuple

from msgspec import Struct

from sandbox.changes.timeline import journal, tail
from sandbox.changes.timeline.journal import Marked, Opened, Saved, Step, StepRecord
from sandbox.changes.versions import transactions
from sandbox.changes.versions.state import ContentId, is_shared_list
from sandbox.changes.versions.transactions import Transaction
from sandbox.core.errors import SandboxError
from sandbox.core.ipc.events import CheckpointKind
from sandbox.core.text import command_line, shorten
from sandbox.record.sessions import SessionFolder
from sandbox.record.store import DamagedError, Store

_NAMED = 6


class Checkpoint(NamedTuple):
    number: int
    time: float
    kind: CheckpointKind
    label: str
    offset: int  # of its first step in the journal


class CheckpointSpan(NamedTuple):
    first: int = 0
    last: int | None = None  # where it stops; None for the session's end, or the present


WHOLE = CheckpointSpan()


class _SkippedOpened(Struct, tag=Opened.__struct_config__.tag, array_like=True, gc=False):
    pass


class _SkippedStep(Struct, tag=Step.__struct_config__.tag, array_like=True, gc=False):
    pass


class Timeline:
    def __init__(self, folder: SessionFolder, is_over: bool | None = None) -> None:
        """The recorder, for which the session still runs, says when it `is_over`."""
        self.folder = folder
        self.is_over = folder.state() != "running" if is_over is None else is_over
        self._journal = f"{folder.path}/{journal.STEPS}"
        self._seqs: dict[int, int] = {}
        self._plans = transactions.newest_first(folder)  # each is read once, and only if a span reaches it
        self._restored: dict[int, list[Transaction]] = {}
        self._read_back_to = sys.maxsize

    @cached_property
    def checkpoints(self) -> list[Checkpoint]:
        """Each at the index of its number."""
        info = self.folder.info()
        found = [Checkpoint(0, info.started, "start", command_line(info.command, 200), 0)]
        for _, records in journal.frames(
            f"{self.folder.path}/{journal.CHECKPOINTS}", journal.CheckpointRecord
        ):
            for record in records:
                label = record.label.decode(errors="surrogatepass")
                if isinstance(record, Marked):
                    found.append(Checkpoint(len(found), record.time, record.kind, label, record.offset))
                elif 0 < record.number < len(found):
                    found[record.number] = found[record.number]._replace(label=label)
        return found

    def find(self, wanted: str) -> Checkpoint:
        """By its number or its whole label."""
        every, listing = self.checkpoints, f"`sandbox checkpoints {self.folder.id}` lists them"
        if wanted.isascii() and wanted.isdecimal():
            if len(wanted) < 20 and int(wanted) < len(every):
                return every[int(wanted)]
            raise SandboxError(
                f"session {self.folder.id} has no checkpoint {shorten(wanted, 20)}: "
                f"its last is {len(every) - 1}; {listing}"
            )
        found = [each for each in every if each.label == wanted] or every[: wanted == "start"]
        if len(found) == 1:
            return found[0]
        shown = repr(shorten(wanted, 60))
        if found:
            raise SandboxError(
                f"several checkpoints have the label {shown}: {_numbers(found)}; give a number"
            )
        near = [each for each in every if wanted.casefold() in each.label.casefold()]
        advice = f"it is part of the label of {_numbers(near)}; give a number" if near else listing
        raise SandboxError(f"session {self.folder.id} has no checkpoint with the label {shown}; {advice}")

    def span(self, first: str | None, last: str | None) -> CheckpointSpan:
        """From what the user typed."""
        span = CheckpointSpan(
            0 if first is None else self.find(first).number, None if last is None else self.find(last).number
        )
        if span.last is not None and span.last < span.first:
            raise SandboxError(
                f"checkpoint {span.last} comes before checkpoint {span.first}; swap --from and --to"
            )
        return span

    def steps(self, span: CheckpointSpan = WHOLE) -> Iterator[Step]:
        """In order, with those of restores made while the session ran."""
        return (step for _, steps in self.numbered(span) for step in steps)

    def numbered(self, span: CheckpointSpan = WHOLE) -> Iterator[tuple[int, Iterable[Step]]]:
        """The same, some at a time, after the number of their checkpoint."""
        every, restores = self.checkpoints, partial(self._restores, span.first)
        number, last = span.first, len(every) if span.last is None else span.last
        if number >= last:
            return
        yield number, restores(number)
        opened: dict[bytes, Opened] = {}
        for offset, records in self._frames(span):
            while number + 1 < last and every[number + 1].offset <= offset:
                number += 1
                yield number, restores(number)
            if number == len(every) - 1:
                tail.follow(opened, records)
            yield number, [record for record in records if type(record) is Step]
        yield from ((later, restores(later)) for later in range(number + 1, last))
        if last == len(every):
            yield (
                last - 1,
                tail.steps(self.folder, opened, every[-1].offset, self.is_over, lambda: self.failures),
            )

    def later_restores(self, first: int | None = None) -> Iterator[Step]:
        """Those made after the session's end, in order. With `first`, as a span from there sees them."""
        later = takewhile(lambda each: each.checkpoint is None, transactions.newest_first(self.folder))
        found = [each for each in later if not each.since][::-1]  # that concerns other sessions' paths too
        found = found if first is None else transactions.without_round_trips(found)
        return (step for transaction in found for step in _steps_of(transaction, first))

    def seq_of(self, process: int | None) -> int | None:
        """A step's process, as the record numbers it. None if the record lacks it."""
        if process is not None and process not in self._seqs:
            with suppress(DamagedError), Store(self.folder) as store:
                self._seqs.update(store.query("SELECT * FROM execs WHERE number >= ? LIMIT 2000", process))
            self._seqs.setdefault(process, 0)
        return None if process is None else self._seqs[process] or None

    def saves(self) -> Iterator[Saved]:
        frames = journal.frames(self._journal, Saved | _SkippedStep | _SkippedOpened)
        return (record for _, records in frames for record in records if type(record) is Saved)

    def size_of(self, number: int) -> int:
        """Of a closed checkpoint's steps in the journal."""
        return self.checkpoints[number + 1].offset - self.checkpoints[number].offset

    @cached_property
    def failures(self) -> dict[ContentId, str]:
        """Why a version was not saved."""
        return {record.content_id: record.failure for record in self.saves() if record.failure}

    def _frames(self, span: CheckpointSpan) -> Iterator[tuple[int, list[StepRecord]]]:
        every = self.checkpoints
        end = every[span.last].offset if span.last is not None and span.last < len(every) else None
        return journal.frames(self._journal, StepRecord, every[span.first].offset, end)

    def _restores(self, first: int, checkpoint: int) -> list[Step]:
        """Those made at a checkpoint, for a span from `first`."""
        while self._read_back_to >= first and (transaction := next(self._plans, None)):
            if (number := transaction.checkpoint) is not None:
                self._read_back_to = number
                self._restored[number] = [transaction, *self._restored.get(number, ())]
        return [step for each in self._restored.get(checkpoint, ()) for step in _steps_of(each, first)]


def _steps_of(transaction: Transaction, first: int | None) -> list[Step]:
    """A list that git shares with others, such as the stash, was only rid of the session's entries.

    For a span that goes as far back, that counts as those others' edit: to reverse it would drop theirs.
    """
    steps = transaction.steps if transaction.finished else []
    if first is not None and first <= (transaction.to or 0):
        steps = [s for s in steps if not is_shared_list(s.current if transaction.reverses else s.wanted)]
    return [Step(os.fsencode(step.path), step.current, step.wanted, None, "restore") for step in steps]


def _numbers(checkpoints: list[Checkpoint]) -> str:
    more = f" and {len(checkpoints) - _NAMED:,} more" if len(checkpoints) > _NAMED else ""
    return ", ".join(str(each.number) for each in checkpoints[:_NAMED]) + more
