"""What the supervisor and its workers (observer, recorder, gateway) say to each other.

A list of `Event`s may be sent to the recorder by any of them.
"""

import os
from typing import Literal, NamedTuple

from sandbox.core.ipc.events import Actor
from sandbox.core.policy.model import Policy, Verdict


class Entered(NamedTuple):
    """To a worker: the sandbox is built, and its command waits until every worker is `Ready`."""

    init_pid: int  # of the sandbox's first process, as the host numbers it

    def open_root(self) -> int:
        return os.open(f"/proc/{self.init_pid}/root", os.O_PATH)


class Ready(NamedTuple):
    pass


class Finish(NamedTuple):
    """To a worker: the tree has ended. Send what is left to the recorder, and return."""


class Ended(NamedTuple):
    """To the recorder: the tree is gone. `reason` is None if the session was interrupted."""

    status: int
    reason: str | None
    message: str | None
    cpu: float = 0
    peak_memory: int = 0


class Failed(NamedTuple):
    """From a worker that cannot go on. The session ends with this message."""

    message: str


class Question(NamedTuple):
    """To the supervisor, which sends back an `Answered` with the same number, perhaps at once."""

    number: int
    kind: Literal["command", "host"]
    subject: str  # a command line, or host:port
    verdict: Verdict  # the rule that asks
    grant: str  # the rule that a lasting yes adds to `commands.allow` or `network.allow`
    actor: Actor | None  # who started it


class Answered(NamedTuple):
    number: int
    allowed: bool
    reason: str  # such as "allowed once" or "nobody is attached"


class Withdrawn(NamedTuple):
    """To the supervisor: the process that asked is gone, or a changed policy gives `verdict`."""

    number: int
    verdict: Verdict | None = None


class PolicyChanged(NamedTuple):
    """To the observer and the gateway, after a grant, a revocation or a reload."""

    policy: Policy
