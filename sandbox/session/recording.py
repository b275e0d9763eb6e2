"""The recorder's process: the record while the session runs, and everything that closes it."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence

from sandbox.changes.diff import closing
from sandbox.changes.diff.closing_inputs import gather
from sandbox.core.ipc.channel import Channel
from sandbox.core.ipc.events import Event, SessionStart
from sandbox.core.ipc.protocol import SOCKET_NAME
from sandbox.core.linux.beneath import remove_tree
from sandbox.core.redact import Redactor
from sandbox.core.walls.plan import MountPlan
from sandbox.core.walls.search import remember_env_files
from sandbox.record.recorder import Recorder
from sandbox.record.sessions import Info, SessionFolder
from sandbox.record.writer import replace_changes
from sandbox.report.summary import Tally
from sandbox.session.prepare import Prepared


def record(
    prepared: Prepared,
    folder: SessionFolder,
    info: Info,
    plan: MountPlan,
    redactor: Redactor,
    supervisor: Channel,
    workers: Sequence[Channel],
    kill_tree: Callable[[], None],
) -> str:
    """Returns the closing summary."""
    policy, tally = prepared.policy, Tally()
    try:
        closing_inputs = gather(folder, info, prepared.folders.home, prepared.environ)
        # File times come from a coarse clock, so the start is read from that clock too.
        recorder = Recorder(
            folder, plan, policy.session.observe, redactor, os.stat(folder.lock).st_ctime_ns, tally.add
        )
        recorder.add([_start_event(prepared, info, plan)])
        ended = recorder.serve(supervisor, workers, kill_tree)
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
    changes = closing.close(folder, policy.history, recorder.has_unexplained, closing_inputs)
    replace_changes(writer.database, tally.counting(changes))
    summary = tally.summary(info)
    writer.close()
    remember_env_files(prepared.folders, prepared.project, recorder.env_files)
    remove_tree(f"{folder.path}/fresh")
    folder.save(info)
    return summary


def _start_event(prepared: Prepared, info: Info, plan: MountPlan) -> Event:
    policy = prepared.policy
    rules = {
        key: value if key == "default" else [rule.text for rule in value]
        for key, value in policy.commands._asdict().items()
    }
    return SessionStart(
        command=prepared.launched,
        cwd=plan.cwd,
        project=prepared.project,
        observe=policy.session.observe,
        agent=dict(policy.agent),
        stage=info.stage,
        plan=plan.for_record(),
        network=prepared.network.describe(),
        commands=rules,
        layers=list(policy.layers),
        originals_budget=policy.history.originals_budget,
    )
