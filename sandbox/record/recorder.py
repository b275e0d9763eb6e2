"""The one writer of a session's store. It does all the work that a paused call need not wait for."""

import contextlib
import os
import select
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING

from sandbox.core.guards.quarantine import Quarantine
from sandbox.core.ipc.channel import Channel
from sandbox.core.ipc.events import CheckpointEvent, Event, Exec, Exit, FileEvent, Gap, SessionEnd
from sandbox.core.ipc.messages import PlanChanged, ToRecorder, TreeEnded
from sandbox.core.ipc.notes import Batch
from sandbox.core.linux import detours, process
from sandbox.core.linux.polling import is_readable
from sandbox.core.linux.process import pidfd_open
from sandbox.core.policy.model import Level
from sandbox.core.redact import Redactor
from sandbox.core.walls.plan import MountPlan
from sandbox.record.correlate import Correlator
from sandbox.record.secrets import SecretWatch
from sandbox.record.sessions import SessionFolder
from sandbox.record.sweep import ClosingPass
from sandbox.record.touched import Touched
from sandbox.record.writer import Writer

if TYPE_CHECKING:
    from sandbox.record.sampling import Sampler
    from sandbox.record.tree_watch import TreeWatch

_FIRST_SAMPLE = 0.25  # seconds; a shorter session is spared the import of psutil
_PILING_MS = 25
_SMALL_BATCH = 48_000  # bytes; the few more like it that pile up fit in the socket, and block nobody
_SHARE_OF_A_CORE = 1 / 300
_EVENTS_A_COMMIT = 5000
_MISSED = {
    "light": "the light level misses who changed each file, refused writes, and files outside the project",
    "basic": "the basic level misses short processes, connections, refused writes, and who changed each file",
}


