"""The recorder's process: the record while the session runs, and everything that closes it."""

import contextlib
import functools
import os
import time
from typing import TYPE_CHECKING

from sandbox.changes.diff import closing
from sandbox.changes.diff.closing_inputs import gather
from sandbox.core.errors import SandboxError
from sandbox.core.guards.holding.waiting import WaitingChanges
from sandbox.core.ipc.channel import Channel
from sandbox.core.ipc.messages import Ready, RecordClosed, RecorderStart, ToRecorder
from sandbox.core.ipc.notes import Batch
from sandbox.core.ipc.protocol import SOCKET_NAME
from sandbox.core.linux.beneath import remove_tree
from sandbox.core.policy.model import HistorySettings
from sandbox.core.redact import Redactor
from sandbox.core.walls.confinement import confine
from sandbox.record.recorder import Recorder
from sandbox.record.sessions import SessionFolder
from sandbox.record.writer import replace_changes
from sandbox.report.summary import Tally
from sandbox.report.wall_hints import WallHints

if TYPE_CHECKING:
    from sandbox.changes.diff.keeper import CheckpointKeeper
    from sandbox.report.kept_digest import DigestKeeper

_MANY_EVENTS = 1000


def record(fd: int) -> None:
    """With its channel to the supervisor."""
    supervisor: Channel[ToRecorder] = Channel(fd, ToRecorder)
    if not isinstance(start := supervisor.wait(), RecorderStart):
        return
    folder, plan = SessionFolder(start.session), start.plan.as_plan()
    budget = start.first_event.originals_budget

    @functools.cache
    def keeper() -> "CheckpointKeeper":
        from sandbox.changes.diff.keeper import CheckpointKeeper

        return CheckpointKeeper(folder, start.ignore_rules, 0 if start.first_event.stage else budget)

    @functools.cache
    def digest_keeper() -> "DigestKeeper":
        from sandbox.report.kept_digest import DigestKeeper

        return DigestKeeper(recorder.writer, plan.project)

    def between_batches() -> None:
        if recorder.writer.is_long:
            digest_keeper().catch_up()
        if recorder.last_checkpoint:
            keeper().catch_up(recorder.last_checkpoint)
        if recorder.writer.count > _MANY_EVENTS:
            import sandbox.changes.diff.ledger_builder  # noqa: F401 (now, while nobody waits for it)

    try:
        info = folder.info()
        closing_inputs = gather(folder, info, start.ignore_rules)
        closing_inputs = closing_inputs._replace(project=os.open(info.project, os.O_PATH))
        # File times come from a coarse clock, so the start is read from that clock too.
        since_ns = os.stat(folder.lock).st_ctime_ns
        tally = Tally(WallHints(plan, os.open(f"/proc/{start.init_pid}/root", os.O_PATH)))
        recorder = Recorder(
            folder,
            plan,
            start.level,
            Redactor(start.secrets),
            since_ns,
            start.init_pid,
            tally.add,
        )
        confine(start.confinement, start.init_pid, readable=[recorder.root])
        recorder.begin(start.first_event)
        if info.stage or os.path.isfile(git := f"{info.project}/.git") or os.path.isdir(f"{git}/worktrees"):
            from sandbox.changes.stage import baseline

            baseline.take(folder, start.first_event.plan["hidden"], start.ignore_rules, budget)
        supervisor.send(Ready())
        workers: list[Channel[ToRecorder]] = [
            Channel(each, Batch, is_bulky=True) for each in supervisor.descriptors
        ]
        supervisor.descriptors.clear()
        supervisor.takes_descriptors = True
        ended = recorder.serve(supervisor, workers, between_batches)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(f"{folder.path}/{SOCKET_NAME}")
    recorder.close(ended)
    writer = recorder.writer
    info = info._replace(
        ended=time.time() if ended.reason else None,
        status=ended.status,
        reason=ended.reason or "failed",
        message=ended.message,
        events=writer.count,
        head=writer.head.hex(),
    )
    if recorder.last_checkpoint:
        keeper().catch_up(recorder.last_checkpoint, at_once=True)
        budget -= keeper().spent
    changes = closing.close(folder, HistorySettings(budget), recorder.has_unexplained, closing_inputs)
    replace_changes(writer.database, tally.counting(changes))
    summary = tally.summary(info, [change for change in WaitingChanges(folder.path).load() if change.waits])
    writer.close()
    if writer.is_long:
        digest_keeper().finish(folder, info)
    _share_deleted_files(folder)
    remove_tree(f"{folder.path}/fresh")
    folder.save(info)
    written = []
    if tally.has_env_files and not info.stage:
        from sandbox.changes.diff.env_files import written_env_files

        with contextlib.suppress(OSError, SandboxError):  # then they are hidden
            written = list(written_env_files(folder, info.project))
    supervisor.send(RecordClosed(summary, recorder.env_files, written))


def _share_deleted_files(folder: SessionFolder) -> None:
    """They were saved by hard links, which a restore that is not settled may be about to give back."""
    if os.path.exists(f"{folder.path}/originals") and not os.path.lexists(folder.restoring):
        from sandbox.changes.versions.store import ContentStore

        ContentStore(folder).settle_all()
