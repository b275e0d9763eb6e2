"""What a worker does to itself before the command runs. bwrap/workers.toml has the lists."""

import resource
from collections.abc import Iterable
from typing import NamedTuple

from sandbox.core.linux import landlock
from sandbox.core.linux.process import install_filter, set_no_new_privs


class Confinement(NamedTuple):
    seccomp_filter: bytes
    # Each path with its Landlock rights. None for a worker that must look into the sandbox's processes:
    # Landlock bars a process from the memory, and the links in /proc, of any outside its own domain.
    paths: list[tuple[str, int]] | None = None


def confine(confinement: Confinement, readable: Iterable[int] = ()) -> None:
    """The process must have one thread. `readable` are further folders, by descriptor."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    set_no_new_privs()
    if confinement.paths is not None:
        landlock.restrict_self([*confinement.paths, *((fd, landlock.READ) for fd in readable)])
    install_filter(confinement.seccomp_filter)