class Recorder:
    def __init__(
        self,
        folder: SessionFolder,
        plan: MountPlan,
        level: Level,
        redactor: Redactor,
        since_ns: int,
        init_pid: int,
        tally: Callable[[Event], None],
    ) -> None:
        self.writer = Writer(folder.store, folder.id)
        self._tally = tally
        self.env_files: list[str] = []
        self._plan, self._level, self._redactor, self._since_ns = plan, level, redactor, since_ns
        self._correlator, self._touched = Correlator(), Touched(folder.path)
        self._quarantine = Quarantine(plan, f"{folder.path}/quarantine", level not in _MISSED, since_ns)
        self._private = {path for path, mount in plan.view.mounts.items() if mount.is_private_folder}
        self.has_unexplained = False
        self.last_checkpoint = 0
        self.root = os.open(f"/proc/{init_pid}/root", os.O_PATH)
        self._secrets = SecretWatch(plan, self._correlator.opened_masks)
        self._init = pidfd_open(init_pid)
        self._tree_watch: TreeWatch | None = None
        self._sampler: Sampler | None = None
        self._cpu, self._peak_memory = 0.0, 0
        self._next_sample = self._next_look = float("inf")
        self._poller = select.poll()

    def serve(
        self,
        supervisor: Channel[ToRecorder],
        workers: Sequence[Channel[ToRecorder]],
        between_batches: Callable[[], None],
    ) -> TreeEnded:
        """Records until the tree has ended and every worker has had its say."""
        # The observer comes first: the others' events may name an exec that it has just sent.
        channels = [*workers, supervisor]
        for channel in channels:
            self._poller.register(channel, select.POLLIN)
        ended = None
        ready: dict[int, int] = {}
        while ended is None or len(channels) > (supervisor in channels):
            if ended is None and channels[0] is not supervisor and channels[0].fileno() in ready:
                self._let_pile_up(channels[0])
            ready = dict(self._poller.poll(self._patience() * 1000))
            for channel in [channel for channel in channels if channel.fileno() in ready]:
                try:
                    ended = self._hear(channel, channel in workers[:1]) or ended
                except EOFError:
                    self._poller.unregister(channel)
                    channels.remove(channel)
                    if channel is supervisor and ended is None:
                        self._kill_init()
                        ended = TreeEnded(125, None, "its supervisor died")
            if ended is None:
                self._look_around(ready)
            self.writer.commit()
            between_batches()
        return ended

    def _let_pile_up(self, busy: Channel[ToRecorder]) -> None:
        """Waking us costs the sender more than a paused call does. Any other news ends this wait."""
        if busy.last_size < _SMALL_BATCH:
            self._poller.modify(busy, 0)
            self._poller.poll(_PILING_MS)
            self._poller.modify(busy, select.POLLIN)

    def _kill_init(self) -> None:
        """The whole tree goes with it."""
        process.kill(self._init)
        is_readable(self._init, 10)

    def _patience(self) -> float:
        soon = 0.05 if self._correlator.is_waiting else 1
        return max(0.005, min(soon, min(self._next_sample, self._next_look) - time.monotonic()))

    def _hear(self, channel: Channel[ToRecorder], is_observer: bool) -> TreeEnded | None:
        ended = None
        for message in channel.receive():
            if isinstance(message, TreeEnded):
                ended = message
            elif isinstance(message, PlanChanged):
                for change in message.changes:
                    detours.add(change.top, channel.descriptors.popleft())
                    channel.descriptors.popleft()  # its namespace, which lasts while this stays open
                    self._plan.take(change)
                    self._quarantine.protect_too(change.protect)
                self._secrets.follow_plan()
            elif isinstance(message, Batch) and is_observer:
                self.add(self._correlator.feed(message, time.time_ns()))
                self.add(self._secrets.settle(self._secrets.latest_ns))
            elif isinstance(message, Batch):
                self.add(note for note in message.notes if isinstance(note, Event))
        return ended

    def begin(self, first: Event) -> None:
        self.add([first])
        self._next_sample = time.monotonic() + _FIRST_SAMPLE
        if self._level in _MISSED:
            from sandbox.record.tree_watch import TreeWatch

            self.add([Gap(_MISSED[self._level], None)])
            self._tree_watch = TreeWatch(self._plan.project, self.root, self._private)
            self._poller.register(self._tree_watch, select.POLLIN)
        if self._level == "basic":
            self._sample()
            self._next_look = 0
        self.writer.commit()

    def _look_around(self, ready: dict[int, int]) -> None:
        if self._tree_watch and self._tree_watch.fileno() in ready:
            time.sleep(0.005)  # lets the kernel merge a burst of writes
            self.add(self._tree_watch.events(time.time_ns()))
        if self._correlator.is_waiting and not ready:
            self.add(self._correlator.feed(Batch([]), time.time_ns()))
        if not ready:
            self.add(self._secrets.settle(time.time_ns()))
        if (now := time.monotonic()) >= self._next_look and self._sampler:
            spent = time.process_time()
            self.add(self._sampler.changes())
            self._next_look = now + max(0.02, (time.process_time() - spent) / _SHARE_OF_A_CORE / 2)
        if now >= self._next_sample:
            self._sample()
            self.add(self._quarantine.act(final=False))

    def _sample(self) -> None:
        if self._sampler is None:
            from sandbox.record.sampling import Sampler

            self._sampler = Sampler(self.root)
        spent = time.process_time()
        self.writer.sample(sample := self._sampler.sample())
        self._cpu, self._peak_memory = sample.cpu, max(self._peak_memory, sample.memory)
        self._next_sample = time.monotonic() + max(0.5, (time.process_time() - spent) / _SHARE_OF_A_CORE)

    def add(self, events: Iterable[Event]) -> None:
        for each in events:
            if not isinstance(each, FileEvent):
                self._redactor.clean(each)
                if isinstance(each, CheckpointEvent):
                    self.last_checkpoint = each.number
            elif each.outcome in ("done", "unconfirmed") and each.action != "read":
                if each.area == "project":
                    if each.actor is None and each.path in self._private:
                        continue  # its mount point is ours, and no change to the project
                    self._touched.add(each)
                    self.has_unexplained = self.has_unexplained or each.actor is None
                self._quarantine.consider(each)
            elif each.outcome == "failed" and each.action in ("delete", "rename"):
                self._touched.add(each)  # saving its original by a link has changed its ctime
            self.writer.add(each)
            self._tally(each)
            if type(each) is Exec or type(each) is Exit:
                self.add(self._secrets.add(each))

    def close(self, ended: TreeEnded) -> None:
        """The closing pass, and the last event."""
        now, plan = time.time_ns(), self._plan
        self.add(self._correlator.finish(now))
        self.add(self._secrets.settle(float("inf")))
        self.add(self._tree_watch.finish(now) if self._tree_watch else ())
        self.add(self._sampler.changes() if self._sampler and self._level == "basic" else ())
        self.writer.commit()
        closing = ClosingPass(plan, self._since_ns, self.env_files)
        try:
            self._add_in_batches(closing.unexplained_changes(self._touched))
        except OSError as error:
            self.add([Gap(f"the closing pass could not read {plan.project}: {error.strerror}", None)])
        self.add(self._quarantine.act(final=True))
        with contextlib.suppress(OSError):
            self.add(closing.committed_masks())
        cpu, peak = round(max(self._cpu, ended.cpu), 3), max(self._peak_memory, ended.peak_memory)
        self.add([SessionEnd(ended.status, ended.reason or "interrupted", ended.message, cpu, peak)])
        self.writer.commit()

    def _add_in_batches(self, events: Iterator[Event]) -> None:
        """The writer holds what is not committed in memory."""
        for first in events:
            self.add(chain([first], islice(events, _EVENTS_A_COMMIT)))
            self.writer.commit()
