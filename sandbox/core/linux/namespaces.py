"""setns(2), into a namespace of the sandbox."""

import fcntl
import os

from sandbox.core.linux.descriptors import closing_fd
from sandbox.core.linux.libc import checked, libc

_NS_GET_USERNS = 0xB701
_CLONE_NEWNS = 0x20000


def enter_namespace(pid: int, kind: str) -> int:
    """Through the user namespace that owns it, from which there is no way back. Returns its descriptor."""
    namespace = enter_owner_of(pid, kind)
    enter(namespace)
    return namespace


def enter_owner_of(pid: int, kind: str) -> int:
    """The first half of `enter_namespace`."""
    namespace = os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY)
    with closing_fd(fcntl.ioctl(namespace, _NS_GET_USERNS)) as owner:
        if not os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):
            enter(owner)
    return namespace


def enter(namespace: int) -> None:
    checked(libc.setns(namespace, 0))


def unshare_mounts() -> None:
    checked(libc.unshare(_CLONE_NEWNS))
