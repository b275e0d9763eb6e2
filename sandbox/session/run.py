"""One session's processes: the contained tree, and the workers that watch it."""

import contextlib
import os
import select
import signal
import stat
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from sandbox.audit import sessions
from sandbox.audit.events import Event, event
from sandbox.contain.bubblewrap import find_bubblewrap
from sandbox.contain.launch import BuildError, Tree, kill_tree
from sandbox.contain.plan import Plan
from sandbox.contain.seccomp import filters
from sandbox.errors import CANNOT_RUN, NOT_FOUND, REFUSED, SandboxError
from sandbox.linux.beneath import open_in_root, remove_tree
from sandbox.linux.channel import Channel, channel_pair
from sandbox.observe.messages import Ended, Entered, Failed, Finish, Ready
from sandbox.observe.redact import Redactor
from sandbox.session.history import collect
from sandbox.session.prepare import Prepared, make_plan, private_home
from sandbox.session.workers import describe, start_worker

if TYPE_CHECKING:
    from sandbox.agents.home import AgentHome
    from sandbox.observe.files import Keeper
    from sandbox.review.stage import Stage

_KILLED = "was killed"
_WORKER_PATIENCE = 30  # seconds for the observer and the gateway to finish


class Ending(NamedTuple):
    status: int
    reason: str
    message: str | None
    summary: str


