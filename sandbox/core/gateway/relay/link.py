"""The sandbox's only interface: a veth pair that ends in an empty namespace of the gateway's.

There every address is local and nothing is forwarded, so a packet can reach only the relay's
listeners. They share no port with the sandbox, whose own servers may listen where they like.

pyroute2 takes longer to import than a launch takes. The requests are the same in every session, so it
compiles them once, and they are kept as the seccomp filters are.
"""

import os
import socket
from contextlib import closing
from typing import Any

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.ipc.messages import LinkRequest
from sandbox.core.linux import netlink
from sandbox.core.linux.network_namespace import NamespaceSide, SocketMaker
from sandbox.core.policy.cache import remembered

SANDBOX_ADDRESSES = {socket.AF_INET: "198.18.0.1", socket.AF_INET6: "fd73:616e:6462::1"}
_LOOPBACK, _SANDBOX_END, _GATEWAY_END = 1, 100, 101  # interface indexes
_NAMESPACE_FD = 0  # where the sandbox's network namespace is open while the pair is made
_IFF_NOARP, _IFA_F_NODAD, _RT_TABLE_LOCAL = 0x80, 0x2, 255


def link_requests(folders: Folders) -> list[LinkRequest]:
    return [
        LinkRequest(in_sandbox, optional, bytes.fromhex(compiled))
        for in_sandbox, optional, compiled in remembered(folders, b"link", _compile)
    ]


def _compile() -> list[tuple[bool, bool, str]]:
    from pyroute2 import IPBatch

    steps: list[tuple[bool, bool, str]] = []

    def step(side: NamespaceSide, kind_of: str, command: str, optional: bool = False, **fields: Any) -> None:
        batch.reset()
        getattr(batch, kind_of)(command, **fields)
        steps.append((side == NamespaceSide.SANDBOX, optional, bytes(batch.batch).hex()))

    sandbox, gateway = NamespaceSide.SANDBOX, NamespaceSide.GATEWAY
    with closing(IPBatch()) as batch:
        # Both ends have one hardware address and no ARP, so every frame is for the other end.
        no_arp: dict[str, Any] = {"flags": _IFF_NOARP, "change": _IFF_NOARP}
        both: dict[str, Any] = {"IFLA_IFNAME": "eth0", "IFLA_ADDRESS": "02:00:00:00:00:01", "IFLA_MTU": 65535}
        peer = {"index": _SANDBOX_END, **no_arp, "attrs": [*both.items(), ("IFLA_NET_NS_FD", _NAMESPACE_FD)]}
        veth = [("IFLA_INFO_KIND", "veth"), ("IFLA_INFO_DATA", {"attrs": [("VETH_INFO_PEER", peer)]})]
        step(gateway, "link", "add", index=_GATEWAY_END, IFLA_LINKINFO={"attrs": veth}, **no_arp, **both)
        for side, index in ((gateway, _LOOPBACK), (gateway, _GATEWAY_END), (sandbox, _SANDBOX_END)):
            step(side, "link", "set", index=index, state="up")
        # The kernel acts on a new carrier in the background, or at once when the link is read.
        step(gateway, "link", "get", index=_GATEWAY_END)
        for family, address in SANDBOX_ADDRESSES.items():
            optional = family == socket.AF_INET6  # the kernel may have no IPv6, and names need none
            anywhere, bits = ("::/0", 128) if optional else ("0.0.0.0/0", 32)
            local: dict[str, Any] = {"optional": optional, "family": family, "table": _RT_TABLE_LOCAL}
            step(gateway, "route", "add", dst=anywhere, oif=_LOOPBACK, type="local", scope="host", **local)
            step(gateway, "route", "add", dst=f"{address}/{bits}", oif=_GATEWAY_END, scope="link", **local)
            step(
                sandbox,
                "addr",
                "add",
                optional,
                index=_SANDBOX_END,
                address=address,
                prefixlen=bits,
                flags=_IFA_F_NODAD,
            )
            step(
                sandbox, "route", "add", optional, family=family, dst=anywhere, oif=_SANDBOX_END, scope="link"
            )
            # On a kernel without routing rules, the gateway's "port unreachable" refuses UDP instead.
            step(
                sandbox, "rule", "add", True, family=family, action="unreachable", ip_proto=socket.IPPROTO_UDP
            )
    return steps


def lay_link(maker: SocketMaker, sandbox_pid: int, requests: list[LinkRequest]) -> None:
    with (
        maker.make(NamespaceSide.SANDBOX, socket.AF_NETLINK, socket.SOCK_RAW) as sandbox,
        maker.make(NamespaceSide.GATEWAY, socket.AF_NETLINK, socket.SOCK_RAW) as gateway,
        open(f"/proc/{sandbox_pid}/ns/net", "rb") as namespace,
    ):
        os.dup2(namespace.fileno(), _NAMESPACE_FD)
        for in_sandbox, optional, compiled in requests:
            try:
                netlink.request(sandbox if in_sandbox else gateway, compiled)
            except OSError as error:
                if not optional:
                    raise SandboxError(
                        f"cannot give the sandbox a network interface ({error.strerror}); "
                        "load the kernel's veth module (sudo modprobe veth), or use --net none"
                    ) from None
