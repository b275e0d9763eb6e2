"""The gateway's events, and the processes to which they belong."""

import asyncio
from collections.abc import Callable
from typing import Any

from sandbox.core.ipc.events import Actor, Event, Outcome, event
from sandbox.core.policy.addresses import SYNTHETIC
from sandbox.core.policy.hosts import NETWORK_OFF, NOT_LISTED, Host, rule_for

GAVE_UP = "asked: the client gave up before the answer"

_BATCH_SECONDS = 0.02
_BATCH_SIZE = 256
_LIFTED_BY_A_RULE = {NOT_LISTED, NETWORK_OFF.rule, "private address", "the host's own address"}


class Refused(Exception):
    """Ends one connection. `host` is the name to record, where the client claimed another."""

    def __init__(self, rule: str, host: str | None = None) -> None:
        self.rule = rule
        self.host = host


class NetworkRecord:
    def __init__(self, send: Callable[[list[Event]], None]) -> None:
        self._send = send
        self._batch: list[Event] = []

    def add(self, action: str, outcome: Outcome, actor: Actor | None, host: Host, **fields: Any) -> None:
        if not self._batch:
            asyncio.get_running_loop().call_later(_BATCH_SECONDS, self.flush)
        self._batch.append(event("network", action, outcome, actor, host=str(host), **fields))
        if len(self._batch) >= _BATCH_SIZE:
            self.flush()

    def refusal(self, actor: Actor | None, host: Host, port: int | None, rule: str) -> None:
        """Of a connection or, with no port, of a lookup. Names the flag that would allow it, if one would."""
        fields: dict[str, Any] = {"rule": rule} | ({} if port is None else {"port": port})
        liftable = rule in _LIFTED_BY_A_RULE or rule.startswith("asked: ")
        if liftable and (isinstance(host, str) or host not in SYNTHETIC):
            fields["allow"] = f"--allow-host {rule_for(host, port)}"
        self.add("resolve" if port is None else "connect", "blocked", actor, host, **fields)

    def flush(self) -> None:
        """Blocks while the recorder is behind, which slows a flood instead of losing its record."""
        batch, self._batch = self._batch, []
        if batch:
            self._send(batch)
