"""The loop that answers paused calls. It has a process to itself, because the tree waits on it.

A call goes ahead only if its handler says so. If anything fails on the way, the call fails too.
"""

import contextlib
import errno
import os
import resource
import select
import signal
from collections import deque
from collections.abc import Callable, Mapping
from time import monotonic_ns
from typing import TYPE_CHECKING

from sandbox.core.guards.command_guard import CommandGuard
from sandbox.core.guards.context import Call, CallContext, CallHandler
from sandbox.core.guards.execs import CheckpointMarker, Execs
from sandbox.core.guards.exit_gate import ExitGate
from sandbox.core.guards.file_calls import file_handlers
from sandbox.core.guards.file_steps import FileSteps
from sandbox.core.guards.files import Files
from sandbox.core.guards.git_config import GitConfigs
from sandbox.core.guards.holding.mirrors import Mirrors
from sandbox.core.guards.mask_watches import MaskWatches
from sandbox.core.guards.paths import PathResolver
from sandbox.core.guards.saving import Saving, VersionSaver
from sandbox.core.guards.sockets import Sockets
from sandbox.core.guards.tasks import FRESH_NS, Task
from sandbox.core.guards.watches import Watches
from sandbox.core.ipc.channel import Channel
from sandbox.core.ipc.events import Gap
from sandbox.core.ipc.messages import (
    Answered,
    Cover,
    Covered,
    Finish,
    Halt,
    Halted,
    Joining,
    ModelNotice,
    ObserverStart,
    PlanChanged,
    Ready,
    RulesChanged,
    Seal,
    Sealed,
    ToObserver,
)
from sandbox.core.ipc.notes import Batch, Note
from sandbox.core.linux import inotify
from sandbox.core.linux.memory import Memory
from sandbox.core.linux.notify import CONTINUE, Listener, is_exposed_until_received
from sandbox.core.linux.process import ask_for_short_slices
from sandbox.core.redact import Redactor
from sandbox.core.walls.confinement import confine

if TYPE_CHECKING:
    from sandbox.core.guards.private_folders import PrivateFolders

TICK_NS = 10_000_000  # the most that an event waits for the recorder
_MOST_WATCHES = 4096
_MOST_SERVED_FIRST = 16
_TIDY_NS = 250_000_000
_BAD_ARGUMENT = (errno.EFAULT, errno.E2BIG, errno.EBADF, errno.ELOOP)  # the kernel would say the same


def observe(fd: int, make_saver: Callable[[ObserverStart], VersionSaver]) -> None:
    """The observer's process, with its channel to the supervisor."""
    supervisor: Channel[ToObserver] = Channel(fd, ToObserver)
    if isinstance(start := supervisor.wait(), ObserverStart):
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        ask_for_short_slices(start.numbers["sched_setattr"])
        observer = Observer(start, supervisor, make_saver(start))
        confine(start.confinement, start.init_pid)
        supervisor.send(Ready())
        observer.serve(start.own_execs)


