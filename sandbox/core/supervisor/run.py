"""One session's processes: the contained tree, and the workers that watch it."""

import contextlib
import os
import stat
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

from sandbox.core.errors import CANNOT_RUN, NOT_FOUND, REFUSED, SandboxError
from sandbox.core.folders import WORKBENCH
from sandbox.core.gateway.plan import NetworkPlan
from sandbox.core.ipc.channel import socket_pair
from sandbox.core.ipc.control_messages import Ending
from sandbox.core.ipc.events import Event, Gap
from sandbox.core.ipc.messages import Finish, PortPair, Ready, RecordClosed, Role, RulesChanged, TreeEnded
from sandbox.core.ipc.notes import Batch
from sandbox.core.linux.beneath import open_in_root
from sandbox.core.policy.layers import require_enforceable
from sandbox.core.supervisor.briefing import Briefing
from sandbox.core.supervisor.gateway_start import GatewayLinks
from sandbox.core.supervisor.host_setup import HostSetup
from sandbox.core.supervisor.interfaces import LaunchPlan, SessionFiles
from sandbox.core.supervisor.loop import Loop
from sandbox.core.supervisor.spawner import Spawner, start_spawner
from sandbox.core.supervisor.workers import PendingWorkers, Worker
from sandbox.core.walls.bubblewrap import find_bubblewrap
from sandbox.core.walls.kernel import require_kernel_features, require_readable_memory
from sandbox.core.walls.launch import BuildError, ProcessTree
from sandbox.core.walls.plan import MountPlan
from sandbox.core.walls.search import remember_env_files
from sandbox.core.walls.seccomp import filters

