"""One session's processes: the contained tree, and the workers that watch it."""

import contextlib
import os
import stat
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from sandbox.core.errors import CANNOT_RUN, NOT_FOUND, REFUSED, SandboxError
from sandbox.core.ipc.channel import Channel, channel_pair
from sandbox.core.ipc.events import Event
from sandbox.core.ipc.messages import Ended, Entered, Finish, Ready
from sandbox.core.linux import locks
from sandbox.core.linux.beneath import open_in_root, remove_tree
from sandbox.core.redact import Redactor
from sandbox.core.supervisor.workers import Worker, describe
from sandbox.core.walls.bubblewrap import find_bubblewrap
from sandbox.core.walls.kernel import require_kernel_features, require_readable_memory
from sandbox.core.walls.launch import BuildError, ProcessTree, kill_tree
from sandbox.core.walls.plan import MountPlan
from sandbox.core.walls.seccomp import filters
from sandbox.record import sessions
from sandbox.session.history import collect
from sandbox.session.prepare import Prepared, make_plan, private_home

if TYPE_CHECKING:
    from sandbox.agents.home import AgentHome
    from sandbox.changes.stage.stages import Stage
    from sandbox.core.guards.files import VersionSaver

_WORKER_PATIENCE = 30  # seconds for the observer and the gateway to finish
_STORE_SIGNATURE = b"SQLite format 3\0"


class Cause(NamedTuple):
    """Why a session ends."""

    reason: str = "exited"
    message: str | None = None
    status: int | None = None  # None: the command's own

    @classmethod
    def failure(cls, message: str) -> "Cause":
        return cls("failed", message, REFUSED)


class Ending(NamedTuple):
    status: int
    reason: str
    message: str | None
    summary: str


