"""The real tokens of one agent's sign-ins, and the stand-ins that the agent holds in their place.

A stand-in names a sign-in and one of its tokens, and always stands for the newest. So a session goes on
working when another has refreshed. It keeps a token's prefix, or a JWT's claims, since agents read them.
"""

import json
import os
import re
import time
from typing import Any, NamedTuple

from sandbox.core import versioned
from sandbox.core.gateway.broker.masking import STAND_IN_MARK

VERSION = 1
TOKEN_FIELDS = ("access_token", "refresh_token", "id_token", "raw_key")  # as a provider's reply names them
MOST_SIGN_INS = 32

_STAND_IN = re.compile(STAND_IN_MARK + r"([0-9a-f]{24})-([a-z_]{1,20})-([0-9]{6})\Z")
# What a stand-in keeps of its token: a JWT's header and claims, or a prefix such as `sk-ant-oat01-`.
_SHAPE = re.compile(
    r"(?:e[\w-]++\.e[\w-]++\.(?=[\w-]+\Z)|(?:[a-z]{2,4}[0-9]{0,2}[-_]){1,3}(?=.{12}))?", re.ASCII
)


class StandIn(NamedTuple):
    sign_in: str
    field: str
    refreshes: int  # how many there had been when it was handed out


class VaultEntry(NamedTuple):
    provider: str
    tokens: dict[str, str]
    reply: dict[str, Any]  # the rest of the provider's last one
    refreshes: int
    time: float


def read_stand_in(text: object) -> StandIn | None:
    match = isinstance(text, str) and _STAND_IN.search(text[-80:])
    return StandIn(match[1], match[2], int(match[3])) if match else None


class Vault:
    def __init__(self, path: str) -> None:
        """Raises SandboxError."""

        def build(sign_ins: dict[str, dict[str, Any]]) -> dict[str, VaultEntry]:
            return {name: VaultEntry(**fields) for name, fields in sign_ins.items()}

        self.entries = versioned.load_if_any(path, VERSION, build, "delete it, and sign in again") or {}

    def content(self) -> bytes:
        newest = sorted(self.entries.items(), key=lambda item: item[1].time)[-MOST_SIGN_INS:]
        return json.dumps(
            {"version": VERSION, "sign_ins": {name: each._asdict() for name, each in newest}}
        ).encode()

    def real(self, stand_in: StandIn) -> str | None:
        return entry.tokens.get(stand_in.field) if (entry := self.entries.get(stand_in.sign_in)) else None

    def keep(self, provider: str, reply: dict[str, Any], refreshed: str | None = None) -> str:
        """Returns the sign-in's name. A provider may leave out a token that it has not changed."""
        tokens = {
            field: reply[field]
            for field in TOKEN_FIELDS
            if reply.get(field) and isinstance(reply[field], str)
        }
        name = refreshed or os.urandom(12).hex()
        before = self.entries.get(name, VaultEntry(provider, {}, {}, -1, 0))
        rest = {field: value for field, value in reply.items() if field not in tokens}
        self.entries[name] = VaultEntry(
            provider, before.tokens | tokens, rest, before.refreshes + 1, time.time()
        )
        return name

    def reply_for(self, name: str) -> dict[str, Any]:
        """The provider's last, with stand-ins, and with the time that has passed taken off."""
        entry = self.entries[name]
        reply = dict(entry.reply)
        if isinstance(reply.get("expires_in"), int | float):
            reply["expires_in"] -= int(time.time() - entry.time)
        for field, token in entry.tokens.items():
            shape = match[0] if (match := _SHAPE.match(token)) else ""
            reply[field] = f"{shape}{STAND_IN_MARK}{name}-{field}-{entry.refreshes % 1_000_000:06}"
        return reply
