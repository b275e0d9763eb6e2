"""The supervisor: one process for one session, there for as long as its tree lives.

It passes each message of a client or a worker to the part that handles it. A part that most sessions never
use is imported at its first use.
"""

import signal
import socket
import time
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from sandbox.core.errors import REFUSED, SandboxError
from sandbox.core.ipc import control_messages as messages
from sandbox.core.ipc import protocol
from sandbox.core.ipc.events import About, Grantable, Reload
from sandbox.core.ipc.messages import (
    Cover,
    Covered,
    Exiting,
    Failed,
    Halted,
    Listening,
    ModelNotice,
    PortsServed,
    Question,
    Seal,
    Sealed,
    Withdrawn,
)
from sandbox.core.ipc.requests import EVERY_KIND
from sandbox.core.policy.model import PAUSING_FILE_CALLS, Rule
from sandbox.core.supervisor.approvals import Approvals
from sandbox.core.supervisor.control import Control
from sandbox.core.supervisor.interfaces import Plugins, SharedTerminal
from sandbox.core.supervisor.job_control import JobControl
from sandbox.core.supervisor.lifetime import Lifetime
from sandbox.core.supervisor.loop import Loop
from sandbox.core.supervisor.peer import ControlPeer
from sandbox.core.supervisor.policy_files import PolicyFiles
from sandbox.core.supervisor.repair import Repairs
from sandbox.core.supervisor.run import Cause, Run, describe_port
from sandbox.core.supervisor.worker_process import describe_failure
from sandbox.core.supervisor.workers import Worker
from sandbox.core.walls.mounts import DESKTOP

if TYPE_CHECKING:
    from sandbox.core.supervisor.desktop.desktop import Desktop
    from sandbox.core.supervisor.exec_commands import ExecCommands
    from sandbox.core.supervisor.live_policy import Action, LivePolicy
    from sandbox.core.supervisor.pausing import SandboxPause
    from sandbox.core.supervisor.steering import Steering

TICK_SECONDS = 1.0
FAREWELL_SECONDS = 2.0
_CTRL_Z = b"\x1a"
_REWIND_CUT_SHORT = "The user took some files back to an earlier state. Read a file again before you edit it."


class Caller(NamedTuple):
    """The process that started the session."""

    connection: socket.socket
    may_leave: bool  # else the session ends with it
    # A request of any other kind is refused at once, unless a plugin may answer.
    heard_kinds: tuple[About, ...]


