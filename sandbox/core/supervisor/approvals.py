"""The requests that wait for an answer. Only the processes that made them wait too."""

import itertools
import time
from collections.abc import Callable
from typing import NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.ipc.events import Ask, AskAnswered, Event, Outcome, Reply
from sandbox.core.ipc.messages import Answered, Question
from sandbox.core.ipc.requests import REASONS, Request
from sandbox.core.policy.model import Verdict
from sandbox.core.supervisor.live_policy import LivePolicy
from sandbox.core.supervisor.workers import Worker
from sandbox.core.text import duration, shorten

MOST_REQUESTS = 100
LONGEST_SUBJECT = 50_000
NOBODY = "nobody is attached"


class _Asker(NamedTuple):
    worker: Worker
    question: Question

    def tell(self, allowed: bool, reason: str) -> None:
        self.worker.send(Answered(self.question.number, allowed, reason))


class _OpenRequest:
    def __init__(self, number: int, first: _Asker, patience: float | None) -> None:
        self.patience = patience
        self.number = number
        self.question = first.question
        self.askers = [first]
        self.unattended_since = time.monotonic()

    def request(self) -> Request:
        _, kind, subject, verdict, grant, actor = self.question
        pid, program = actor[1:] if actor else (None, None)
        subject = shorten(subject, LONGEST_SUBJECT)
        return Request(
            self.number,
            kind,
            subject,
            str(verdict.reason),
            verdict.reason.source,
            grant,
            program,
            pid,
            len(self.askers),
        )


class Approvals:
    def __init__(
        self, policy: LivePolicy, record: Callable[[Event], None], announce: Callable[..., None]
    ) -> None:
        self._policy = policy
        self._record = record
        self._announce = announce
        self._open: dict[int, _OpenRequest] = {}
        self._numbers = itertools.count(1)

    def requests(self) -> list[Request]:
        return [each.request() for each in self._open.values()]

    def ask(self, worker: Worker, question: Question, patience: float | None) -> None:
        """`patience` is how long to wait for an answer, if not as long as the policy says."""
        asker = _Asker(worker, question)
        if self._policy.has_granted(question):  # it was on its way when the grant was made
            asker.tell(True, REASONS["session"])
            return
        for each in self._open.values():
            if _are_equal(each.question, question):
                each.askers.append(asker)
                return
        opened = _OpenRequest(next(self._numbers), asker, patience)
        self._record(
            Ask(opened.number, question.kind, question.subject, question.verdict.reason, actor=question.actor)
        )
        if patience == 0:
            self._settle(opened, "no", NOBODY)
        elif len(self._open) >= MOST_REQUESTS:
            self._settle(opened, "no", f"{MOST_REQUESTS} requests are waiting already")
        else:
            self._open[opened.number] = opened
            self._announce("request", **opened.request()._asdict())

    def withdraw(self, worker: Worker, number: int, verdict: Verdict | None) -> None:
        for each in list(self._open.values()):
            each.askers = [a for a in each.askers if (a.worker, a.question.number) != (worker, number)]
            if each.askers:
                continue
            if verdict is None:
                self._settle(each, "no", "the process that asked is gone")
            elif verdict.decision == "allow":
                self._settle(each, "session", f"the policy now allows it ({verdict.reason})")
            else:
                self._settle(each, "no", f"the policy now denies it ({verdict.reason})")

    def answer(self, number: int | None, reply: Reply, by: str) -> Request:
        if reply not in REASONS:
            raise SandboxError(f"{reply!r} is not an answer; use one of {', '.join(REASONS)}")
        chosen = self._choose(number)
        request = chosen.request()
        reply = request.effect_of(reply)
        if reply in ("session", "always"):
            self._policy.grant_answer(request.kind, request.grant, always=reply == "always")
        elif reply == "once" and request.kind == "host":
            self._policy.hosts_allowed_once.add(request.subject)
        self._settle(chosen, reply, REASONS[reply], by)
        self.settle_granted()
        return request

    def settle_granted(self) -> None:
        for each in list(self._open.values()):
            if self._policy.has_granted(each.question):
                self._settle(each, "session", REASONS["session"])

    def refuse_all(self, reason: str) -> None:
        for each in list(self._open.values()):
            self._settle(each, "no", reason)

    def expire(self, attended: bool) -> None:
        """The wait counts only while no terminal shows the prompt."""
        now = time.monotonic()
        for each in list(self._open.values()):
            limit = each.patience or self._policy.current.session.ask_timeout
            if attended:
                each.unattended_since = now
            elif now - each.unattended_since >= limit:
                self._settle(each, "no", f"nobody answered within {duration(limit)}")

    def _choose(self, number: int | None) -> _OpenRequest:
        waiting = ", ".join(map(str, self._open))
        if not self._open:
            raise SandboxError("no request is waiting")
        if number is None and len(self._open) > 1:
            raise SandboxError(f"requests {waiting} are waiting; see `sandbox pending`, and add --request N")
        if number is not None and number not in self._open:
            raise SandboxError(f"request {number} is not waiting; those that are: {waiting}")
        return next(iter(self._open.values())) if number is None else self._open[number]

    def _settle(self, settled: _OpenRequest, reply: Reply, reason: str, by: str | None = None) -> None:
        _, kind, subject, verdict, _, actor = settled.question
        outcome: Outcome = "blocked" if reply == "no" else "done"
        self._record(
            AskAnswered(
                settled.number, kind, subject, verdict.reason, reply, reason, by, outcome=outcome, actor=actor
            )
        )
        for asker in settled.askers:
            asker.tell(reply != "no", reason)
        if self._open.pop(settled.number, None):
            self._announce("settled", number=settled.number, reason=reason)


def _are_equal(first: Question, second: Question) -> bool:
    """Two command lines that were cut short may differ in the part that is not shown."""
    same = (first.kind, first.subject, first.verdict) == (second.kind, second.subject, second.verdict)
    return same and not first.subject.endswith("…")