_WORKER_TIMEOUT = 30  # seconds, at the end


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
        loop: Loop,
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
        self._loop, self.launch, self.files = loop, launch, files
        self.workers: dict[Role, Worker] = {}
        self.closing_notes: list[str] = []
        self.published: tuple[PortPair, ...] = ()  # at the launch
        self._workers_module = spawner.module
        self._rules: RulesChanged | None = None  # the latest, for a gateway that starts late
        self.filters = filters(launch.folders, launch.policy.session.observe)
        self._bubblewrap = find_bubblewrap(launch.mounts, launch.folders, launch.environ)
        self.host_setup = HostSetup(launch.mounts, launch.folders, files.path)
        try:
            layers = self.host_setup.prepare_mounts()
            self.tree = tree = ProcessTree(
                launch.mounts, self._bubblewrap, self.filters, stdio, terminal, launch.pipes, layers
            )
        except BaseException:
            self.host_setup.remove_mount_points()
            raise
        self._links = GatewayLinks(loop, launch, tree, self.filters, self._answer_door)
        pending = None
        try:
            pending = PendingWorkers(spawner, self._first_roles(), files.lock, tree)
            self._build(pending)
            pending.collect(self.workers)
            self._brief()
            self.host_setup.begin_visits()
            meanwhile()
            self._await_workers()
            self._program = _find_command(launch.mounts, tree.init_pid)  # it may be in a held path's copy
        except BaseException:
            self._abandon(pending)
            raise

    def _first_roles(self) -> list[Role]:
        network = self.launch.network
        wanted: dict[Role, bool] = {
            "gateway": network.needs_gateway or network.trusts_at_once,
            "observer": self.tree.listener is not None,
            "recorder": True,
        }
        return [role for role in wanted if wanted[role]]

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

    @cached_property
    def _briefing(self) -> Briefing:
        return Briefing(self.launch, self.files, self.filters, self.tree)

    def _brief(self) -> None:
        """Each worker gets its settings, and its ends of the sockets between them. The slowest goes first."""
        from_observer, to_recorder = socket_pair()
        of_recorder, of_observer = [from_observer, self._links.connect_recorder()], [to_recorder]
        self.workers["recorder"].send(self._briefing.for_recorder(), of_recorder)
        if self.tree.listener is not None:
            of_observer = [self.tree.listener, to_recorder, *self._links.connect_observer()]
            self.workers["observer"].send(self._briefing.for_observer(), of_observer)
        for fd in (*of_recorder, *of_observer):
            os.close(fd)
        self._links.open_door_at_launch()
        if gateway := self.workers.get("gateway"):
            self._links.brief(gateway, self._briefing, self._briefing.network_for_gateway())

    def _await_workers(self) -> None:
        if self.launch.network.trusts_at_once:  # an errand must first add its certificate authority
            self._links.serve_errands_until_ready(self.workers["gateway"])
        for worker in self.workers.values():
            if not isinstance(ready := next(worker.listen(None), None), Ready):
                raise SandboxError(self._complaint() or f"the {worker.role} died")
            self.published += ready.published

    def _abandon(self, pending: PendingWorkers | None) -> None:
        """After a launch that failed."""
        self.tree.wait()
        if pending:
            with contextlib.suppress(SandboxError):
                pending.collect(self.workers)
        for worker in self.workers.values():
            worker.end(timeout=0)
            worker.reap()
        self._links.close()
        self.host_setup.end_visits()
        self.host_setup.remove_mount_points()

    def watch(self, hear: Callable[[Worker], None], warn: Callable[[str], None]) -> None:
        """Before the loop's first turn. `hear` is called for each worker that has something to say."""
        self._hear, self._warn = hear, warn
        for worker in self.workers.values():
            worker.watch(self._loop, partial(hear, worker))

    def gateway(self) -> Worker:
        """Starts it, if it has not been needed so far."""
        if "gateway" not in self.workers:
            self._links.open_door_for_grant()
            self._start_late_gateway(self._briefing.network_for_gateway())
        return self.workers["gateway"]

    def _answer_door(self) -> None:
        """A host setting that the gateway cannot use, such as a SOCKS proxy, fails only this connection."""
        try:
            network = self._briefing.network_for_gateway()
        except SandboxError as error:
            self.record(Gap(f"the target of a connection from git, which was refused: {error}", 1))
            self._warn(f"a connection from git was refused: {error}")
            self._links.refuse_connection()
        else:
            self._start_late_gateway(network)

    def _start_late_gateway(self, network: NetworkPlan) -> None:
        """From a new interpreter, since this process holds the user's keys by now."""
        spawner = start_spawner(self._workers_module, may_hold_keys=True)
        PendingWorkers(spawner, ["gateway"], self.files.lock, self.tree).collect(self.workers)
        gateway = self.workers["gateway"]
        self._links.brief(gateway, self._briefing, network)
        gateway.watch(self._loop, partial(self._hear, gateway))
        if self._rules:
            gateway.send(self._rules)

    def paused_calls(self) -> dict[str, int]:
        return dict(self.filters.numbers) if self.filters.pause else {}

    def release(self) -> None:
        self.tree.release(self._program)

    def record(self, happened: Event) -> None:
        self.workers["recorder"].send(Batch([happened]))

    def change_rules(self, rules: RulesChanged) -> None:
        self._rules = rules
        for worker in self._guards():
            worker.send(rules)

    def _guards(self) -> list[Worker]:
        """The workers that judge the tree's acts: all but the recorder."""
        return [worker for worker in self.workers.values() if worker.role != "recorder"]

    def tick(self) -> None:
        if problem := self.files.store_problem():
            raise SandboxError(problem)
        self.files.tick()
        self._links.reap_errands()

    def finish(self, cause: Cause) -> Ending:
        outcome = self.tree.wait()
        self._links.stop_making_sockets()  # or the observer might wait for one
        for worker in self._guards():
            worker.send(Finish())
        for worker in self._guards():
            worker.end(_WORKER_TIMEOUT)
        self._links.close()
        self.files.release_home()
        self.host_setup.remove_mount_points()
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
        self.host_setup.end_visits()  # while the recorder makes its closing pass
        self.files.prepare_to_close()
        for closed in recorder.end(_WORKER_TIMEOUT):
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


def describe_port(published: PortPair) -> str:
    return f"http://localhost:{published.host} leads to port {published.inside} inside"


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
