"""One session's processes: the contained tree, and the workers that watch it."""

import contextlib
import os
import stat
from collections.abc import Callable
from functools import partial
from socket import AF_INET, SOCK_DGRAM, SOCK_STREAM, socket
from typing import NamedTuple

from sandbox.core.errors import CANNOT_RUN, NOT_FOUND, REFUSED, SandboxError
from sandbox.core.folders import WORKBENCH
from sandbox.core.ipc.channel import Channel, socket_pair
from sandbox.core.ipc.control_messages import Ending
from sandbox.core.ipc.events import Event
from sandbox.core.ipc.messages import (
    Finish,
    LookupSocket,
    OpenDoor,
    PortPair,
    Ready,
    RecordClosed,
    Role,
    RulesChanged,
    TreeEnded,
)
from sandbox.core.ipc.notes import Batch
from sandbox.core.linux.beneath import open_in_root
from sandbox.core.linux.network_namespace import NamespaceSide, SocketMaker
from sandbox.core.policy.layers import require_enforceable
from sandbox.core.supervisor.briefing import Briefing
from sandbox.core.supervisor.gateway_start import GatewayLinks
from sandbox.core.supervisor.interfaces import LaunchPlan, SessionFiles
from sandbox.core.supervisor.loop import Loop
from sandbox.core.supervisor.spawner import Spawner, start_spawner
from sandbox.core.supervisor.traces import HostTraces
from sandbox.core.supervisor.workers import PendingWorkers, Worker
from sandbox.core.walls.bubblewrap import find_bubblewrap
from sandbox.core.walls.kernel import require_kernel_features, require_readable_memory
from sandbox.core.walls.launch import BuildError, ProcessTree
from sandbox.core.walls.plan import MountPlan
from sandbox.core.walls.search import remember_env_files
from sandbox.core.walls.seccomp import filters

_WORKER_PATIENCE = 30  # seconds, at the end


class Cause(NamedTuple):
    """Why a session ends."""

    reason: str = "exited"
    message: str | None = None
    status: int | None = None  # None: the command's own

    @classmethod
    def failure(cls, message: str) -> "Cause":
        return cls("failed", message, REFUSED)


