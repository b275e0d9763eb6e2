"""setns(2), into a namespace of the sandbox."""

import fcntl
import os

from sandbox.core.linux.libc import checked, libc

_NS_GET_USERNS = 0xB701


def enter_namespace(pid: int, kind: str) -> int:
    """Through the user namespace that owns it, from which there is no way back. Returns its descriptor."""
    namespace = os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY)
    owner = fcntl.ioctl(namespace, _NS_GET_USERNS)
    if not os.path.samestat(os.fstat(owner), os.stat("/proc/self/ns/user")):
        checked(libc.setns(owner, 0))
    checked(libc.setns(namespace, 0))
    return namespace
