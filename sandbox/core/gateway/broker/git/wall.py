"""Which repositories get the user's login, and which refs may change there.

A push starts with its list of ref updates. That list is read and judged before any of it goes to the server,
so nothing that runs inside can get around the check. All of a push goes, or none: with `--push 'agent/*'`, a
push of `agent/x` and `main` asks, and after a no the client gets a report that rejects both.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from sandbox.core.gateway.broker.asking import require_yes
from sandbox.core.gateway.broker.errands import Errands
from sandbox.core.gateway.broker.exchange import Exchange
from sandbox.core.gateway.broker.rewriting import Rejected
from sandbox.core.gateway.context import GatewayContext
from sandbox.core.git import pushes
from sandbox.core.git.addresses import RemoteAddress
from sandbox.core.git.ancestry import Ancestry
from sandbox.core.git.errors import GitFormatError
from sandbox.core.git.pushes import BRANCH, Push, PushReader, RefUpdate, ReportReader
from sandbox.core.ipc.errands import Ancestries, ReadAncestry
from sandbox.core.ipc.events import Actor, Outcome, PushEvent
from sandbox.core.policy import remotes
from sandbox.core.policy.reasons import Reason
from sandbox.core.text import printable, shorten

_MOST_LINES = 40
_MOST_REMEMBERED = 1024


class JudgedUpdate(NamedTuple):
    update: RefUpdate
    history: Ancestry
    reason: Reason | None  # None while it needs a yes

    @property
    def is_forced(self) -> bool:
        """Unknown counts as forced, and so does any move of a tag."""
        is_move = not (self.update.creates or self.update.deletes)
        return is_move and not (self.history.advances and not self.update.ref.startswith("refs/tags/"))

    @property
    def branch(self) -> str | None:
        """The branch's name, if this only creates or advances one. A rule can allow nothing else."""
        is_plain = self.update.ref.startswith(BRANCH) and not (self.update.deletes or self.is_forced)
        return self.update.ref.removeprefix(BRANCH) if is_plain else None

    def __str__(self) -> str:
        ref, old, new = self.update
        if self.update.creates or self.update.deletes:
            return f"delete {ref} ({old[:10]})" if self.update.deletes else f"create {ref} ({new[:10]})"
        doubt = ", whose history cannot be read" if self.history.advances is None else ""
        return f"{'force' if self.is_forced else 'advance'} {ref} ({old[:10]} to {new[:10]}{doubt})"


class JudgedPush(NamedTuple):
    push: Push
    head: bytes
    updates: list[JudgedUpdate]
    refusal: bytes | None = None  # the report to give in place of the server's


