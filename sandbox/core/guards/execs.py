"""Execs: judged while paused, confirmed afterwards, and followed to their exit. This is a guard.

The kernel reads the path and the arguments again after our answer, and the exec may fail. So an exec that
went ahead is only `starting`. It is settled at the process's next paused call, or at the next tick:

    /proc shows the program and arguments that were judged    done
    its memory lies elsewhere than before                     done, and what really runs is judged again
    the same thread calls again from the same memory          failed
    it has ended unseen                                       unconfirmed
"""

import contextlib
import errno
import itertools
import os
import shlex
import stat
import time
from collections.abc import Callable
from hashlib import sha256
from os import fsdecode
from typing import NamedTuple, Protocol

from sandbox.core.guards.command_guard import CommandGuard, Judgement
from sandbox.core.guards.context import INT, Call, CallContext, CallHandler
from sandbox.core.guards.exits import Exits
from sandbox.core.guards.paths import AT_FDCWD
from sandbox.core.guards.tasks import COMMAND_PID, FORKED, Image, Process, Task, Tasks
from sandbox.core.ipc.events import Actor, Exec, Gap, Outcome
from sandbox.core.ipc.messages import LONGEST_SUBJECT, Answered, Question, Withdrawn
from sandbox.core.ipc.notes import CallOver
from sandbox.core.linux import process as calls
from sandbox.core.linux.memory import Pages
from sandbox.core.linux.notify import CONTINUE
from sandbox.core.linux.polling import is_writable
from sandbox.core.policy.model import Verdict
from sandbox.core.policy.reasons import Reason
from sandbox.core.redact import Redactor
from sandbox.core.text import command_line

_LARGE_ARGUMENTS = 1 << 14


class CheckpointMarker(Protocol):
    """Decides which execs begin a checkpoint: see `marking/`."""

    def handlers(self) -> dict[str, CallHandler]: ...
    def tell(self, text: str) -> None: ...
    def executing(self, task: Task, argv: list[str]) -> None: ...
    def missing(self, task: Task, named: bytes, arguments: int) -> None: ...
    def vouches_for(self, task: Task, program: str, argv: list[str]) -> bool: ...


class _PausedExec(NamedTuple):
    time_ns: int
    call: int
    task: Task
    program: str
    named: str
    argv: list[str]
    cwd: str
    environment: int  # its address


class _Starting(NamedTuple):
    exec: _PausedExec
    judgement: Judgement
    vouches: bool  # for what it starts
    image_before: Image


