"""Sockets in other network namespaces.

A process cannot come back from a user namespace, so a small child stays there and makes sockets
on request. Its parent owns that user namespace, and so may bind and configure them.
"""

import errno
import os
import socket
import struct
from contextlib import suppress
from enum import IntEnum

from sandbox.core.linux.libc import checked, libc
from sandbox.core.linux.namespaces import enter_namespace
from sandbox.core.linux.process import close_all_but, install_filter, set_no_new_privs

CLONE_NEWNET = 0x40000000

_REQUEST = struct.Struct("iii")
_SANDBOX_SETTINGS = {
    "ip_unprivileged_port_start": "0",  # a server inside may listen on port 80
    "tcp_max_tw_buckets": "8192",  # each connection has a port to itself, and closed ones must not hold all
}


class NamespaceSide(IntEnum):
    SANDBOX = 0
    GATEWAY = 1  # a new, empty namespace with the same owner


class SocketMaker:
    """Make it before any thread starts. The child ends when this process does."""

    def __init__(self, sandbox_pid: int, seccomp_filter: bytes, with_gateway_side: bool = True) -> None:
        """The child takes the filter once it has its namespaces."""
        self._link, childs_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._child = os.fork()
        if not self._child:
            try:
                close_all_but([childs_end.fileno()])
                _serve(childs_end, sandbox_pid, seccomp_filter, with_gateway_side)
            finally:
                os._exit(0)
        childs_end.close()
        self._reply()

    def fileno(self) -> int:
        """Readable, between requests, only if the child has died."""
        return self._link.fileno()

    def make(self, side: NamespaceSide, family: int, kind: int) -> socket.socket:
        self._link.send(_REQUEST.pack(side, family, kind))
        if not (descriptors := self._reply()):
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        return socket.socket(fileno=descriptors[0])

    def close(self) -> None:
        self._link.close()
        os.waitpid(self._child, 0)

    def _reply(self) -> list[int]:
        data, descriptors, _, _ = socket.recv_fds(self._link, 1, 1)
        if error := data[0] if data else errno.EPIPE:
            raise OSError(error, os.strerror(error))
        return descriptors


def _serve(link: socket.socket, sandbox_pid: int, seccomp_filter: bytes, with_gateway_side: bool) -> None:
    try:
        namespaces = [enter_namespace(sandbox_pid, "net")]
        if with_gateway_side:
            namespaces.append(_add_gateway_side())
        set_no_new_privs()
        install_filter(seccomp_filter)
    except OSError as error:
        link.send(bytes([error.errno or errno.EIO]))
        return
    link.send(b"\0")
    while request := link.recv(_REQUEST.size):
        side, family, kind = _REQUEST.unpack(request)
        try:
            checked(libc.setns(namespaces[side], CLONE_NEWNET))
            with socket.socket(family, kind) as made:
                socket.send_fds(link, [b"\0"], [made.fileno()])
        except OSError as error:
            link.send(bytes([error.errno or errno.EIO]))


def _add_gateway_side() -> int:
    for name, value in _SANDBOX_SETTINGS.items():
        # In a container, /proc/sys may be read-only.
        with suppress(OSError), open(f"/proc/sys/net/ipv4/{name}", "w") as setting:
            setting.write(value)
    checked(libc.unshare(CLONE_NEWNET))
    return os.open("/proc/self/ns/net", os.O_RDONLY)