class Run:
    def __init__(self, prepared: Prepared, stdio: tuple[int, int, int], terminal: int | None) -> None:
        """Builds the sandbox, with its command held until `release`. The caller must have one thread."""
        self.workers: dict[str, Channel] = {}
        self._prepared = prepared
        self._pids: dict[str, int] = {}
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
        self.folder.save(self._info)

        self.tree = Tree(plan, bubblewrap, self._filters, stdio, terminal)
        undo.callback(self._abandon)
        self._start_workers()
        try:
            root = self.tree.build()
        except BuildError:
            from sandbox.contain.diagnosis import diagnose

            raise SandboxError(self._complaint() or diagnose(plan, bubblewrap, self._filters)) from None
        try:
            self._program = _find_command(plan, root)
        finally:
            os.close(root)
        self._tell(Entered(self.tree.init_pid), *self.workers)
        for name, worker in self.workers.items():
            if not isinstance(reply := next(_messages(worker, None), None), Ready):
                raise SandboxError(reply.message if isinstance(reply, Failed) else f"the {name} died")

    def _open_stage(self, undo: contextlib.ExitStack) -> tuple[str, str] | None:
        options, folders, project = self._prepared.options, self._prepared.folders, self._prepared.project
        if not (options.stage or options.in_stage):
            return None
        from sandbox.review import stage

        earlier = sessions.find(folders, options.in_stage, project) if options.in_stage else None
        self._stage = stage.open_stage(folders, project, self.folder.id, earlier)
        if self._stage.name == self.folder.id:
            undo.callback(stage.remove, folders, self._stage.name)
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
            from sandbox.observe.observer import Observer

            assert tree.listener is not None
            gateway = to_gateway if has_gateway else None
            Observer(
                plan, policy, self._filters, tree.listener, self._redactor, supervisor, observer_out, gateway
            ).serve(tree.own_execs, self._keeper)

        def relay(supervisor: Channel) -> None:
            from sandbox.network.gateway import serve

            serve(prepared.network, supervisor, gateway_out, to_observer if observes else None)

        def record(supervisor: Channel) -> None:
            from sandbox.session.recording import record

            sources = [from_observer, from_gateway]
            start = self._start_event()
            summary = record(
                prepared, self.folder, self._info, plan, self._redactor, start, supervisor, sources, kill
            )
            supervisor.send(summary)

        def start(name: str, work: Callable[[Channel], None], *channels: Channel, also: int = 0) -> None:
            kept = [self._lock, tree.fileno(), also, *(channel.fileno() for channel in channels)]
            self._pids[name], self.workers[name] = start_worker(name, work, kept, kill)

        if tree.listener is not None:
            start("observer", observe, observer_out, to_gateway, also=tree.listener)
            os.close(tree.listener)
        if has_gateway:
            start("gateway", relay, gateway_out, to_observer)
        start("recorder", record, from_observer, from_gateway)
        for channel in (from_observer, observer_out, from_gateway, gateway_out, to_gateway, to_observer):
            channel.close()

    def _keeper(self) -> "Keeper | None":
        policy = self._prepared.policy
        if self._stage or policy.session.observe == "light":
            return None
        from sandbox.review.originals import Originals

        return Originals(self.folder, self._prepared.project, policy.history.originals_budget)

    def _start_event(self) -> Event:
        prepared, policy = self._prepared, self._prepared.policy
        rules = {
            key: value if key == "default" else [r.text for r in value]
            for key, value in policy.commands._asdict().items()
        }
        return event(
            "session",
            "start",
            command=prepared.launched,
            cwd=self._plan.cwd,
            project=prepared.project,
            observe=policy.session.observe,
            agent=policy.agent,
            stage=self._info.stage,
            plan=self._plan.for_record(),
            network=prepared.network.describe(),
            commands=rules,
            layers=policy.layers,
        )

    def release(self) -> None:
        self.tree.release(self._program)

    def record(self, happened: Event) -> None:
        self._tell([happened], "recorder")

    def broadcast(self, message: object) -> None:
        self._tell(message, *self.workers.keys() - {"recorder"})

    def _tell(self, message: object, *names: str) -> None:
        for name in names:
            with contextlib.suppress(ConnectionError):  # its death is noticed on the receiving side
                self.workers[name].send(message)

    def tick(self) -> None:
        if not os.path.exists(self.folder.store):
            raise SandboxError(
                f"its record was deleted ({self.folder.path}), so nothing more could be recorded"
            )
        if self._agent_home:
            self._agent_home.tick()

    def finish(self, reason: str = "exited", message: str | None = None, status: int | None = None) -> Ending:
        outcome = self.tree.wait()
        self.broadcast(Finish())
        # A failing worker kills the tree, so what the workers say comes before what became of bubblewrap.
        causes = [cause for name in self.workers.keys() - {"recorder"} for cause in self._last_words(name)]
        causes += ["bubblewrap was killed"] * (outcome.killed and reason == "exited")
        if self._agent_home:
            with contextlib.suppress(OSError, SandboxError):
                self._agent_home.close()
        if causes:
            reason, message, status = "failed", causes[0], REFUSED
        status = outcome.status if status is None else status
        interrupted = any(cause.endswith(_KILLED) for cause in causes[:1])
        self._tell(Ended(status, None if interrupted else reason, message, *outcome[2:]), "recorder")

        summary: list[str] = []
        if causes := self._last_words("recorder", summary) or ["the recorder died"] * (not summary):
            # Its failure may only echo the cause that we were given, such as a deleted folder.
            echoes = message and reason == "failed" and not message.endswith((_KILLED, "died"))
            reason, message, status = "failed", message if echoes else causes[0], REFUSED
            with contextlib.suppress(OSError):
                remove_tree(f"{self.folder.path}/fresh")
                self.folder.save(self._info._replace(status=status, reason=reason, message=message))
        os.close(self._lock)
        with contextlib.suppress(OSError, SandboxError):
            collect(self._prepared.folders, self._prepared.policy.history)
        return Ending(status, reason, message, "".join(summary))

    def _last_words(self, name: str, summary: list[str] | None = None) -> list[str]:
        """Waits for a worker to end, and says what went wrong with it. The recorder is not hurried."""
        worker, causes = self.workers[name], []
        for message in _messages(worker, _WORKER_PATIENCE if summary is None else None):
            if isinstance(message, Failed):
                causes.append(message.message)
            elif isinstance(message, str) and summary is not None:
                summary.append(message)
        if not select.select([worker], [], [], 0)[0]:
            os.kill(self._pids[name], signal.SIGKILL)
        return causes + [f"the {name} {_KILLED}"] * os.WIFSIGNALED(os.waitpid(self._pids[name], 0)[1])

    def _complaint(self) -> str | None:
        said = (message for worker in self.workers.values() for message in _messages(worker, 0.05))
        return next((message.message for message in said if isinstance(message, Failed)), None)

    def _abandon(self) -> None:
        self.tree.wait()
        for pid in self._pids.values():
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _messages(channel: Channel, patience: float | None) -> Iterator[object]:
    with contextlib.suppress(EOFError):
        while select.select([channel], [], [], patience)[0]:
            yield from channel.receive()


def _find_command(plan: Plan, root: int) -> str:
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
