"""Grants and revocations in a running session. Each is all or nothing, and they take turns.

The supervisor never blocks on a worker. So a change is a generator, which yields wherever it waits for one.
"""

import os
from collections import deque
from collections.abc import Callable, Generator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from sandbox.core.errors import SandboxError
from sandbox.core.ipc.events import Grantable, RuleChange
from sandbox.core.ipc.messages import Halt, Halted, PlanChanged, PortsServed, WantPorts
from sandbox.core.ipc.requests import EVERY_KIND
from sandbox.core.policy.model import Rule
from sandbox.core.policy.reasons import Reason
from sandbox.core.supervisor.live_policy import Action, LivePolicy
from sandbox.core.supervisor.live_ports import LivePorts
from sandbox.core.supervisor.repair import Repairs
from sandbox.core.supervisor.run import Run

if TYPE_CHECKING:
    from sandbox.core.supervisor.live_view import LiveView
    from sandbox.core.walls.plan import PlanChange
    from sandbox.core.walls.replanning import Access

ResultT = TypeVar("ResultT")
WorkerReply = Halted | PortsServed
Waiting = Generator[None, WorkerReply | None, ResultT]
_Steered = Sequence[tuple[Grantable, Rule]]
# It gets the lines to show, or the error.
OnSteered = Callable[[list[str] | SandboxError], None]
_ACCESSES: tuple["Access", ...] = ("read", "write")

_AS_BEFORE = {
    True: "is within reach already, with the rights that it had",
    False: "stays within reach, as a part of the project or of another grant",
}


class _PathStep(NamedTuple):
    access: "Access"
    top: str
    rule: Rule


class Steering:
    def __init__(self, run: Run, repairs: Repairs, policy: LivePolicy, is_paused: Callable[[], bool]) -> None:
        self._run, self._repairs, self._policy, self._is_paused = run, repairs, policy, is_paused
        self.ports = LivePorts(run)
        self._queue: deque[tuple[Waiting[list[str]], OnSteered]] = deque()

    def submit(self, action: Action, rules: _Steered, on_done: OnSteered) -> None:
        self._queue.append((self._change(action, rules), on_done))
        if len(self._queue) == 1:
            self.hear(None)

    def hear(self, reply: WorkerReply | None) -> None:
        while self._queue:
            work, on_done = self._queue[0]
            result: list[str] | SandboxError
            try:
                return work.send(reply)
            except StopIteration as end:
                result = end.value
            except SandboxError as error:
                result = error
            self._queue.popleft()
            reply, has_more = None, bool(self._queue)
            on_done(result)
            if not has_more:  # what `on_done` submits has begun by itself
                return None
        return None

    @cached_property
    def _view(self) -> "LiveView":
        from sandbox.core.supervisor.live_view import LiveView

        return LiveView(self._run, self._repairs)

    def _change(self, action: Action, rules: _Steered) -> Waiting[list[str]]:
        is_grant = action == "grant"
        of_policy = [(kind, rule.text) for about, rule in rules for kind in EVERY_KIND if kind == about]
        self._policy.check(action, of_policy)
        before, wanted = self.ports.wanted, self.ports.after(is_grant, rules)
        steps = [
            _PathStep(access, self._view.check(is_grant, access, rule), rule)
            for about, rule in dict.fromkeys(rules)
            for access in _ACCESSES
            if access == about
        ]
        if steps and self._is_paused():
            raise SandboxError("the session is paused for a rewind; try again")
        for step in steps[1:]:  # so that the first does not show for a moment, only to go again
            self._view.plan(is_grant, *step)
        listed = self.ports.listed()
        if is_grant:
            said = yield from self._serve(wanted)
            try:
                said += yield from self._change_paths(True, steps)
            except SandboxError:
                yield from self._serve(before)
                raise
        else:
            said = yield from self._change_paths(False, steps)
            yield from self._serve(wanted)
        self._policy.change(action, of_policy, self.ports.wanted.host_ports)
        ports = sorted({*listed} ^ {*self.ports.listed()})
        happened: list[tuple[Grantable, str]] = [(step.access, step.top) for step in steps]
        for about, subject in happened + ports:
            self._run.record(RuleChange(action, about, subject, Reason("rule", subject)))
        return said

    def _serve(self, wanted: WantPorts) -> Waiting[list[str]]:
        if wanted == self.ports.wanted:
            return []
        self._run.gateway().send(wanted)
        served = yield
        assert isinstance(served, PortsServed)
        return self.ports.take(wanted, served)

    def _change_paths(self, is_grant: bool, steps: Sequence[_PathStep]) -> Waiting[list[str]]:
        said, done = [], list[_PathStep]()
        try:
            for step in steps:
                was_there = (step.access, step.top) in self._view.grants
                if change := self._view.plan(is_grant, *step):
                    yield from self._mount(change)
                    said += [] if is_grant else self._view.describe_users(step.top)
                elif is_grant or was_there:
                    said.append(f"{step.top} {_AS_BEFORE[is_grant]}")
                self._view.note(is_grant, *step)
                if was_there != is_grant:
                    done.append(step)
        except SandboxError:
            if done:
                yield from self._change_paths(not is_grant, done[::-1])
            raise
        return said

    def _mount(self, change: "PlanChange") -> Waiting[None]:
        """The observer judges no call from `Halt` until `PlanChanged`, which it gets in any case."""
        from sandbox.core.walls.grafting import HalfGrafted

        observer, taken = self._run.workers.get("observer"), []
        if observer:
            observer.send(Halt())
            yield
        try:
            detour = self._view.carry_out(change)
            taken.append(change.outline())
            if detour:  # a tree stays the recorder's concern after it is revoked
                self._run.workers["recorder"].send_with(PlanChanged(taken), detour)
            for fd in detour:
                os.close(fd)
        except HalfGrafted as error:
            raise RuntimeError(str(error)) from None  # which ends the session
        except OSError as error:
            raise SandboxError(f"cannot mount {change.top}: {error.strerror}") from None
        finally:
            if observer:
                observer.send(PlanChanged(taken))
