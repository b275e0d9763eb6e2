"""What each worker runs: the core's own code, with the record and the timeline plugged in."""

from collections.abc import Callable
from functools import partial
from typing import NoReturn

from sandbox.core.supervisor.worker_process import serve_forks


def main() -> NoReturn:
    serve_forks({"observer": _observer, "recorder": _recorder, "gateway": _gateway})


def _observer() -> Callable[[int], None]:
    from sandbox.changes.timeline.tracker import Tracker
    from sandbox.core.guards.observer import observe
    from sandbox.core.ipc.messages import ObserverStart
    from sandbox.record.sessions import SessionFolder

    def make_saver(start: ObserverStart) -> Tracker:
        return Tracker(SessionFolder(start.session), start.plan.project, start.originals_budget)

    return partial(observe, make_saver=make_saver)


def _recorder() -> Callable[[int], None]:
    from sandbox.session.recording import record

    return record


def _gateway() -> Callable[[int], None]:
    """The spawner loads only the slowest part, so that the rest loads while the other workers start."""
    import asyncio  # noqa: F401

    def serve(fd: int) -> None:
        from sandbox.core.gateway import worker

        worker.serve(fd)

    return serve
