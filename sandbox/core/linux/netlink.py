"""Sends an rtnetlink(7) request that pyroute2 has compiled, and waits for the kernel's answer."""

import os
import socket
import struct

_NLMSG_ERROR = 2  # also the acknowledgement, with an error of 0
_NLMSGHDR_AND_ERROR = struct.Struct("=IHHIIi")


def request(route_socket: socket.socket, compiled: bytes) -> None:
    """It acts on the network namespace in which the socket was made."""
    route_socket.send(compiled)
    kind = None
    while kind != _NLMSG_ERROR:
        _, kind, _, _, _, error = _NLMSGHDR_AND_ERROR.unpack_from(route_socket.recv(1 << 16))
    if error:
        raise OSError(-error, os.strerror(-error))
