"""The gateway's events, and the processes to which they belong."""

import asyncio
from collections.abc import Callable
from typing import Literal

from sandbox.core.ipc.events import Actor, Event, NetworkEvent
from sandbox.core.policy.addresses import SYNTHETIC
from sandbox.core.policy.hosts import Host, rule_for
from sandbox.core.policy.reasons import Reason

GAVE_UP = Reason("asked", "the client gave up before the answer")

_BATCH_SECONDS = 0.02
_BATCH_SIZE = 256
_LIFTED_BY_A_RULE = ("not listed", "no network", "private address", "own address", "asked")


class Refused(Exception):
    """Ends one connection. `host` is the name to record, where the client claimed another."""

    def __init__(self, reason: Reason, host: str | None = None) -> None:
        self.reason = reason
        self.host = host


class NetworkRecord:
    def __init__(self, send: Callable[[list[Event]], None]) -> None:
        self._send = send
        self._batch: list[Event] = []

    def add(self, event: Event) -> None:
        if not self._batch:
            asyncio.get_running_loop().call_later(_BATCH_SECONDS, self.flush)
        self._batch.append(event)
        if len(self._batch) >= _BATCH_SIZE:
            self.flush()

    def refusal(self, actor: Actor | None, host: Host, port: int | None, reason: Reason) -> None:
        """Of a connection or, with no port, of a lookup. Names the flag that would allow it, if one would."""
        is_named = isinstance(host, str) or host not in SYNTHETIC
        allow = (
            f"--allow-host {rule_for(host, port)}" if is_named and reason.kind in _LIFTED_BY_A_RULE else None
        )
        action: Literal["resolve", "connect"] = "resolve" if port is None else "connect"
        self.add(NetworkEvent(action, str(host), port, reason, allow=allow, outcome="blocked", actor=actor))

    def flush(self) -> None:
        """Blocks while the recorder is behind, which slows a flood instead of losing its record."""
        batch, self._batch = self._batch, []
        if batch:
            self._send(batch)