class GitWall:
    def __init__(self, context: GatewayContext, errands: Errands, names: dict[str, str]) -> None:
        self._context, self._errands, self._names = context, errands, names
        # One git command makes several requests, and "once" is for all of them.
        self._allowed_once: dict[tuple[object, str], Reason] = {}

    def confirmed(self, address: RemoteAddress, exchange: Exchange) -> Reason | None:
        if rule := remotes.confirming(self._context.access, address):
            return Reason("remote", rule.text, rule.source)
        return self._allowed_once.get((exchange.actor or exchange.source, address.key))

    async def confirm(self, address: RemoteAddress, exchange: Exchange) -> Reason:
        """Raises Rejected."""
        if reason := self.confirmed(address, exchange):
            return reason
        name = self._names.get(address.key, "")
        why = Reason("unconfirmed", f"your git login for {name or 'another repository'}")
        reason = await require_yes(
            self._context, exchange.actor, "remote", str(address), why, address.key, hint=name
        )
        if not remotes.confirming(self._context.access, address):
            self._allowed_once[exchange.actor or exchange.source, address.key] = reason
            if len(self._allowed_once) > _MOST_REMEMBERED:
                del self._allowed_once[next(iter(self._allowed_once))]
        return reason

    async def permit_upload(self, address: RemoteAddress, actor: Actor | None, ref: str, count: int) -> None:
        """Of LFS objects, which go ahead of the push and belong to no ref. Raises Rejected."""
        if not remotes.may_push_somewhere(self._context.access, address):
            subject = (
                f"push to {address}: upload {count:,} LFS objects, ahead of {shorten(ref, 200) or 'a push'}"
            )
            branch = ref.removeprefix(BRANCH) if ref.startswith(BRANCH) else None
            await self._ask(address, actor, subject, "an upload", branch, [])

    async def judge_push(
        self, exchange: Exchange, address: RemoteAddress, seconds: float | None
    ) -> JudgedPush | None:
        """Reads the list of updates, and leaves the pack unread. None for an empty body.

        Raises Rejected if it is malformed.
        """
        reader, read, push = PushReader(), bytearray(), None
        try:
            while not push and (piece := await exchange.take(seconds)):
                read += piece
                push = reader.feed(piece)
            if read and not push:
                raise GitFormatError("it ends within its list of refs")
        except GitFormatError as error:
            raise Rejected(400, f"refused a malformed push to {address}: {error}") from None
        if not push:
            return None
        exchange.put_back(bytes(read[push.size :]))
        judged = JudgedPush(push, bytes(read[: push.size]), await self._read_updates(address, push))
        if not push.updates or (all(each.reason for each in judged.updates) and not push.options):
            return judged
        try:
            reason = await self._ask_about(address, exchange.actor, judged)
        except Rejected as refusal:
            for each in judged.updates:
                self._record(address, exchange.actor, each, "blocked", refusal.rule, allow=refusal.allow)
            whys = [
                "sent with a refused ref" if each.reason else "blocked by the sandbox"
                for each in judged.updates
            ]
            report = pushes.refusal(push, whys, printable(f"sandbox: {refusal.message}"))
            return judged._replace(refusal=report)
        updates = [each._replace(reason=each.reason or reason) for each in judged.updates]
        return judged._replace(updates=updates)

    @contextmanager
    def recording(
        self, address: RemoteAddress, actor: Actor | None, judged: JudgedPush
    ) -> Iterator[ReportReader]:
        """Feed it the server's reply. A ref that the reply does not speak of may or may not have changed."""
        report = ReportReader(judged.push)
        try:
            yield report
        finally:
            for each in judged.updates:
                error = report.results.get(ref := each.update.ref)
                outcome: Outcome = (
                    "unconfirmed" if ref not in report.results else "done" if error is None else "failed"
                )
                self._record(address, actor, each, outcome, each.reason, error)

    async def _read_updates(self, address: RemoteAddress, push: Push) -> list[JudgedUpdate]:
        def judged(update: RefUpdate, history: Ancestry) -> JudgedUpdate:
            each = JudgedUpdate(update, history, None)
            rule = each.branch and remotes.allowing_push(self._context.access, address, each.branch)
            return each._replace(reason=Reason("push", rule.text, rule.source)) if rule else each

        unread = [judged(update, Ancestry()) for update in push.updates]
        if all(each.reason for each in unread):
            return unread
        histories = (await self._errands.run(ReadAncestry(push.updates), Ancestries)).each
        return list(map(judged, push.updates, histories))

    async def _ask_about(self, address: RemoteAddress, actor: Actor | None, judged: JudgedPush) -> Reason:
        unlisted = [each for each in judged.updates if not each.reason]
        unlisted.sort(key=lambda each: (not each.is_forced, not each.update.deletes))
        acts = [*map(str, unlisted), *(f"option {text!r}" for text in judged.push.options)]
        acts += [str(each) for each in judged.updates if each.reason]
        lines = [line for each in unlisted for line in _commits(each)]
        first = unlisted[0] if unlisted else None
        what = "a push option" if not first else _kind_of(first)
        branch = first.branch if first and len(unlisted) == 1 and not judged.push.options else None
        return await self._ask(address, actor, f"push to {address}: {'; '.join(acts)}", what, branch, lines)

    async def _ask(
        self,
        address: RemoteAddress,
        actor: Actor | None,
        subject: str,
        what: str,
        branch: str | None,
        lines: list[str],
    ) -> Reason:
        grant = hint = ""
        if branch and "*" not in branch and branch.isprintable():
            with suppress(ValueError):  # no rule can name this branch, so a yes holds only once
                remotes.check_push_rule(rule := f"{address.key} {branch}")
                grant, hint = rule, f"{self._names.get(address.key, address.key)} {branch}"
        if len(lines) > _MOST_LINES:
            lines = [*lines[:_MOST_LINES], "… and more"]
        why = Reason("unconfirmed", what)
        return await require_yes(self._context, actor, "push", subject, why, grant, content=lines, hint=hint)

    def _record(
        self,
        address: RemoteAddress,
        actor: Actor | None,
        judged: JudgedUpdate,
        outcome: Outcome,
        reason: Reason | None,
        error: str | None = None,
        allow: str | None = None,
    ) -> None:
        rule = reason or Reason("unconfirmed", _kind_of(judged))
        event = PushEvent(
            address.host, address.port, rule, str(address), *judged.update, judged.is_forced, error, allow
        )
        event.outcome, event.actor = outcome, actor
        self._context.record.add(event)


def _commits(judged: JudgedUpdate) -> Iterator[str]:
    """For the question. A new or deleted ref gets no counts: the server may have its commits anyway."""
    update, (_, added, dropped, counts) = judged.update, judged.history
    if update.creates or update.deletes:
        yield from (f"{'at   ' if not n else 'after'} {line}" for n, line in enumerate(added + dropped))
        return
    for verb, lines, count in (("drops", dropped, counts[1]), ("adds ", added, counts[0])):
        yield from (f"{verb} {line}" for line in lines)
        if count > len(lines):
            yield f"{verb} {count - len(lines):,} more"


def _kind_of(judged: JudgedUpdate) -> str:
    if judged.update.deletes:
        return "a deletion"
    if judged.is_forced:
        return "a forced update"
    if judged.branch:
        return "this branch"
    return "a tag" if judged.update.ref.startswith("refs/tags/") else "this ref"
