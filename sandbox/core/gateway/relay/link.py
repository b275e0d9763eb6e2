"""The sandbox's only interface: a veth pair that ends in an empty namespace of the gateway's.

There every address is local and nothing is forwarded, so a packet can reach only the relay's
listeners. They share no port with the sandbox, whose own servers may listen where they like.
"""

import socket
from contextlib import suppress
from ipaddress import IPv6Address

from sandbox.core.errors import SandboxError
from sandbox.core.linux.netlink import RT_TABLE_LOCAL, RT_TABLE_MAIN, RTN_LOCAL, Netlink
from sandbox.core.linux.network_namespace import NamespaceSide, SocketMaker
from sandbox.core.policy.addresses import SYNTHETIC

SANDBOX_ADDRESSES = (SYNTHETIC[1], IPv6Address("fd73:616e:6462::1"))

_LOOPBACK, _SANDBOX_END, _GATEWAY_END = 1, 100, 101
_MTU = 65535


def lay_link(maker: SocketMaker, sandbox_pid: int) -> None:
    with (
        maker.make(NamespaceSide.SANDBOX, socket.AF_NETLINK, socket.SOCK_RAW) as sandbox_socket,
        maker.make(NamespaceSide.GATEWAY, socket.AF_NETLINK, socket.SOCK_RAW) as gateway_socket,
    ):
        sandbox, gateway = Netlink(sandbox_socket), Netlink(gateway_socket)
        try:
            gateway.add_veth("eth0", _GATEWAY_END, _SANDBOX_END, sandbox_pid, _MTU)
        except OSError as error:
            raise SandboxError(
                f"cannot give the sandbox a network interface ({error.strerror}); "
                "load the kernel's veth module (sudo modprobe veth), or use --net none"
            ) from None
        gateway.set_up(_LOOPBACK)
        gateway.set_up(_GATEWAY_END)
        sandbox.set_up(_SANDBOX_END)
        gateway.settle(_GATEWAY_END)
        _route(sandbox, gateway, socket.AF_INET, SANDBOX_ADDRESSES[0].packed)
        with suppress(OSError):  # The kernel may have no IPv6. Names need none.
            _route(sandbox, gateway, socket.AF_INET6, SANDBOX_ADDRESSES[1].packed)


def _route(sandbox: Netlink, gateway: Netlink, family: int, address: bytes) -> None:
    anywhere = bytes(len(address))
    gateway.add_route(_LOOPBACK, anywhere, 0, RT_TABLE_LOCAL, RTN_LOCAL)
    gateway.add_route(_GATEWAY_END, address, len(address) * 8, RT_TABLE_LOCAL)
    sandbox.add_address(_SANDBOX_END, address)
    sandbox.add_route(_SANDBOX_END, anywhere, 0, RT_TABLE_MAIN)
    # On a kernel without routing rules, the gateway's "port unreachable" refuses UDP instead.
    with suppress(OSError):
        sandbox.make_unreachable(family, socket.IPPROTO_UDP)
