"""Asking the supervisor about hosts that are not listed, and about what the broker carries."""

import asyncio
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from sandbox.core.gateway.record import GAVE_UP, Refused
from sandbox.core.ipc.events import Actor
from sandbox.core.ipc.messages import Answered, Question, Withdrawn
from sandbox.core.policy.hosts import Host, HostRules, join_port, rule_for
from sandbox.core.policy.model import Verdict
from sandbox.core.policy.reasons import Reason

MAX_QUESTIONS = 32
# A client that times out usually tries again, and then joins the question that is already shown.
LINGER_SECONDS = 5.0
_POLL_SECONDS = 0.25


class _Destination(NamedTuple):
    host: Host
    port: int
    program: str | None  # that connects


class _OpenQuestion(NamedTuple):
    number: int
    answer: asyncio.Future[Answered | None]  # None: the policy changed, and now decides by itself
    waiters: set[object]


class Questions:
    """One program's connections to one host and port share a question. It shows all three."""

    def __init__(self, send: Callable[[Question | Withdrawn], None]) -> None:
        self._send = send
        self._numbers = count(1)
        self._open: dict[_Destination, _OpenQuestion] = {}
        self._single: dict[int, asyncio.Future[Answered]] = {}

    async def put(self, question: Question) -> Answered:
        """For one request alone. It is withdrawn if that is cancelled. Raises Refused."""
        if len(self._single) == MAX_QUESTIONS:
            raise Refused(Reason("limit", f"{MAX_QUESTIONS} open questions"))
        question.number = number = next(self._numbers)
        self._single[number] = asyncio.get_running_loop().create_future()
        self._send(question)
        try:
            return await self._single[number]
        finally:
            if self._single.pop(number, None):
                self._send(Withdrawn(number))

    async def ask(
        self, host: Host, port: int, verdict: Verdict, actor: Actor | None, has_left: Callable[[], bool]
    ) -> Answered | None:
        """Raises Refused if the client leaves first, or too many questions are open."""
        loop, target = asyncio.get_running_loop(), _Destination(host, port, actor.program if actor else None)
        if target not in self._open:
            if len(self._open) == MAX_QUESTIONS:
                raise Refused(Reason("limit", f"{MAX_QUESTIONS} open questions"))
            number = next(self._numbers)
            self._open[target] = _OpenQuestion(number, loop.create_future(), set())
            self._send(Question(number, "host", join_port(host, port), verdict, rule_for(host, port), actor))
        question = self._open[target]
        question.waiters.add(has_left)
        try:
            while not question.answer.done():
                await asyncio.wait([question.answer], timeout=_POLL_SECONDS)
                if has_left():
                    raise Refused(GAVE_UP)
            return question.answer.result()
        finally:
            question.waiters.remove(has_left)
            loop.call_later(LINGER_SECONDS, self._withdraw_if_unwanted, target, question)

    def answered(self, answer: Answered) -> None:
        if (single := self._single.pop(answer.number, None)) and not single.done():
            single.set_result(answer)
        for target, question in list(self._open.items()):
            if question.number == answer.number:
                self._open.pop(target).answer.set_result(answer)

    def settle(self, rules: HostRules) -> None:
        for target in list(self._open):
            if (verdict := rules.judge(target.host, target.port)).decision != "ask":
                self._withdraw(target, verdict)

    def _withdraw_if_unwanted(self, target: _Destination, question: _OpenQuestion) -> None:
        if not question.waiters and not question.answer.done():
            self._withdraw(target)

    def _withdraw(self, target: _Destination, verdict: Verdict | None = None) -> None:
        question = self._open.pop(target)
        question.answer.set_result(None)
        self._send(Withdrawn(question.number, verdict))