class Run:
    def __init__(self, prepared: Prepared, stdio: tuple[int, int, int], terminal: int | None) -> None:
        """Builds the sandbox, with its command held until `release`. The caller must have one thread."""
        self.workers: dict[str, Worker] = {}
        self._prepared = prepared
        self._stage: Stage | None = None
        self._agent_home: AgentHome | None = None
        with contextlib.ExitStack() as undo:
            try:
                self.folder, self._lock = sessions.create(prepared.folders)
                undo.callback(remove_tree, self.folder.path)
                self._start(stdio, terminal, undo)
            except OSError as error:
                raise SandboxError(describe("launch", error)) from None
            undo.pop_all()

    def _start(self, stdio: tuple[int, int, int], terminal: int | None, undo: contextlib.ExitStack) -> None:
        require_kernel_features()
        prepared = self._prepared
        folders, policy = prepared.folders, prepared.policy
        overlay = self._open_stage(undo)
        self._plan = plan = make_plan(prepared, self._make_home(), overlay, terminal is not None)
        prepared.notes.extend(plan.notes)
        self._filters = filters(folders, policy.session.observe)
        bubblewrap = find_bubblewrap(plan, folders, prepared.environ)
        self._redactor = Redactor((prepared.environ, policy.environment.set), prepared.network.secrets)
        self._info = sessions.Info(
            id=self.folder.id,
            project=prepared.project,
            command=[self._redactor.text(word) for word in prepared.command],
            started=time.time(),
            name=prepared.options.name,
            observe=policy.session.observe,
            stage=self._stage and self._stage.name,
            agent=policy.agent.get("name"),
        )
        self._register()

        self.tree = ProcessTree(plan, bubblewrap, self._filters, stdio, terminal)
        undo.callback(self._abandon)
        self._start_workers()
        try:
            root = self.tree.build()
        except BuildError:
            from sandbox.core.walls.diagnosis import diagnose

            raise SandboxError(self._complaint() or diagnose(plan, bubblewrap, self._filters)) from None
        try:
            self._program = _find_command(plan, root)
        finally:
            os.close(root)
        if self._filters.pause:
            require_readable_memory(self.tree.init_pid)
        for worker in self.workers.values():
            worker.send(Entered(self.tree.init_pid))
        for worker in self.workers.values():
            if not isinstance(next(worker.listen(None), None), Ready):
                raise SandboxError(self._complaint() or f"the {worker.name} died")

    def _register(self) -> None:
        """Lists the session. Its name is checked and taken in one step, so no two launches share it."""
        folders, name = self._prepared.folders, self._info.name
        if not name:
            self.folder.save(self._info)
            return
        with open(locks.hold(f"{folders.state}/names.lock")):
            for folder, info in sessions.every(folders):
                is_rival = (info.name, info.project, info.ended) == (name, self._info.project, None)
                if is_rival and locks.is_held(folder.lock):
                    raise SandboxError(
                        f"--name: session {info.id} is running as {name!r}; stop it, or choose another name"
                    )
            self.folder.save(self._info)

    def _open_stage(self, undo: contextlib.ExitStack) -> tuple[str, str] | None:
        options, folders, project = self._prepared.options, self._prepared.folders, self._prepared.project
        if not (options.stage or options.in_stage):
            return None
        from sandbox.changes.diff.closing import ensure_ledger
        from sandbox.changes.stage import stages

        earlier = sessions.find(folders, options.in_stage, project) if options.in_stage else None
        self._stage = stages.open_stage(folders, project, self.folder.id, earlier, ensure_ledger)
        if self._stage.name == self.folder.id:
            undo.callback(stages.remove, folders, self._stage.name)
        return self._stage.upper, self._stage.work

    def _make_home(self) -> str:
        prepared = self._prepared
        folders = prepared.folders
        home = f"{self.folder.path}/fresh/home" if prepared.options.fresh_home else private_home(prepared)
        os.chmod(folders.made(*os.path.relpath(home, folders.state).split("/")), 0o700)
        if prepared.policy.agent:
            from sandbox.agents.home import AgentHome

            self._agent_home = AgentHome(prepared.policy, folders, home, prepared.environ, prepared.network)
            prepared.notes.extend(self._agent_home.notes)
            return self._agent_home.path
        return home

    def _start_workers(self) -> None:
        prepared, plan, tree = self._prepared, self._plan, self.tree
        policy = prepared.policy
        observes, has_gateway = tree.listener is not None, prepared.network.needs_gateway
        from_observer, observer_out = channel_pair()
        from_gateway, gateway_out = channel_pair()
        to_gateway, to_observer = channel_pair()

        def kill() -> None:
            kill_tree(tree.pid, tree.fileno())

        def observe(supervisor: Channel) -> None:
            from sandbox.core.guards.observer import Observer

            assert tree.listener is not None
            gateway = to_gateway if has_gateway else None
            Observer(
                plan, policy, self._filters, tree.listener, self._redactor, supervisor, observer_out, gateway
            ).serve(tree.own_execs, self._saver)

        def relay(supervisor: Channel) -> None:
            from sandbox.core.gateway.worker import serve

            serve(prepared.network, supervisor, gateway_out, to_observer if observes else None)

        def record(supervisor: Channel) -> None:
            from sandbox.session.recording import record

            sources = [from_observer, from_gateway]
            supervisor.send(
                record(prepared, self.folder, self._info, plan, self._redactor, supervisor, sources, kill)
            )

        def start(name: str, work: Callable[[Channel], None], *channels: Channel, also: int = 0) -> None:
            kept = [self._lock, tree.fileno(), also, *(channel.fileno() for channel in channels)]
            self.workers[name] = Worker(name, work, kept, kill)

        if tree.listener is not None:
            start("observer", observe, observer_out, to_gateway, also=tree.listener)
            os.close(tree.listener)
        if has_gateway:
            start("gateway", relay, gateway_out, to_observer)
        start("recorder", record, from_observer, from_gateway)
        for channel in (from_observer, observer_out, from_gateway, gateway_out, to_gateway, to_observer):
            channel.close()

    def _saver(self) -> "VersionSaver | None":
        policy = self._prepared.policy
        if self._stage or policy.session.observe == "light":
            return None
        from sandbox.changes.versions.originals import Originals

        return Originals(self.folder, self._prepared.project, policy.history.originals_budget)

    def release(self) -> None:
        self.tree.release(self._program)

    def record(self, happened: Event) -> None:
        self.workers["recorder"].send([happened])

    def broadcast(self, message: object) -> None:
        for worker in self._guards():
            worker.send(message)

    def _guards(self) -> list[Worker]:
        """The workers that judge the tree's acts: all but the recorder."""
        return [worker for worker in self.workers.values() if worker.name != "recorder"]

    def tick(self) -> None:
        if problem := self._store_problem():
            raise SandboxError(problem)
        if self._agent_home:
            self._agent_home.tick()

    def _store_problem(self) -> str | None:
        """The recorder would not notice: it writes through its descriptors and reads from its cache."""
        try:
            with open(self.folder.store, "rb", buffering=0) as store:
                if store.read(len(_STORE_SIGNATURE)) == _STORE_SIGNATURE:
                    return None
            what = "damaged"
        except FileNotFoundError:
            what = "deleted"
        return f"its record was {what} ({self.folder.path}), so nothing more could be recorded"

    def finish(self, cause: Cause) -> Ending:
        outcome = self.tree.wait()
        self.broadcast(Finish())
        for worker in self._guards():
            worker.end(_WORKER_PATIENCE)
        if self._agent_home:
            with contextlib.suppress(OSError, SandboxError):
                self._agent_home.close()
        # A failing worker kills the tree, so its failure comes before what became of bubblewrap.
        interrupted = False
        if culprit := self._culprit():
            cause, interrupted = Cause.failure(str(culprit.failure)), culprit.killed
        elif outcome.killed and cause.reason == "exited":
            cause, interrupted = Cause.failure("bubblewrap was killed"), True
        status = outcome.status if cause.status is None else cause.status
        reason = None if interrupted else cause.reason
        ending = self._close_record(Ended(status, reason, cause.message, outcome.cpu, outcome.peak_memory))
        os.close(self._lock)
        collect(self._prepared.folders, self._prepared.policy.history)
        return ending

    def _close_record(self, ended: Ended) -> Ending:
        recorder = self.workers["recorder"]
        recorder.send(ended)
        for summary in recorder.end(patience=None):  # a closing pass may be long
            if isinstance(summary, str):
                return Ending(ended.status, ended.reason or "failed", ended.message, summary)
        message = self._store_problem() or recorder.failure or "the recorder died"
        with contextlib.suppress(OSError):
            remove_tree(f"{self.folder.path}/fresh")
            self.folder.save(self._info._replace(status=REFUSED, reason="failed", message=message))
        return Ending(REFUSED, "failed", message, "")

    def _culprit(self) -> Worker | None:
        """One that was killed comes first, since the others may have failed for the lack of it."""
        failed = (worker for worker in self.workers.values() if worker.failure)
        return max(failed, key=lambda worker: worker.killed, default=None)

    def _complaint(self) -> str | None:
        """Why a launch has stopped short, if one of our own processes is the reason."""
        for worker in self.workers.values():
            list(worker.listen(0.05))
        if culprit := self._culprit():
            return culprit.failure
        exited = os.waitid(os.P_PID, self.tree.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return "bubblewrap was killed" if exited and exited.si_code == os.CLD_KILLED else None

    def _abandon(self) -> None:
        self.tree.wait()
        for worker in self.workers.values():
            worker.end(patience=0)


def _find_command(plan: MountPlan, root: int) -> str:
    """Searches as a shell would, in the sandbox's own view."""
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
