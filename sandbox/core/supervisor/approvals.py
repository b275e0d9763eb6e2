"""The requests that wait for an answer. Only the processes that made them wait too.

A yes covers what was shown and no more. Askers share a request only if all that it shows is equal, and
"once" lets through as many of them as it was last shown with. The others are asked about again.
"""

import itertools
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from sandbox.core.errors import SandboxError
from sandbox.core.ipc.control_messages import ControlMessage, RequestSettled, RequestWaits
from sandbox.core.ipc.events import About, Ask, AskAnswered, Event, Outcome, Reply
from sandbox.core.ipc.messages import Answered, Question
from sandbox.core.ipc.requests import REASONS, REFUSALS, Request, Scope
from sandbox.core.policy.model import Verdict
from sandbox.core.text import duration

if TYPE_CHECKING:
    from sandbox.core.supervisor.live_policy import LivePolicy

MOST_REQUESTS = 100
NOBODY = "nobody is attached"
_EARLIER = "an earlier answer"


class AwaitsAnswer(Protocol):
    """A worker, or a client inside that wants a link opened."""

    def send(self, message: Answered) -> None: ...


class _Asker(NamedTuple):
    worker: AwaitsAnswer
    question: Question

    def tell(self, allowed: bool, reason: str, is_unheard: bool = False) -> None:
        self.worker.send(Answered(self.question.number, allowed, reason, is_unheard))


class _OpenRequest:
    def __init__(self, number: int, askers: list[_Asker], timeout: float | None) -> None:
        self.timeout = timeout
        self.number = number
        self.question = askers[0].question
        self.askers = askers
        self.shown = len(askers)
        self.unattended_since = time.monotonic()
        self.ticks = 0

    def request(self) -> Request:
        asked, reason = self.question, self.question.verdict.reason
        _, pid, program = asked.actor or (None, None, None)
        request = Request(
            self.number, asked.kind, asked.subject, str(reason), reason.source, asked.grant, program, pid,
            len(self.askers),
        )  # fmt: skip
        request.folder, request.executable = asked.folder, asked.executable
        request.content = asked.content
        return request


