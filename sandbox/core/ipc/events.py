"""Events as they are produced. docs/events.md describes them as they are stored."""

import time
from typing import Any, ClassVar, Literal, NamedTuple

from msgspec import Struct, field

from sandbox.core.policy.reasons import Reason
from sandbox.core.walls.mounts import Area

EventKind = Literal["process", "file", "network", "policy", "session"]
Outcome = Literal["done", "blocked", "failed", "unconfirmed"]
FileAction = Literal["create", "write", "delete", "rename", "mkdir", "link", "attributes", "read"]
About = Literal["command", "host", "remote", "push", "request", "link"]
Grantable = Literal[About, "read", "write", "publish", "host port"]
CheckpointKind = Literal["start", "prompt", "command", "manual"]
Reply = Literal["once", "session", "always", "no"]


class Actor(NamedTuple):
    exec_number: int  # the observer's, of the exec that the process descends from
    pid: int  # inside the sandbox
    program: str


class _EventBase(Struct, kw_only=True, tag=True, omit_defaults=True, gc=False):
    kind: ClassVar[EventKind]
    time_ns: int = field(default_factory=time.time_ns)
    outcome: Outcome = "done"
    actor: Actor | None = None

    def details(self) -> dict[str, Any]:
        """Its own fields, as they are stored. An optional one is left out while it is None."""
        names = self.__struct_fields__[: -len(_EventBase.__struct_fields__)]
        required = len(self.__struct_fields__) - len(self.__struct_defaults__)
        return {
            name: str(value) if isinstance(value, Reason) else value
            for index, name in enumerate(names)
            if name != "action" and ((value := getattr(self, name)) is not None or index < required)
        }


class FileEvent(_EventBase):
    kind = "file"
    action: FileAction
    path: str
    area: Area
    rule: Reason | None = None
    target: str | None = None
    symbolic: bool | None = None
    exchange: Literal[True] | None = None
    folder: Literal[True] | None = None
    moved_to: str | None = None
    found: Literal["closing pass"] | None = None
    replaced: Literal[True] | None = None
    held: Literal[True] | None = None  # with the outcome `blocked`: it took effect inside only


class Exec(_EventBase):
    """Its actor is the new process itself."""

    kind, action = "process", "exec"
    argv: list[str]
    cwd: str
    parent: int | None  # an exec's number
    rule: Reason | None = None


class Exit(_EventBase):
    kind, action = "process", "exit"
    status: int | None


class NetworkEvent(_EventBase):
    kind = "network"
    action: Literal["resolve", "connect", "close", "listen"]
    host: str | None = None
    port: int | None = None
    rule: Reason | None = None
    address: str | None = None
    path: str | None = None  # of a unix socket
    inbound: Literal[True] | None = None
    sent: int | None = None
    received: int | None = None
    error: str | None = None
    allow: str | None = None  # the flag that would lift a refusal


class BrokerRequest(_EventBase):
    kind, action = "network", "request"
    host: str
    port: int
    rule: Reason
    method: str | None
    path: str | None
    status: int | None
    error: str | None = None
    allow: str | None = None


class PushEvent(_EventBase):
    """One update of a ref."""

    kind, action = "network", "push"
    host: str
    port: int | None
    rule: Reason
    remote: str  # its address
    ref: str
    old: str
    new: str
    forced: bool
    error: str | None = None
    allow: str | None = None


class Signing(_EventBase):
    kind, action = "session", "sign"
    object: Literal["commit", "tag"] | None
    subject: str
    error: str | None = None


class DoorUsed(_EventBase):
    kind, action = "session", "desktop"
    door: Literal["link", "paste"]
    subject: str  # the link's host, or the image's type


class Ask(_EventBase):
    kind, action = "policy", "ask"
    request: int
    about: About
    subject: str
    rule: Reason
    cwd: str | None = None


class AskAnswered(_EventBase):
    kind, action = "policy", "answer"
    request: int
    about: About
    subject: str
    rule: Reason
    answer: Reply
    message: str
    by: str | None


class RuleChange(_EventBase):
    kind = "policy"
    action: Literal["grant", "revoke"]
    about: Grantable
    subject: str
    rule: Reason


class Reload(_EventBase):
    kind, action = "policy", "reload"
    message: str
    restart: list[str]


class SessionStart(_EventBase):
    kind, action = "session", "start"
    command: list[str]
    cwd: str
    project: str
    observe: str
    agent: dict[str, Any]
    stage: str | None
    plan: dict[str, Any]
    network: list[str]
    commands: dict[str, str | list[str]]
    layers: list[str]
    originals_budget: int
    watches_secrets: bool = True


class SessionEnd(_EventBase):
    kind, action = "session", "end"
    status: int
    reason: str
    message: str | None
    cpu: float
    peak_memory: int


class CheckpointEvent(_EventBase):
    kind, action = "session", "checkpoint"
    number: int
    trigger: CheckpointKind
    label: str


class MaskUsed(_EventBase):
    """A commit may hold the mask of a hidden path in place of the real thing."""

    kind, action = "session", "mask"
    path: str
    use: Literal["committed"]
    rule: Reason
    commit: str


class SecretAttempt(_EventBase):
    """It got nothing: the path is hidden or absent."""

    kind, action = "session", "secret"
    path: str
    use: Literal["opened", "walked", "named", "mentioned"]
    rule: Reason
    inferred: bool  # the actor is a guess among the processes that were running


class Gap(_EventBase):
    """Says what the record lacks, and how much where that is known."""

    kind, action = "session", "gap"
    missed: str
    count: int | None


Event = (
    FileEvent | Exec | Exit | NetworkEvent | BrokerRequest | Ask | AskAnswered | RuleChange | Reload
    | SessionStart | SessionEnd | CheckpointEvent | MaskUsed | Gap | PushEvent | Signing | DoorUsed
    | SecretAttempt
)  # fmt: skip
