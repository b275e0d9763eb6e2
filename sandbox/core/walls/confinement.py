"""What a worker does to itself before the command runs. bwrap/workers.toml has the lists."""

import resource
from collections.abc import Iterable
from typing import NamedTuple

from sandbox.core.linux import landlock
from sandbox.core.linux.process import install_filter, kill, pidfd_open, set_no_new_privs

_inits: list[int] = []  # once confined, a worker can end the tree only through this pidfd


class Confinement(NamedTuple):
    seccomp_filter: bytes
    # Each path with its Landlock rights. None for a worker that must look into the sandbox's processes:
    # Landlock bars a process from the memory, and the links in /proc, of any outside its own domain.
    paths: list[tuple[str, int]] | None = None


def confine(confinement: Confinement, init_pid: int, readable: Iterable[int] = ()) -> None:
    """The process must have one thread. `readable` are further folders, by descriptor."""
    _inits.append(pidfd_open(init_pid))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    set_no_new_privs()
    if confinement.paths is not None:
        landlock.restrict_self([*confinement.paths, *((fd, landlock.READ) for fd in readable)])
    install_filter(confinement.seccomp_filter)


def kill_init() -> None:
    """The whole tree goes with it. Until just after its release, it would outlive bubblewrap."""
    for pidfd in _inits:
        kill(pidfd)
