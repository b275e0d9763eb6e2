"""The recorder's process: the record while the session runs, and everything that closes it."""

import contextlib
import os
import time
from functools import cached_property
from typing import TYPE_CHECKING

from sandbox.changes.diff import closing
from sandbox.changes.diff.closing_inputs import gather
from sandbox.core.errors import SandboxError
from sandbox.core.guards.holding.waiting import WaitingChanges
from sandbox.core.ipc.channel import Channel
from sandbox.core.ipc.messages import Ready, RecordClosed, RecorderStart, ToRecorder, TreeEnded
from sandbox.core.ipc.notes import Batch
from sandbox.core.ipc.protocol import SOCKET_NAME
from sandbox.core.linux.beneath import remove_tree
from sandbox.core.redact import Redactor
from sandbox.core.walls.confinement import confine
from sandbox.record.recorder import Recorder
from sandbox.record.sessions import SessionFolder
from sandbox.record.writer import replace_changes
from sandbox.report.summary import Tally
from sandbox.report.wall_hints import WallHints

if TYPE_CHECKING:
    from sandbox.changes.diff.following import CheckpointFollower
    from sandbox.report.kept_digest import DigestWriter

_MANY_EVENTS = 1000


def record(fd: int) -> None:
    """With its channel to the supervisor."""
    supervisor: Channel[ToRecorder] = Channel(fd, ToRecorder)
    if not isinstance(start := supervisor.wait(), RecorderStart):
        return
    try:
        process = _RecorderProcess(start)
        ended = process.serve(supervisor)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(f"{start.session}/{SOCKET_NAME}")
    supervisor.send(process.close(ended))


class _RecorderProcess:
    def __init__(self, start: RecorderStart) -> None:
        """Opens all that it will need from outside, since it is about to confine itself."""
        self._start, self._budget = start, start.first_event.originals_budget
        self._folder = folder = SessionFolder(start.session)
        self._info, plan = folder.info(), start.plan.as_plan()
        project = os.open(self._info.project, os.O_PATH)
        self._closing_inputs = gather(folder, self._info, start.ignore_rules)._replace(project=project)
        # File times come from a coarse clock, so the start is read from that clock too.
        since_ns = os.stat(folder.lock).st_ctime_ns
        self._tally = Tally(WallHints(plan, os.open(f"/proc/{start.init_pid}/root", os.O_PATH)))
        self._recorder = Recorder(
            folder, plan, start.level, Redactor(start.secrets), since_ns, start.init_pid, self._tally.add
        )

    def serve(self, supervisor: Channel[ToRecorder]) -> TreeEnded:
        start, git = self._start, f"{self._info.project}/.git"
        confine(start.confinement, start.init_pid, readable=[self._recorder.root])
        self._recorder.begin(start.first_event)
        if self._info.stage or os.path.isfile(git) or os.path.isdir(f"{git}/worktrees"):
            from sandbox.changes.stage import baseline

            baseline.take(self._folder, start.first_event.plan["hidden"], start.ignore_rules, self._budget)
        supervisor.send(Ready())
        workers: list[Channel[ToRecorder]] = [
            Channel(each, Batch, is_bulky=True) for each in supervisor.descriptors
        ]
        supervisor.descriptors.clear()
        supervisor.takes_descriptors = True
        return self._recorder.serve(supervisor, workers, self._between_batches)

    def close(self, ended: TreeEnded) -> RecordClosed:
        folder, recorder, writer = self._folder, self._recorder, self._recorder.writer
        recorder.close(ended)
        info = self._info._replace(
            ended=time.time() if ended.reason else None,
            status=ended.status,
            reason=ended.reason or "failed",
            message=ended.message,
            events=writer.count,
            head=writer.head.hex(),
        )
        budget = self._budget
        if recorder.last_checkpoint:
            self._checkpoints.catch_up(recorder.last_checkpoint, at_once=True)
            budget -= self._checkpoints.spent
        changes = closing.close(folder, budget, recorder.has_unexplained, self._closing_inputs)
        replace_changes(writer.database, self._tally.counting(changes))
        held = [change for change in WaitingChanges(folder.path).load() if change.waits]
        summary = self._tally.summary(info, held)
        writer.close()
        if writer.is_long:
            self._digest.finish(folder, info)
        _share_deleted_files(folder)
        remove_tree(f"{folder.path}/fresh")
        folder.save(info)
        return RecordClosed(summary, recorder.env_files, self._written_env_files())

    def _between_batches(self) -> None:
        recorder = self._recorder
        if recorder.writer.is_long:
            self._digest.catch_up()
        if recorder.last_checkpoint:
            self._checkpoints.catch_up(recorder.last_checkpoint)
        if recorder.writer.count > _MANY_EVENTS:
            import sandbox.changes.diff.ledger_builder  # noqa: F401 (now, while nobody waits for it)

    @cached_property
    def _checkpoints(self) -> "CheckpointFollower":
        from sandbox.changes.diff.following import CheckpointFollower

        return CheckpointFollower(
            self._folder, self._start.ignore_rules, 0 if self._info.stage else self._budget
        )

    @cached_property
    def _digest(self) -> "DigestWriter":
        from sandbox.report.kept_digest import DigestWriter

        return DigestWriter(self._recorder.writer, self._start.plan.project)

    def _written_env_files(self) -> list[tuple[str, str, bool]]:
        if self._tally.has_env_files and not self._info.stage:
            from sandbox.changes.diff.env_files import written_env_files

            with contextlib.suppress(OSError, SandboxError):  # then they are hidden
                return list(written_env_files(self._folder, self._info.project))
        return []


def _share_deleted_files(folder: SessionFolder) -> None:
    """They were saved by hard links, which a restore that is not settled may be about to give back."""
    if os.path.exists(f"{folder.path}/originals") and not os.path.lexists(folder.restoring):
        from sandbox.changes.versions.store import ContentStore

        ContentStore(folder).settle_all()
