"""What the caller of `run` asks for: the last layer of the policy."""

from collections.abc import Sequence
from typing import NamedTuple

from sandbox.core.policy.model import Level, NetworkMode


class Options(NamedTuple):
    """One field for each option of `sandbox run`."""

    profile: Sequence[str] = ()
    project: str | None = None
    read: Sequence[str] = ()
    write: Sequence[str] = ()
    hide: Sequence[str] = ()
    env: Sequence[str] = ()
    net: NetworkMode | None = None
    allow_host: Sequence[str] = ()
    host_port: Sequence[int] = ()
    publish: Sequence[int] = ()
    allow: Sequence[str] = ()
    ask: Sequence[str] = ()
    deny: Sequence[str] = ()
    observe: Level | None = None
    stage: bool = False
    in_stage: str | None = None  # an earlier staged session, whose stage this run goes on in
    auto: bool = False
    fresh_home: bool = False
    timeout: str | None = None
    memory: str | None = None
    max_processes: int | None = None
    detach: bool = False
    name: str | None = None
    quiet: bool = False