class Supervisor:
    def __init__(
        self,
        loop: Loop,
        run: Run,
        caller: Caller,
        console: SharedTerminal | None,
        plugins: Plugins | None,
        new_console: Callable[[tuple[int, ...]], SharedTerminal],
    ) -> None:
        self._new_console = new_console
        self._execs: ExecCommands | None = None
        self._loop, self._run, self._caller = loop, run, caller
        self._settings = run.launch.policy.session  # no reload changes those that are used here
        self._console, self._plugins = console, plugins
        self._released = False
        self._pause: SandboxPause | None = None
        self._sealing: list[ControlPeer] = []  # the observer answers in order
        self._lifetime = Lifetime(loop, run)
        self._job = JobControl(loop, self._lifetime, console)
        self._control = Control(loop, run.files, self._on_message, self._on_departure)
        self._policy_files = PolicyFiles(run.launch)
        self._approvals = Approvals(lambda: self._policy, run.record, self._control.announce)
        self._caller_peer = self._control.adopt(caller.connection)

    def serve(self) -> None:
        try:
            self._start()
            while not self._lifetime.over:
                self._loop.turn()
            self._approvals.refuse_all("the session ended")
        except Exception as error:
            self._lifetime.end_now(_failure(error))
        self._finish()

    def _start(self) -> None:
        run, settings = self._run, self._settings
        self._control.open()
        if self._plugins:
            self._plugins.start()
        self._loop.on_signals((signal.SIGTERM, signal.SIGINT, signal.SIGHUP), self._on_signal)
        run.watch(self._hear, lambda text: self._notify(text, True))
        self._repairs = Repairs(self._loop, run.launch.mounts, run.tree.init_pid, run.record)
        if doors := run.launch.mounts.view.mounts.get(DESKTOP):
            listener = protocol.listen(doors.source, "door")
            self._loop.watch(listener.fileno(), lambda: self._desktop.serve(listener))
        free_ports = [
            describe_port(each)
            for each in run.published
            if each.host not in run.launch.policy.network.publish
        ]
        self._caller_peer.send(
            messages.SessionReady(
                run.files.path,
                [*run.launch.notes, *free_ports],
                settings.detach_key,
                settings.ask_timeout,
                settings.rewind_key,
                (*run.launch.mounts.warnings, *run.launch.network.warnings, *free_ports),
            )
        )

    def _on_message(self, peer: ControlPeer, message: messages.FromClient) -> None:
        if self._lifetime.over:
            return
        try:
            self._obey(peer, message)
        except SandboxError as error:
            peer.refuse(error)
            if isinstance(message, messages.AnswerRequest) and peer.watches:
                self._watch(peer, peer.watches)  # its prompt is gone, and the request may still wait
        except (ValueError, OverflowError) as error:
            peer.refuse(SandboxError(f"bad control message: {error!r}"))

    def _obey(self, peer: ControlPeer, message: messages.FromClient) -> None:
        if self._execs and self._execs.obey(peer, message):
            if isinstance(message, messages.Attach):
                self._watch(peer, EVERY_KIND)
            return
        match message:
            case messages.RunInside():
                self._run_inside(peer, message)
            case messages.Release():
                self._release(peer)
            case messages.SendSignal(number):
                self._job.pass_signal(number)
            case messages.Stop():
                self._lifetime.ask_to_end(Cause("stopped", "it was stopped on request"))
            case messages.Watch(kinds):
                self._watch(peer, kinds)
            case messages.ListPending(kinds):
                self._approvals.show_list(peer.send, kinds)
                peer.send(messages.Done())
            case messages.AnswerRequest(number, reply, by, kinds, refuses):
                answered = self._approvals.answer(number, reply, by, kinds, refuses)
                peer.send(messages.RequestAnswered(**answered.to_json()))
                peer.send(messages.Done())
            case messages.Grant():
                self._steer_for_client(peer, message)
            case messages.Describe():
                keys, published = self._settings, self._steering.ports.published
                peer.send(
                    messages.Description(bool(self._console), keys.detach_key, keys.rewind_key, published)
                )
                peer.send(messages.Done())
            case messages.TellAgent(text):
                self._tell_agent(text)
                peer.send(messages.Done())
            case messages.SealTimeline(label):
                self._seal(peer, label)
            case messages.Pause():
                self._begin_pause(peer)
            case messages.EndPause():
                if not self._end_pause(peer):
                    raise SandboxError("the pause was cut short, so the session may have run meanwhile")
                peer.send(messages.Done())
            case _:
                self._obey_terminal(peer, message)

    def _watch(self, peer: ControlPeer, kinds: tuple[About, ...]) -> None:
        peer.watches = kinds
        self._approvals.show(peer.send, kinds)

    def _tell_agent(self, text: str) -> None:
        if observer := self._run.workers.get("observer"):
            observer.send(ModelNotice(text))

    def _notify(self, text: str, is_problem: bool) -> None:
        self._control.announce(messages.Notice(text, is_problem))

    @cached_property
    def _policy(self) -> "LivePolicy":
        from sandbox.core.supervisor.live_policy import LivePolicy

        return LivePolicy(self._run, self._policy_files, self._notify, self._steer_for_reload)

    @cached_property
    def _steering(self) -> "Steering":
        from sandbox.core.supervisor.steering import Steering

        return Steering(self._run, self._repairs, self._policy, lambda: self._pause is not None)

    @cached_property
    def _desktop(self) -> "Desktop":
        from sandbox.core.supervisor.desktop.desktop import Desktop, DesktopHost

        host = DesktopHost(
            lambda door, question: self._approvals.ask(door, question, self._answer_timeout(question.kind)),
            lambda door, number: self._approvals.withdraw(door, number, None),
            lambda: self._steering,
            lambda: max(console.pasted_at for console in self._consoles()),
            self._control.announce,
        )
        return Desktop(self._loop, self._run, host)

    def _consoles(self) -> list[SharedTerminal]:
        of_execs = self._execs.consoles() if self._execs else []
        return [self._console, *of_execs] if self._console else of_execs

    def _steer_for_client(self, peer: ControlPeer, asked: messages.Grant) -> None:
        def on_done(result: list[str] | SandboxError) -> None:
            self._approvals.settle_granted()
            if isinstance(result, SandboxError):
                return peer.refuse(result)
            for line in result:
                peer.send(messages.Notice(line, False, is_offer=True))
            peer.send(messages.Done())

        self._require_running()
        rules = [(about, Rule(text, f"--{about}")) for about, text in asked.rules]
        self._steering.submit("revoke" if isinstance(asked, messages.Revoke) else "grant", rules, on_done)

    def _steer_for_reload(self, action: "Action", rules: list[tuple[Grantable, Rule]]) -> None:
        def on_done(result: list[str] | SandboxError) -> None:
            self._approvals.settle_granted()
            if isinstance(result, SandboxError):
                self._run.record(Reload(str(result), [], outcome="failed"))
                return self._notify(f"the edited profile's {action} failed: {result}", True)
            for line in result:
                self._control.announce(messages.Notice(line, False, is_offer=True))

        self._steering.submit(action, rules, on_done)

    def _require_running(self) -> None:
        if not self._released:
            raise SandboxError("the session is still starting; try again")

    def _run_inside(self, peer: ControlPeer, wanted: messages.RunInside) -> None:
        from sandbox.core.supervisor.exec_commands import ExecCommands

        self._require_running()
        if self._pause:
            raise SandboxError("the session is paused for a rewind; try again")
        self._execs = self._execs or ExecCommands(self._loop, self._run, self._new_console)
        self._execs.start(peer, wanted, self._lifetime.cgroup)
        peer.send(messages.Done())

    def _obey_terminal(self, peer: ControlPeer, message: messages.FromTerminal) -> None:
        if not self._console:
            raise SandboxError("this session has no terminal")
        self._console.handle(peer, message)
        if isinstance(message, messages.Attach):
            self._watch(peer, EVERY_KIND)
            if not message.read_only and self._job.is_stopped():
                self._job.pass_signal(signal.SIGCONT)
            self._job.check_soon()
        elif isinstance(message, messages.Input) and _CTRL_Z in message.data:
            self._job.check_soon()

    def _release(self, peer: ControlPeer) -> None:
        """The caller asks for this once it can pass on signals and keys."""
        if peer is not self._caller_peer or self._released:
            raise SandboxError("the command has started already")
        try:
            self._lifetime.release()
        except (SandboxError, OSError) as error:
            self._lifetime.end_now(_failure(error))
            return
        self._released = True
        self._loop.later(TICK_SECONDS, self._tick)
        peer.send(messages.Started())

    def _seal(self, peer: ControlPeer, label: str | None) -> None:
        if (level := self._settings.observe) not in PAUSING_FILE_CALLS:
            raise SandboxError(f"the level {level} pauses no file calls, so this session has no checkpoints")
        self._sealing.append(peer)
        self._run.workers["observer"].send(Seal(label))

    def _begin_pause(self, peer: ControlPeer) -> None:
        from sandbox.core.supervisor.pausing import SandboxPause

        if self._pause:
            raise SandboxError(f"pid {self._pause.holder.pid} has paused the session; try again later")
        self._require_running()
        if self._execs and self._execs.any_starting():
            raise SandboxError("a command of `exec` is just starting; try again")
        self._job.begin_pause()
        try:
            self._pause = SandboxPause(self._loop, self._run, self._repairs, peer, self._forget_pause)
        finally:
            if not self._pause:
                self._job.end_pause()

    def _end_pause(self, peer: ControlPeer) -> bool:
        """False if `peer` holds none."""
        if self._pause:
            self._pause.catch_up()
        if not (self._pause and self._pause.holder is peer):
            return False
        try:
            self._pause.end()
        except SandboxError as error:
            self._lifetime.end_now(_failure(error))
        return True

    def _settle_restore(self) -> None:
        """The command must not wake up in half a repository."""
        if outcome := self._run.files.settle_restore():
            self._notify(outcome, True)
            self._tell_agent(_REWIND_CUT_SHORT)

    def _forget_pause(self) -> None:
        self._pause = None
        self._job.end_pause()

    def _on_departure(self, peer: ControlPeer) -> None:
        was_last = self._console and self._console.detach(peer)
        if self._lifetime.over:
            return
        if self._execs and peer in self._execs.by_peer:
            self._execs.hang_up(peer, self._settings.stop_grace)
        if self._pause and self._pause.holder is peer:
            self._settle_restore()
            self._end_pause(peer)
        if peer is self._caller_peer and not (self._released and self._caller.may_leave):
            self._lifetime.end_now(Cause("hangup", "its caller went away"))
        elif was_last and self._settings.end_with_last_client:
            self._lifetime.ask_to_end(Cause("hangup", "its last terminal went away"), signal.SIGHUP)

    def _tick(self) -> None:
        self._run.tick()
        if self._policy_files.were_edited():
            self._policy.reload()
        self._approvals.expire(attended=any(console.has_keyboard() for console in self._consoles()))
        if waiting := self._approvals.overdue():
            self._desktop.notify(waiting)
        self._loop.later(TICK_SECONDS, self._tick)

    def _hear(self, worker: Worker) -> None:
        try:
            heard = worker.receive()
        except EOFError:
            heard = [Failed(f"the {worker.role} died")]
        for message in heard:
            match message, worker.role:
                case Question() as question, _:
                    self._approvals.ask(worker, question, self._answer_timeout(question.kind))
                case Withdrawn(number, verdict), _:
                    self._approvals.withdraw(worker, number, verdict)
                case Sealed(checkpoint=checkpoint), "observer" if self._sealing:
                    peer = self._sealing.pop(0)
                    if checkpoint is not None:
                        peer.send(messages.CheckpointMarked(checkpoint))
                    peer.send(messages.Done())
                case Cover() as cover, "observer":
                    worker.send(Covered(self._repairs.cover(cover)))
                case (Halted() as reply, "observer") | (PortsServed() as reply, "gateway"):
                    self._steering.hear(reply)
                case Listening() as listening, "observer" if self._console:
                    self._desktop.offer_port(listening)
                case Exiting(), _:
                    self._lifetime.end_now(Cause.failure(f"the {worker.role} died"))
                case Failed(why), _:
                    self._lifetime.end_now(Cause.failure(why))

    def _answer_timeout(self, kind: About) -> float | None:
        """How long such a request waits. None where a person could answer: then the policy says."""
        exec_has_keyboard = any(
            each is not self._console and each.has_keyboard() for each in self._consoles()
        )
        if kind in self._caller.heard_kinds or exec_has_keyboard:
            return None
        return self._plugins.answer_timeout() if self._plugins else 0

    def _on_signal(self, number: int) -> None:
        self._lifetime.ask_to_end(Cause("stopped", f"its supervisor received {signal.Signals(number).name}"))

    def _finish(self) -> None:
        self._control.close()
        if self._console:
            self._console.drain()
        try:
            if self._execs:
                self._execs.abandon()
            ending = self._run.finish(self._lifetime.cause or Cause())
        except Exception as error:
            ending = messages.Ending(REFUSED, "failed", _failure(error).message, "")
        if self._pause:  # only now, when no process is left to run again
            self._pause.abandon()
        self._lifetime.close()
        self._loop.clear()
        # A plugin finishes when it hears of the end, and the caller is told what became of the plugins.
        for peer in self._control.peers:
            if self._execs and peer in self._execs.by_peer:
                self._execs.tell_cut_short(peer)
            elif peer is not self._caller_peer:
                peer.send(messages.SessionEnded(*ending))
        notes = self._plugins.close() if self._plugins else []
        self._caller_peer.send(messages.SessionEnded(*ending, (*notes, *self._run.closing_notes)))
        for peer in self._control.peers:
            peer.hand_over_backlog()
        self._flush()

    def _flush(self) -> None:
        """Waits for clients that are still taking their last output, and for no others."""
        while waiting := [peer.last_progress for peer in self._control.peers if peer.backlog]:
            timeout = max(waiting) + FAREWELL_SECONDS - time.monotonic()
            if timeout <= 0:
                return
            self._loop.turn(timeout)


def _failure(error: BaseException) -> Cause:
    return Cause("failed", describe_failure("supervisor", error), getattr(error, "status", REFUSED))
