"""What the observer and the gateway say to each other."""

from typing import NamedTuple

from sandbox.core.ipc.events import Actor


class Served(NamedTuple):
    """To the observer, before the command starts: the gateway's TCP ports on the sandbox's loopback."""

    ports: frozenset[int]


class PortOwner(NamedTuple):
    """To the gateway: what comes from this port of the sandbox is this process's."""

    kind: int  # SOCK_STREAM or SOCK_DGRAM
    port: int
    actor: Actor | None


class Leaving(NamedTuple):
    """To the gateway: a paused `connect` to an address outside. It waits for `Resume`."""

    call: int
    owner: PortOwner
    address: str
    port: int


class Resume(NamedTuple):
    call: int
    error: int  # 0 lets the call go on