class Execs:
    def __init__(
        self,
        context: CallContext,
        init_pid: int,
        guard: CommandGuard,
        redactor: Redactor,
        tell: Callable[[Question | Withdrawn], None],
        marker: CheckpointMarker | None = None,
    ) -> None:
        self.tasks = Tasks(init_pid, self.settle)
        self.exits = Exits(context.batch.append, self.settle)
        self.asking: dict[int, tuple[_PausedExec, Judgement]] = {}
        self.starting: dict[Process, _Starting] = {}
        self._context, self._redactor, self._tell = context, redactor, tell
        self._guard, self._marker = guard, marker
        self._numbers = itertools.count(1)

    def handlers(self) -> dict[str, CallHandler]:
        return {
            "execve": lambda task, call: self._paused(task, call, AT_FDCWD, *call[3:6]),
            "execveat": lambda task, call: self._paused(task, call, call[3] & INT, *call[4:7]),
            "exit_group": self._exiting,
        }

    def _exiting(self, task: Task, call: Call) -> int:
        self.tasks.adopt_children(task)
        self._context.batch.append(CallOver(task.tid))
        self.exits.record(task.process, call[3] & 0xFF)
        self.tasks.forget(task)
        return CONTINUE

    def _paused(
        self, task: Task, call: Call, fd: int, path: int, arguments: int, environment: int
    ) -> int | None:
        paths, pages = self._context.paths, Pages(self._context.memory, task.tid)
        named = pages.string(path)
        program, mode = paths.follow(task, fd, named)
        # A search along PATH makes failed execs, which are not commands. A memfd has no path.
        if not (stat.S_ISREG(mode) and mode & 0o111) and not program.endswith(b" (deleted)"):
            if self._marker:
                self._marker.missing(task, named, arguments)
            return CONTINUE
        cwd = fsdecode(paths.of_descriptor(task, AT_FDCWD))
        argv = list(map(fsdecode, pages.strings(arguments)))
        wanted = _PausedExec(
            time.time_ns(), call[0], task, fsdecode(program), fsdecode(named), argv, cwd, environment
        )
        if task.process.refused == (wanted.program, argv):
            return errno.EPERM  # the same search goes on, through /bin to /usr/bin
        return self._decide(wanted, self._judge(wanted))

    def _judge(self, wanted: _PausedExec) -> Judgement:
        def environ() -> dict[str, str]:
            with contextlib.suppress(OSError):
                pairs = Pages(self._context.memory, wanted.task.tid).strings(wanted.environment)
                return dict(fsdecode(pair).partition("=")[::2] for pair in pairs)
            return {}

        process = wanted.task.process
        vouched = process.vouched or (process.actor is None and process.inner_pid == COMMAND_PID)
        if self._marker and not vouched:
            vouched = self._marker.vouches_for(wanted.task, wanted.program, wanted.argv)
        read = self._context.paths.read
        return self._guard.judge(
            wanted.program, wanted.named, wanted.argv, wanted.cwd, vouched, environ, read, process.cleared
        )

    def _decide(self, wanted: _PausedExec, judgement: Judgement) -> int | None:
        if judgement.verdict.decision == "allow":
            return self._go_ahead(wanted, judgement, judgement.vouches)
        if not self._context.listener.is_waiting(wanted.call):
            return errno.EINTR
        if judgement.verdict.decision == "deny":
            return self._refuse(wanted, judgement, "denies it")
        subject = command_line(map(self._redactor.text, wanted.argv), LONGEST_SUBJECT + 1)
        if len(subject) + len(wanted.cwd) + len(wanted.program) > LONGEST_SUBJECT:
            return self._refuse(
                wanted, judgement, f"asks, and over {LONGEST_SUBJECT:,} characters cannot be shown"
            )
        number, actor = next(self._numbers), wanted.task.process.actor
        self.asking[number] = wanted, judgement
        digest = sha256(os.fsencode("\0".join(wanted.argv))).hexdigest()
        self._context.flush()
        verdict, grant = judgement.verdict, judgement.grant
        self._tell(
            Question(number, "command", subject, verdict, grant, actor, wanted.cwd, wanted.program, digest)
        )
        return None

    def answered(self, answer: Answered) -> None:
        if asked := self.asking.pop(answer.number, None):
            wanted, judgement = asked
            if answer.allowed:
                self._answer(wanted, lambda: self._go_ahead(wanted, judgement, True))
            else:
                self._answer(wanted, lambda: self._refuse(wanted, judgement, f"asks, and {answer.reason}"))

    def change_rules(self, guard: CommandGuard) -> None:
        self._guard = guard
        for task in self.tasks.known.values():
            task.process.refused = None
        for number, (wanted, _) in list(self.asking.items()):
            if (judgement := self._judge(wanted)).verdict.decision != "ask":
                self._withdraw(number, judgement.verdict)
                self._answer(wanted, lambda: self._decide(wanted, judgement))  # noqa: B023

    def _answer(self, wanted: _PausedExec, conclude: Callable[[], int | None]) -> None:
        listener = self._context.listener
        with contextlib.suppress(ProcessLookupError):  # it was killed just now
            if listener.is_waiting(wanted.call) and (answer := conclude()) is not None:
                listener.answer(wanted.call, answer)

    def _withdraw(self, number: int, verdict: Verdict | None = None) -> None:
        del self.asking[number]
        self._tell(Withdrawn(number, verdict))

    def interrupted(self, process: Process, call: int) -> None:
        """The answer came too late, so that exec never began."""
        if process in self.starting and self.starting[process].exec.call == call:
            del self.starting[process]
            process.starting = False

    def _go_ahead(self, wanted: _PausedExec, judgement: Judgement, vouches: bool) -> int:
        task, process = wanted.task, wanted.task.process
        self.tasks.adopt_children(task)
        self.exits.follow(process)
        if self._marker:
            self._marker.executing(task, wanted.argv)
        self.starting[process] = _Starting(
            wanted, judgement, vouches, task.image() if process.executed else FORKED
        )
        process.starting = True
        return CONTINUE

    def _refuse(self, wanted: _PausedExec, judgement: Judgement, why: str) -> int:
        process, verdict = wanted.task.process, judgement.verdict
        process.refused = (wanted.program, wanted.argv)
        self._record(wanted, "blocked", verdict.reason)
        whose = f" of {verdict.reason.source}" if verdict.reason.is_floor else ""
        line = f'sandbox: blocked `{command_line(wanted.argv)}` (rule "{verdict.reason}"{whose} {why})'
        if judgement.grant:
            line += f"; to allow it: --allow {shlex.quote(judgement.grant)}"
        with contextlib.suppress(OSError):
            stderr = calls.pidfd_getfd(process.pid, 2)
            if is_writable(stderr):
                calls.write_once(stderr, line.encode(errors="replace")[:1000] + b"\n")
            os.close(stderr)
        return errno.EPERM

    def settle(self, process: Process, calling: int = 0) -> None:
        """Looks at whether the exec took place. `calling` is a thread of it that has made a later call."""
        if process not in self.starting:
            return
        wanted, judgement, vouches, before = self.starting[process]
        leader = self.tasks.known.get(process.pid)
        is_as_judged = (
            leader and calling == wanted.task.tid and leader.running() == (wanted.program, wanted.argv)
        )
        image = () if is_as_judged or not leader else leader.image()
        if is_as_judged:
            outcome: Outcome = "done"
        elif not any(image[1:]):  # it has ended, or is between two images
            if process not in self.exits.ended:
                return
            outcome = "done" if image and before[:1] > image[:1] else "unconfirmed"
        elif image[: len(before)] != before:
            outcome = "done"
        elif calling == wanted.task.tid:
            outcome = "failed"
        else:
            return
        del self.starting[process]
        process.starting = False
        actor = self._record(wanted, outcome, judgement.left_to)
        if outcome != "failed":
            process.actor, process.cleared, process.executed = actor, judgement.clears, True
            process.vouched = process.vouched or vouches
            if leader and any(image[1:]):
                self._compare(leader, wanted)

    def _compare(self, task: Task, judged: _PausedExec) -> None:
        """The kernel read the arguments again after our answer. Scripts and retitled programs differ too."""
        running = task.running()
        if running is None or running == (judged.program, judged.argv) or not running[1]:
            return
        program, argv = running
        real = judged._replace(task=task, program=program, named=program, argv=argv, time_ns=time.time_ns())
        process, read = task.process, self._context.paths.read
        verdict = self._guard.judge(
            program, program, argv, judged.cwd, True, dict, read, process.cleared
        ).verdict
        swapped = program != judged.program and judged.named not in argv and judged.named != ""
        if verdict.decision == "deny" or (swapped and verdict.decision == "ask"):
            calls.kill(process.pidfd)
            self._record(real, "blocked", verdict.reason)
        elif swapped and len(argv) == len(judged.argv) and not self._is_script(judged.program):
            self._context.batch.append(
                Gap(f"{program} ran in place of the program that was judged", 1, actor=process.actor)
            )

    def _is_script(self, program: str) -> bool:
        return (self._context.paths.read(program) or b"").startswith(b"#!")

    def _record(self, wanted: _PausedExec, outcome: Outcome, rule: Reason | None = None) -> Actor:
        process = wanted.task.process
        actor = Actor(next(self._numbers), process.inner_pid, wanted.program)
        parent = process.actor.exec_number if process.actor else None
        self._context.batch.append(
            Exec(wanted.argv, wanted.cwd, parent, rule, time_ns=wanted.time_ns, outcome=outcome, actor=actor)
        )
        if sum(map(len, wanted.argv)) + len(wanted.argv) > _LARGE_ARGUMENTS:
            self._context.flush()  # many like it would make a batch longer than a message may be
        return actor

    def tick(self) -> None:
        for process in list(self.starting):
            self.settle(process)
        for number, (wanted, _) in list(self.asking.items()):
            if not self._context.listener.is_waiting(wanted.call):
                self._withdraw(number)
        self.exits.tick()