class Observer:
    def __init__(self, start: ObserverStart, supervisor: Channel[ToObserver], saver: VersionSaver) -> None:
        listener, recorder, network, *door = supervisor.descriptors
        self._supervisor, self._listener = supervisor, Listener(listener)
        self._recorder: Channel[None] = Channel(recorder, None)
        self._from_supervisor = select.poll()
        self._from_supervisor.register(supervisor, select.POLLIN)
        self._unheard: deque[ToObserver] = deque()
        self._batch: list[Note] = []
        self._of_call: list[Note] = []
        self._joining: list[Joining] = []
        self._exiting: list[int] = []
        self._execve, self._exit_group = start.numbers["execve"], start.numbers["exit_group"]
        self._next_tidy = 0
        self._finished = False

        root, note = os.open(f"/proc/{start.init_pid}/root", os.O_PATH), self._batch.append
        self._plan, redactor = start.plan.as_plan(), Redactor(start.secrets)
        context = CallContext(
            self._plan, self._listener, Memory(), PathResolver(root), self._batch, self._of_call, self._flush
        )
        events = inotify.CHANGES | inotify.MOVE_SELF | (inotify.OPEN if start.level == "reads" else 0)
        self._watches = Watches(root, events, _MOST_WATCHES, note)
        self._masks = MaskWatches(root, self._plan.view, note)
        self._saving = Saving(
            saver, self._watches, redactor, note, lambda: self._execs.tasks.may_be_changing_files()
        )
        self._marker = self._marker_for(start, context)
        commands = CommandGuard(start.commands, start.brokered_remotes)
        self._execs = Execs(context, start.init_pid, commands, redactor, supervisor.send, self._marker)
        self._known = self._execs.tasks.known
        self._sockets = Sockets(context, start, network, door, supervisor.send)
        self._configs = GitConfigs(self._plan)
        self._mirrors = Mirrors(context, self._saving, self._configs, start.session, self._have_mounted)
        self._saving.before_checkpoint = self._mirrors.settle_touched
        self._file_steps = FileSteps(
            start, context, self._watches, self._saving, self._mirrors, self._private_folders(context)
        )
        self._gate = ExitGate(self._listener, self._known, lambda call: self._handle(call, may_wait=False))
        self._is_gated = start.level != "light" and is_exposed_until_received(start.numbers["seccomp"])
        self._file_calls, self._handlers = self._handlers_by_number(start, context)

    def _marker_for(self, start: ObserverStart, context: CallContext) -> CheckpointMarker | None:
        if not (start.agent or start.is_plain_shell):
            return None
        from sandbox.core.guards.marking.marker import Marker

        return Marker(start, context, self._saving if start.saved_areas else None)

    def _private_folders(self, context: CallContext) -> "PrivateFolders | None":
        if not any(mount.is_private_folder for mount in self._plan.view.mounts.values()):
            return None
        from sandbox.core.guards.private_folders import PrivateFolders

        return PrivateFolders(context, self._mirrors.side, self._have_mounted)

    def _handlers_by_number(
        self, start: ObserverStart, context: CallContext
    ) -> tuple[set[int], dict[int, CallHandler]]:
        """The file calls, and every call's handlers, which are asked in turn until one objects."""
        reads, numbers = start.level == "reads", start.numbers
        files = Files(
            context, self._file_steps, self._watches, self._saving, self._configs, self._mirrors, reads
        )
        of_files = file_handlers(context, files)
        if start.level == "light":
            of_files["bind"] = lambda task, call: CONTINUE  # paused for the network's sake alone
        tables: list[Mapping[str, CallHandler]] = [
            self._marker.handlers() if self._marker else {},
            {"execve": self._catch_up, "execveat": self._catch_up, "exit_group": self._look_at_masks},
            self._execs.handlers(),
            of_files,
            self._sockets.handlers(),
        ]
        handlers: dict[int, CallHandler] = {}
        for name, handler in (pair for table in tables for pair in table.items()):
            if (number := numbers.get(name)) is not None:  # not every architecture has `open`
                handlers[number] = _in_turn(handlers[number], handler) if number in handlers else handler
        return {numbers[name] for name in of_files if name in numbers}, handlers

    def serve(self, own_execs: int) -> None:
        signal.signal(signal.SIGALRM, lambda *_: None)
        first = self._pass_the_launch(own_execs)
        if first is None:
            self._mirrors.finish()
            return
        self._mirrors.inherit()
        self._handle(first)
        poller = select.poll()
        for source in (self._listener.fd, self._supervisor, self._watches.fd, self._execs.exits.poller):
            poller.register(source, select.POLLIN)
        for more in (self._sockets, self._listener.of_guests, self._masks.poller):
            poller.register(more, select.POLLIN)
        with contextlib.suppress(EOFError):  # the supervisor died; the recorder still wants the rest
            while not self._finished:
                self._while_busy()
                self._saving.rest()
                self._wait(poller)
        self._finished = True
        self._masks.look()
        self._execs.exits.tick(final=True)
        self._mirrors.finish()
        self._saving.seal(last=True)
        self._flush()

    def _pass_the_launch(self, own_execs: int) -> Call | None:
        """Lets the last of bubblewrap's own calls through. Returns the command's exec."""
        listener, poller = self._listener, select.poll()
        poller.register(self._supervisor, select.POLLIN)
        poller.register(listener.fd, select.POLLIN)
        while True:
            happened = dict(poller.poll()).get(listener.fd, 0)
            self._hear_supervisor()
            if self._finished:
                return None
            if happened & select.POLLIN and (call := listener.receive()):
                if call[2] == self._execve and (own_execs := own_execs - 1) < 0:
                    return call
                listener.answer(call[0], CONTINUE)
            elif happened and not happened & select.POLLIN:
                poller.unregister(listener.fd)

    def _while_busy(self) -> None:
        """Blocks in the receiving call itself, which saves a poll for each call. A timer ends the wait."""
        receive, handle = self._listener.receive, self._handle
        asking, dialling, exiting = self._execs.asking, self._sockets.waiting, self._gate.waiting
        signal.setitimer(signal.ITIMER_REAL, TICK_NS / 1e9, TICK_NS / 1e9)
        busy = True
        while busy and not (asking or dialling or exiting or self._finished):
            busy, deadline = False, monotonic_ns() + TICK_NS
            while call := receive():
                busy = True
                if handle(call) > deadline or dialling or exiting:
                    break
            self._tick()
        signal.setitimer(signal.ITIMER_REAL, 0)

    def _wait(self, poller: select.poll) -> None:
        """Sleeps until there is work, and serves calls one at a time while another process owes a reply."""
        execs, deadline = self._execs, monotonic_ns() + TICK_NS
        while not self._finished:
            self._mirrors.has_slept = True
            call = self._listener.receive() if self._listener.received else None
            ready = poller.poll(0 if call else self._milliseconds_to_sleep())
            for fd, happened in ready:
                if fd == self._listener.fd and happened & select.POLLIN:
                    call = call or self._listener.receive()
                elif fd == self._listener.fd:
                    poller.unregister(fd)  # the tree has ended
                elif fd == self._listener.of_guests.fileno() and not call:
                    call = self._listener.receive()
                elif fd == self._sockets.fileno():
                    self._sockets.receive()
            if not call or monotonic_ns() > deadline:
                self._tick()
                deadline = monotonic_ns() + TICK_NS
            if call:
                self._handle(call)
            self._gate.tick()
            woken_by_files = any(fd == self._watches.fd for fd, _ in ready)
            if (call or woken_by_files) and not (execs.asking or self._sockets.waiting or self._gate.waiting):
                return

    def _milliseconds_to_sleep(self) -> float | None:
        """None where nothing needs a tick."""
        if self._gate.waiting:
            return 1
        if self._batch or self._joining or self._execs.starting or self._execs.exits.ended:
            return TICK_NS / 1e6
        if self._execs.asking:
            return 200
        return (seconds := self._mirrors.seconds_to_sleep()) and seconds * 1e3

    def _handle(self, call: Call, may_wait: bool = True) -> int:
        now, tid, number, listener = monotonic_ns(), call[1], call[2], self._listener
        if tid != (last := listener.in_hand)[1] and last[2] != self._exit_group:
            listener.receive_waiting()  # several threads are at work
        task, is_exit = self._known.get(tid), number == self._exit_group
        try:
            if task is None or now - task.seen > FRESH_NS:
                task = self._execs.tasks.find(tid)
            task.seen = task.called = now
            task.is_changing = False
            if is_exit:
                if may_wait and self._is_gated and self._gate.holds(task, call):
                    return now
            elif task in self._gate.waiting and number in self._file_calls:
                self._gate.release_under(task)
            listener.in_hand = call
            if task.process.starting:
                self._execs.settle(task.process, tid)
            answer = self._handlers[number](task, call)
        except OSError as error:
            answer = self._undecoded(call, error)
        if is_exit:
            self._let_exit(call[0])
        elif answer is not None:
            if listener.answer(call[0], answer):
                self._batch += self._of_call
            elif task:
                self._execs.interrupted(task.process, call[0])
        self._of_call.clear()
        if self._mirrors.removed_file:
            self._mirrors.after_call()  # only now, since it waits for this call's effects
        return now

    def _let_exit(self, exiting: int) -> None:
        """Serves the waiting calls first: the SIGCHLD that follows would fail those not yet received."""
        self._exiting.append(exiting)
        if len(self._exiting) > 1:
            return  # we are within the loop below
        for _ in range(_MOST_SERVED_FIRST):
            if not (self._listener.has_call() and (call := self._listener.receive())):
                break
            self._handle(call)
        while self._exiting:
            self._listener.answer(self._exiting.pop(), CONTINUE)

    def _undecoded(self, call: Call, error: OSError) -> int:
        self._of_call.clear()
        if error.errno in _BAD_ARGUMENT:
            return error.errno
        if error.errno == errno.ENAMETOOLONG and error.filename is None:  # the argument, and no path of ours
            return errno.ENAMETOOLONG
        if call[2] != self._exit_group:
            self._of_call.append(
                Gap(f"a call was refused because it could not be judged ({error.strerror})", 1)
            )
        return errno.EACCES if error.errno == errno.EACCES else errno.EPERM

    def _have_mounted(self, request: Cover) -> bool:
        """Asks the supervisor, and waits. What else it says meanwhile is heard afterwards."""
        with contextlib.suppress(EOFError, ConnectionError):
            if not (self._finished or any(isinstance(message, Finish) for message in self._unheard)):
                self._supervisor.send(request)
                while not isinstance(message := self._supervisor.wait(), Covered):
                    self._unheard.append(message)
                    if isinstance(message, Finish):
                        return False
                self._unheard += self._supervisor.receive()
                return message.is_done
        return False

    def _hear_supervisor(self) -> None:
        self._unheard += self._supervisor.receive()
        while self._unheard:
            if isinstance(message := self._unheard.popleft(), Answered):
                self._execs.answered(message)
            elif isinstance(message, RulesChanged):
                self._execs.change_rules(CommandGuard(message.commands, message.brokered_remotes))
                self._sockets.host_ports = message.network.host_ports
            elif isinstance(message, Halt):
                self._halt()
            elif isinstance(message, Joining):
                self._joining.append(message)
            elif isinstance(message, ModelNotice) and self._marker:
                self._marker.tell(message.text)
            elif isinstance(message, Seal):
                self._seal(message.label)
            elif isinstance(message, Finish):
                self._finished = True

    def _halt(self) -> None:
        """No call is judged by the old plan in the new view."""
        self._flush()
        self._supervisor.send(Halted())
        while not isinstance(message := self._supervisor.wait(), PlanChanged | Finish):
            self._unheard.append(message)
        self._unheard += self._supervisor.receive()
        if isinstance(message, Finish):
            return self._unheard.append(message)
        for change in message.changes:
            self._plan.take(change)
            self._configs.follow(change)
            self._mirrors.follow(change)
        self._file_steps.follow_plan()
        self._masks.follow_plan()
        self._forget_paths()

    def _forget_paths(self) -> None:
        self._watches.by_path.clear()
        if hard_links := self._file_steps.hard_links:
            hard_links.index.expire()

    def _seal(self, label: str | None) -> None:
        self._forget_paths()  # a restore may follow
        if label is None:
            self._mirrors.settle_touched()
            self._saving.seal()
        self._supervisor.send(Sealed(None if label is None else self._saving.checkpoint("manual", label)))

    def _catch_up(self, task: Task, call: Call) -> int:
        """A revocation that was made before a command began must count for it."""
        self._mirrors.before_exec()
        if self._unheard or self._from_supervisor.poll(0):
            self._hear_supervisor()
        self._masks.look()
        return CONTINUE

    def _look_at_masks(self, task: Task, call: Call) -> int:
        self._masks.look()
        return CONTINUE

    def _tick(self) -> None:
        self._mirrors.tick()
        self._hear_supervisor()
        while self._joining:
            guest = self._joining.pop()
            with contextlib.suppress(ProcessLookupError):
                self._listener.join(guest.pid, guest.listener, self._execve, guest.own_execs)
        self._file_steps.tick()
        self._saving.tick()
        self._masks.look()
        self._execs.tick()
        self._sockets.receive()
        if (now := monotonic_ns()) > self._next_tidy:
            self._next_tidy = now + _TIDY_NS
            self._watches.by_path.clear()  # the host may have replaced a folder
            self._execs.tasks.forget_the_dead()
        self._flush()

    def _flush(self) -> None:
        # Read after the notes were taken, so that no effect reaches the recorder before its attempt.
        effects = self._saving.take_effects()
        if self._batch or effects:
            self._recorder.send(Batch(self._batch, effects))
            self._batch.clear()


def _in_turn(first: CallHandler, second: CallHandler) -> CallHandler:
    return lambda task, call: answer if (answer := first(task, call)) != CONTINUE else second(task, call)