class Approvals:
    def __init__(
        self,
        policy: Callable[[], "LivePolicy"],
        record: Callable[[Event], None],
        announce: Callable[[ControlMessage], None],
    ) -> None:
        """`policy` is called only once there is a request: most sessions never load it."""
        self._policy = policy
        self._record = record
        self._announce = announce
        self._open: dict[int, _OpenRequest] = {}
        self._numbers = itertools.count(1)
        self._listed: set[int] = set()  # by the last `pending`, and not answered in reply to it

    def show(self, send: Callable[[ControlMessage], None], kinds: Sequence[About]) -> None:
        for each in self._of(kinds).values():
            each.shown = len(each.askers)
            send(RequestWaits(**each.request().to_json()))

    def show_list(self, send: Callable[[ControlMessage], None], kinds: Sequence[About]) -> None:
        """For `pending`. A yes with no number then holds only for one of these."""
        self.show(send, kinds)
        self._listed = set(self._of(kinds))

    def _of(self, kinds: Sequence[About]) -> dict[int, _OpenRequest]:
        return {number: each for number, each in self._open.items() if each.question.kind in kinds}

    def ask(self, worker: AwaitsAnswer, question: Question, timeout: float | None) -> None:
        """`timeout` is how long to wait for an answer, if not as long as the policy says."""
        asker = _Asker(worker, question)
        if self._policy().has_granted(question):  # it was on its way when the grant was made
            asker.tell(True, REASONS["session"])
            return
        for each in self._open.values():
            if _as_shown(each.question) == _as_shown(question):
                each.askers.append(asker)
                return
        self._open_request([asker], timeout)

    def _open_request(self, askers: list[_Asker], timeout: float | None) -> None:
        opened, question = _OpenRequest(next(self._numbers), askers, timeout), askers[0].question
        self._record(
            Ask(
                opened.number,
                question.kind,
                question.subject,
                question.verdict.reason,
                question.folder,
                actor=question.actor,
            )
        )
        if refusal := self._policy().refusal_for(question):
            self._settle(opened, "no", refusal, _EARLIER)
        elif timeout == 0:
            self._settle(opened, "no", NOBODY)
        elif len(self._open) >= MOST_REQUESTS:
            self._settle(opened, "no", f"{MOST_REQUESTS} requests are waiting already")
        else:
            self._open[opened.number] = opened
            self._announce(RequestWaits(**opened.request().to_json()))

    def withdraw(self, worker: AwaitsAnswer, number: int, verdict: Verdict | None) -> None:
        for each in list(self._open.values()):
            stays = [(a.worker, a.question.number) != (worker, number) for a in each.askers]
            each.askers, each.shown = list(itertools.compress(each.askers, stays)), sum(stays[: each.shown])
            if each.askers:
                continue
            if verdict is None:
                self._settle(each, "no", "the process that asked is gone")
            elif verdict.decision == "allow":
                self._settle(each, "session", f"the policy now allows it ({verdict.reason})")
            else:
                self._settle(each, "no", f"the policy now denies it ({verdict.reason})")

    def answer(
        self, number: int | None, reply: Reply, by: str, kinds: Sequence[About], refuses: Scope
    ) -> Request:
        chosen = _choose(number, self._open if number else self._of(kinds))
        request = chosen.request()
        if number is None and reply != "no" and self._listed and chosen.number not in self._listed:
            raise SandboxError(
                f"what `sandbox pending` listed is gone, and {request.brief} is new; "
                f"to allow that, add: --request {chosen.number}"
            )
        reply = request.effect_of(reply)
        if reply in ("session", "always"):
            self._policy().grant_answer(request.kind, request.grant, always=reply == "always")
        elif reply == "no" and refuses != "once":
            self._policy().refuse(request.refusal, always=refuses == "always")
        elif reply == "once" and request.kind == "host":
            self._policy().hosts_allowed_once.add(request.subject)
        covered = chosen.shown if reply == "once" else len(chosen.askers)
        chosen.askers, unshown = chosen.askers[:covered], chosen.askers[covered:]
        self._listed.discard(chosen.number)
        self._settle(chosen, reply, REFUSALS[refuses] if reply == "no" else REASONS[reply], by)
        if unshown:
            self._open_request(unshown, chosen.timeout)
        self.settle_granted()
        return request

    def settle_granted(self) -> None:
        for each in list(self._open.values()):
            if self._policy().has_granted(each.question):
                self._listed.discard(each.number)
                self._settle(each, "session", REASONS["session"])
            elif refusal := self._policy().refusal_for(each.question):
                self._settle(each, "no", refusal, _EARLIER)

    def refuse_all(self, reason: str) -> None:
        for each in list(self._open.values()):
            self._settle(each, "no", reason)

    def overdue(self) -> list[Request]:
        """Call it at each tick. It gives each request once, after a whole tick in which nobody answered."""
        for each in self._open.values():
            each.ticks += 1
        return [each.request() for each in self._open.values() if each.ticks == 2]

    def expire(self, attended: bool) -> None:
        """The wait counts only while no terminal shows the prompt."""
        now = time.monotonic()
        for each in list(self._open.values()):
            limit = each.timeout or self._policy().current.session.ask_timeout
            if attended:
                each.unattended_since = now
            elif now - each.unattended_since >= limit:
                self._settle(each, "no", f"nobody answered within {duration(limit)}")

    def _settle(self, settled: _OpenRequest, reply: Reply, reason: str, by: str | None = None) -> None:
        asked = settled.question
        outcome: Outcome = "blocked" if reply == "no" else "done"
        self._record(
            AskAnswered(
                settled.number,
                asked.kind,
                asked.subject,
                asked.verdict.reason,
                reply,
                reason,
                by,
                outcome=outcome,
                actor=asked.actor,
            )
        )
        for asker in settled.askers:
            asker.tell(reply != "no", reason, is_unheard=by is None)
        if self._open.pop(settled.number, None):
            self._announce(RequestSettled(settled.number, reason))


def _as_shown(asked: Question) -> tuple[object, ...]:
    program = asked.actor and asked.actor.program
    return asked.kind, asked.subject, asked.digest, asked.verdict, asked.folder, asked.executable, program


def _choose(number: int | None, among: dict[int, _OpenRequest]) -> _OpenRequest:
    waiting = ", ".join(map(str, among))
    if not among:
        raise SandboxError("no request is waiting")
    if number is None and len(among) > 1:
        raise SandboxError(f"requests {waiting} are waiting; see `sandbox pending`, and add --request N")
    if number is not None and number not in among:
        raise SandboxError(f"request {number} is not waiting; those that are: {waiting}")
    return next(iter(among.values())) if number is None else among[number]
