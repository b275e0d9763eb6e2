"""The supervisor: one process for one session, there for as long as its tree lives."""

import contextlib
import os
import signal
import socket
import time
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from sandbox.core.errors import REFUSED, SandboxError
from sandbox.core.ipc import protocol
from sandbox.core.ipc.messages import Failed, Question, Withdrawn
from sandbox.core.linux.descriptors import point_at_nothing
from sandbox.core.linux.process import close_all_but
from sandbox.core.supervisor.approvals import Approvals
from sandbox.core.supervisor.control import Control
from sandbox.core.supervisor.lifetime import Lifetime
from sandbox.core.supervisor.live_policy import LivePolicy
from sandbox.core.supervisor.loop import Loop
from sandbox.core.supervisor.peer import ControlPeer
from sandbox.core.supervisor.run import Cause, Run
from sandbox.core.supervisor.workers import Worker, describe
from sandbox.session.prepare import Prepared

if TYPE_CHECKING:
    from sandbox.session.plugin_host import PluginHost
    from sandbox.terminal.console import Console

TICK_SECONDS = 1.0
COMMAND_CHECK_SECONDS = 0.25
FAREWELL_SECONDS = 2.0


class Launch(NamedTuple):
    """How the session is tied to its caller."""

    terminal_streams: tuple[int, ...] = ()  # the standard streams that get the pseudo-terminal
    size: tuple[int, int] = (24, 80)
    settings: list[Any] | None = None
    outlives_caller: bool = False
    waits_for_answers: bool = False  # else a request is refused at once


DETACHED = Launch(terminal_streams=(0, 1, 2), outlives_caller=True, waits_for_answers=True)


def supervise(prepared: Prepared, launch: Launch, caller: socket.socket) -> NoReturn:
    """Takes over this process, which must have a single thread. Its standard streams become the command's."""
    try:
        os.setsid()
        close_all_but([caller.fileno()])
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it were ignored, we could wait for no child
        signal.pthread_sigmask(signal.SIG_SETMASK, ())  # the observer needs its timer
        Supervisor(prepared, launch).serve(caller)
    except BaseException as error:
        with contextlib.suppress(OSError):
            cause = _failure(error)
            caller.sendall(protocol.encode("error", message=cause.message, status=cause.status))
    finally:
        os._exit(0)