class Run:
    def __init__(
        self,
        launch: LaunchPlan,
        files: SessionFiles,
        spawner: Spawner,
        stdio: tuple[int, int, int],
        terminal: int | None,
        meanwhile: Callable[[], object],
    ) -> None:
        """Builds the sandbox, with its command held until `release`. The caller must have one thread.

        `meanwhile` is called while the workers get ready.
        """
        require_kernel_features()
        require_enforceable(launch.policy)
        self.launch, self.files = launch, files
        self.workers: dict[Role, Worker] = {}
        self.closing_notes: list[str] = []
        self._socket_requests: Channel[LookupSocket | OpenDoor] | None = None
        self.published: tuple[PortPair, ...] = ()  # at the launch
        self._gateway: GatewayLinks | None = None
        self._start_late: Callable[[], None] = lambda: None  # until there is a loop
        self._workers_module = spawner.module
        self._rules: RulesChanged | None = None  # the latest
        self.filters = filters(launch.folders, launch.policy.session.observe)
        self._bubblewrap = find_bubblewrap(launch.mounts, launch.folders, launch.environ)
        self.traces = HostTraces(launch.mounts, launch.folders, files.path)
        try:
            layers = self.traces.prepare_mounts()
            self.tree = tree = ProcessTree(
                launch.mounts, self._bubblewrap, self.filters, stdio, terminal, launch.pipes, layers
            )
        except BaseException:
            self.traces.remove_mount_points()
            raise
        wanted: dict[Role, bool] = {
            "gateway": launch.network.needs_gateway or launch.network.trusts_at_once,
            "observer": tree.listener is not None,
            "recorder": True,
        }
        pending = None
        try:
            roles = [role for role in wanted if wanted[role]]
            pending = PendingWorkers(spawner, roles, files.lock, (tree.pid, tree.fileno()))
            self._build(pending)
            self._brief(pending)
            self.traces.begin_visits()
            meanwhile()
            self._await_workers()
            self._program = _find_command(launch.mounts, tree.init_pid)  # it may be in a held path's copy
        except BaseException:
            tree.wait()
            with contextlib.suppress(SandboxError):
                if pending:
                    pending.collect(self.workers)
            for worker in self.workers.values():
                worker.end(patience=0)
                worker.reap()
            if self._gateway:
                self._gateway.close()
            self.traces.end_visits()
            self.traces.remove_mount_points()
            raise

    def _build(self, pending: PendingWorkers) -> None:
        plan, tree = self.launch.mounts, self.tree
        try:
            os.close(tree.build(partial(self.launch.folders.made, WORKBENCH)))
        except BuildError:
            from sandbox.core.walls.diagnosis import diagnose

            pending.collect(self.workers)
            raise SandboxError(self._complaint() or diagnose(plan, self._bubblewrap, self.filters)) from None
        if self.filters.pause:
            require_readable_memory(tree.init_pid)

    def _await_workers(self) -> None:
        if self._gateway and self.launch.network.trusts_at_once:
            self._gateway.serve_until_ready(self.workers["gateway"])
        for worker in self.workers.values():
            if not isinstance(ready := next(worker.listen(None), None), Ready):
                raise SandboxError(self._complaint() or f"the {worker.role} died")
            self.published += ready.published

    def _brief(self, pending: PendingWorkers) -> None:
        """Each worker gets its orders, and its ends of the sockets between them."""
        briefing, listener = Briefing(self.launch, self.files, self.filters, self.tree), self.tree.listener
        network = self.launch.network
        is_late = not network.needs_gateway
        from_observer, observer_out = socket_pair()
        from_gateway, gateway_out = socket_pair()
        to_gateway, to_observer = socket_pair()
        pending.collect(self.workers)
        # The slowest first.
        self.workers["recorder"].send(briefing.for_recorder(), [from_observer, from_gateway])
        to_door, at_door = socket_pair() if is_late else (None, None)
        if listener:
            ends = [listener, observer_out, to_gateway, *filter(None, [to_door])]
            self.workers["observer"].send(briefing.for_observer(), ends)
        observer = os.dup(at_door or to_observer) if listener else None
        self._gateway = GatewayLinks(self.launch, briefing, self.tree.init_pid, os.dup(gateway_out), observer)
        if is_late and network.git and (network.trusts_at_once or not listener):  # else the observer asks
            try:
                self._gateway.open_door(self._socket_inside(SOCK_STREAM))
            except OSError as error:
                raise SandboxError(
                    f"cannot open git's door ({error.strerror}); --net none needs none"
                ) from None
        if gateway := self.workers.get("gateway"):
            self._gateway.brief(gateway)
        if is_late:
            self._socket_requests = Channel(os.dup(to_observer), LookupSocket | OpenDoor, limit=100)
        used = (
            from_observer,
            observer_out,
            from_gateway,
            gateway_out,
            to_gateway,
            to_observer,
            to_door,
            at_door,
        )
        for fd in filter(None, (listener, *used)):
            os.close(fd)

    def watch(self, loop: Loop, hear: Callable[[Worker], None]) -> None:
        for worker in self.workers.values():
            worker.watch(loop, partial(hear, worker))
        assert self._gateway
        self._start_late = partial(self._start_gateway, loop, hear, self._gateway)
        self._gateway.watch(loop, self._start_late)
        if observer := self._socket_requests:
            loop.watch(
                observer.fileno(), partial(self._make_sockets, loop, observer, {LookupSocket, OpenDoor})
            )

    def gateway(self) -> Worker:
        if "gateway" not in self.workers:
            assert self._gateway
            if self.launch.network.git and not self._gateway.has_open_door:
                with contextlib.suppress(OSError):
                    self._gateway.open_door(self._socket_inside(SOCK_STREAM))
            self._start_late()
        return self.workers["gateway"]

    def _start_gateway(self, loop: Loop, hear: Callable[[Worker], None], links: "GatewayLinks") -> None:
        """From a new interpreter, since this process holds the user's keys by now."""
        spawner, tree = start_spawner(self._workers_module, may_hold_keys=True), self.tree
        PendingWorkers(spawner, ["gateway"], self.files.lock, (tree.pid, tree.fileno())).collect(self.workers)
        links.brief(gateway := self.workers["gateway"])
        gateway.watch(loop, partial(hear, gateway))
        if self._rules:
            gateway.send(self._rules)

    def _make_sockets(
        self, loop: Loop, observer: Channel[LookupSocket | OpenDoor], unmade: set[type]
    ) -> None:
        """Each once. The observer can make no socket itself, and goes on without one that we cannot make."""
        try:
            requests = observer.receive()
        except EOFError:
            return loop.watch(observer.fileno())
        for request in (each for each in requests if type(each) in unmade):
            unmade.remove(type(request))
            with contextlib.ExitStack() as made, contextlib.suppress(ConnectionError):
                descriptors = []
                with contextlib.suppress(OSError):
                    if isinstance(request, LookupSocket):
                        descriptors.append(made.enter_context(self._socket_inside(SOCK_DGRAM)).fileno())
                    elif self._gateway and "gateway" not in self.workers:
                        self._gateway.open_door(self._socket_inside(SOCK_STREAM))
                observer.post(request, descriptors)

    def _socket_inside(self, kind: int) -> socket:
        maker = SocketMaker(self.tree.init_pid, self.filters.workers["socket maker"], False)
        with contextlib.closing(maker):
            return maker.make(NamespaceSide.SANDBOX, AF_INET, kind)

    def paused_calls(self) -> dict[str, int]:
        return dict(self.filters.numbers) if self.filters.pause else {}

    def release(self) -> None:
        self.tree.release(self._program)

    def record(self, happened: Event) -> None:
        self.workers["recorder"].send(Batch([happened]))

    def broadcast(self, message: RulesChanged | Finish) -> None:
        self._rules = message if isinstance(message, RulesChanged) else self._rules
        for worker in self._guards():
            worker.send(message)

    def _guards(self) -> list[Worker]:
        """The workers that judge the tree's acts: all but the recorder."""
        return [worker for worker in self.workers.values() if worker.role != "recorder"]

    def tick(self) -> None:
        if problem := self.files.store_problem():
            raise SandboxError(problem)
        self.files.tick()
        if self._gateway:
            self._gateway.reap()

    def finish(self, cause: Cause) -> Ending:
        outcome = self.tree.wait()
        if self._socket_requests:
            self._socket_requests.close()  # nobody will answer any more
        self.broadcast(Finish())
        for worker in self._guards():
            worker.end(_WORKER_PATIENCE)
        if self._gateway:
            self._gateway.close()
        self.files.release_home()
        self.traces.remove_mount_points()
        # A failing worker kills the tree, so its failure comes before what became of bubblewrap.
        interrupted = False
        if culprit := self._culprit():
            cause, interrupted = Cause.failure(str(culprit.failure)), culprit.killed
        elif outcome.killed and cause.reason == "exited":
            cause, interrupted = Cause.failure("bubblewrap was killed"), True
        status = outcome.status if cause.status is None else cause.status
        reason = None if interrupted else cause.reason
        ending = self._close_record(
            TreeEnded(status, reason, cause.message, outcome.cpu, outcome.peak_memory)
        )
        self.closing_notes = self.files.close()
        for worker in self.workers.values():
            worker.reap()
        return ending

    def _close_record(self, ended: TreeEnded) -> Ending:
        recorder = self.workers["recorder"]
        recorder.send(ended)
        self.traces.end_visits()  # while the recorder makes its closing pass
        self.files.prepare_to_close()
        for closed in recorder.end(_WORKER_PATIENCE):
            if isinstance(closed, RecordClosed):
                remember_env_files(self.launch.folders, self.launch.mounts.project, closed.env_files)
                if closed.written_env_files:
                    from sandbox.core.walls.own_env_files import remember_own

                    remember_own(self.launch.folders, self.launch.mounts, closed.written_env_files)
                return Ending(ended.status, ended.reason or "failed", ended.message, closed.summary)
        message = self.files.store_problem() or recorder.failure or "the recorder died"
        self.files.mark_failed(message)
        return Ending(REFUSED, "failed", message, "")

    def _culprit(self) -> Worker | None:
        """One that was killed, or else the first: the others may have failed for the lack of it."""
        failed = (worker for worker in self.workers.values() if worker.failure)
        return min(failed, key=lambda worker: (not worker.killed, worker.failed_at), default=None)

    def _complaint(self) -> str | None:
        """Why a launch has stopped short, if one of our own processes is the reason."""
        for worker in self.workers.values():
            list(worker.listen(0.05))
        if culprit := self._culprit():
            return culprit.failure
        exited = os.waitid(os.P_PID, self.tree.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return "bubblewrap was killed" if exited and exited.si_code == os.CLD_KILLED else None


def _find_command(plan: MountPlan, init_pid: int) -> str:
    root = os.open(f"/proc/{init_pid}/root", os.O_PATH)
    try:
        return _search_path(plan, root)
    finally:
        os.close(root)


def _search_path(plan: MountPlan, root: int) -> str:
    """As a shell would, in the sandbox's own view."""
    name, refusal = plan.command[0], None
    for folder in [""] if "/" in name else plan.environment["PATH"].split(":"):
        candidate = os.path.join(folder, name)
        try:
            fd = open_in_root(root, os.path.join(plan.cwd, candidate), os.O_PATH)
        except OSError:
            continue
        mode = os.fstat(fd).st_mode
        os.close(fd)
        if stat.S_ISREG(mode) and mode & 0o111:
            return candidate
        if name and (stat.S_ISREG(mode) or "/" in name):
            refusal = SandboxError(f"{candidate} cannot run: it is not an executable file", CANNOT_RUN)
    advice = f"; the host has it, so add: --read {name}" if "/" in name and os.path.exists(name) else ""
    raise refusal or SandboxError(f"{name}: command not found{advice}", NOT_FOUND)