class Supervisor:
    def __init__(self, prepared: Prepared, launch: Launch) -> None:
        self.loop = Loop()
        self.console: Console | None = None
        self._prepared = prepared
        self._launch = launch
        self._released = False
        self._stopped = False
        self._plugins: PluginHost | None = None
        self._plugin_names = list(dict.fromkeys(rule.text for rule in prepared.policy.session.plugins))
        if self._plugin_names:
            from sandbox.session.plugin_host import check_plugins

            check_plugins(self._plugin_names)
        self.run = self._build()
        self.lifetime = Lifetime(self.loop, self.run, prepared.policy)
        self.control = Control(self)
        self.policy = LivePolicy(prepared, self.run, self._notify)
        self.approvals = Approvals(self.policy, self.run.record, self.control.announce)

    def _build(self) -> Run:
        launch = self._launch
        if launch.terminal_streams:
            from sandbox.terminal.console import Console

            self.console = Console(self.loop, launch.size, launch.settings)
        slave = self.console.slave if self.console else None
        stdin, stdout, stderr = (
            os.dup(slave if slave is not None and fd in launch.terminal_streams else fd) for fd in range(3)
        )
        # From here on, only the command holds the caller's pipes, and nobody here holds its terminal.
        point_at_nothing(0, 1, 2)
        try:
            return Run(self._prepared, (stdin, stdout, stderr), slave)
        finally:
            for fd in (stdin, stdout, stderr):
                os.close(fd)

    def serve(self, caller: socket.socket) -> None:
        self._caller = self.control.adopt(caller)
        try:
            self._start()
            while not self.lifetime.over:
                self.loop.turn()
            self.approvals.refuse_all("the session ended")
        except Exception as error:
            self.lifetime.end_now(_failure(error))
        self._finish()

    def _start(self) -> None:
        self.control.open()
        if self._plugin_names:
            from sandbox.session.plugin_host import PluginHost

            self._plugins = PluginHost(self._plugin_names, self.run.folder)
        ending = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
        self.loop.on_signals(ending, self._on_signal)
        for worker in self.run.workers.values():
            self.loop.watch(worker.fileno(), partial(self._hear, worker))
        self._caller.send("ready", session=self.run.folder.path, notes=self._prepared.notes)

    def release(self, peer: ControlPeer) -> None:
        """The caller asks for this once it can pass on signals and keys."""
        if peer is not self._caller or self._released:
            raise SandboxError("the command has started already")
        try:
            self.lifetime.release()
        except (SandboxError, OSError) as error:
            self.lifetime.end_now(_failure(error))
            return
        self._released = True
        self.loop.later(TICK_SECONDS, self._tick)
        peer.send("started")

    def on_departure(self, peer: ControlPeer) -> None:
        was_last = False
        if self.console and peer in self.console.viewers:
            self.console.detach(peer)
            was_last = not self.console.viewers
        if self.lifetime.over:
            return
        if peer is self._caller and not (self._released and self._launch.outlives_caller):
            self.lifetime.end_now(Cause("hangup", "its caller went away"))
        elif was_last and self._prepared.policy.session.end_with_last_client:
            self.lifetime.ask_to_end(Cause("hangup", "its last terminal went away"), signal.SIGHUP)

    def check_command_soon(self) -> None:
        if self.console:
            self.loop.later(0.02, self._check_command)

    def _check_command(self) -> None:
        """Neither a stop nor a wait for keys wakes us, so we look, for as long as a terminal is attached."""
        assert self.console
        self.console.check_mode()
        stopped = self.lifetime.is_stopped()
        if stopped and not self._stopped:
            self.console.relay()
            for peer, viewer in self.console.viewers.items():
                if not viewer.read_only:
                    peer.send("stopped")
        self._stopped = stopped
        if self.console.viewers:
            self.loop.later(COMMAND_CHECK_SECONDS, self._check_command)

    def pass_signal(self, number: int) -> None:
        self.lifetime.send_signal(number)
        if number == signal.SIGCONT:
            self._stopped = False
        self.check_command_soon()

    def _tick(self) -> None:
        self.run.tick()
        self.policy.reload_if_edited()
        self.approvals.expire(attended=bool(self.console and self.console.has_keyboard()))
        self.loop.later(TICK_SECONDS, self._tick)

    def _hear(self, worker: Worker) -> None:
        try:
            messages = worker.receive()
        except EOFError:
            self.loop.watch(worker.fileno())
            messages = [Failed(f"the {worker.name} died")]
        for message in messages:
            if isinstance(message, Question):
                self.approvals.ask(worker, message, self._patience())
            elif isinstance(message, Withdrawn):
                self.approvals.withdraw(worker, message.number, message.verdict)
            elif isinstance(message, Failed):
                self.lifetime.end_now(Cause.failure(message.message))

    def _patience(self) -> float | None:
        if self._launch.waits_for_answers:
            return None
        if self._plugins and self._plugins.answers:
            from sandbox.session.plugin_host import ANSWER_SECONDS

            return ANSWER_SECONDS
        return 0

    def _on_signal(self, number: int) -> None:
        self.lifetime.ask_to_end(Cause("stopped", f"its supervisor received {signal.Signals(number).name}"))

    def _notify(self, text: str, problem: bool) -> None:
        self.control.announce("notice", text=text, problem=problem)

    def _finish(self) -> None:
        self.control.close()
        if self.console:
            self.console.drain()
        try:
            ending = self.run.finish(self.lifetime.cause or Cause())._asdict()
        except Exception as error:
            ending = {**_failure(error)._asdict(), "summary": ""}
        self.lifetime.close()
        self.loop.clear()
        # A plugin finishes when it hears of the end, and the caller is told what became of the plugins.
        for peer in self.control.peers:
            if peer is not self._caller:
                peer.send("ended", **ending)
        self._caller.send("ended", **ending, notes=self._plugins.close() if self._plugins else [])
        for peer in self.control.peers:
            peer.hand_over_backlog()
        self._flush()

    def _flush(self) -> None:
        """Waits for clients that are still taking their last output, and for no others."""
        while waiting := [peer.last_progress for peer in self.control.peers if peer.backlog]:
            patience = max(waiting) + FAREWELL_SECONDS - time.monotonic()
            if patience <= 0:
                return
            self.loop.turn(patience)


def _failure(error: BaseException) -> Cause:
    return Cause("failed", describe("supervisor", error), getattr(error, "status", REFUSED))
