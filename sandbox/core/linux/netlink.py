"""The few rtnetlink(7) requests that the gateway makes. pyroute2 takes longer to import than a launch."""

import os
import socket
import struct
from collections.abc import Iterator

RTM_NEWLINK, RTM_GETLINK, RTM_NEWADDR, RTM_GETADDR, RTM_NEWROUTE, RTM_NEWRULE = 16, 18, 20, 22, 24, 32
NLM_F_REQUEST, NLM_F_ACK, NLM_F_DUMP, NLM_F_CREATE = 0x1, 0x4, 0x300, 0x400
NLMSG_ERROR, NLMSG_DONE = 2, 3
IFF_UP, IFF_NOARP = 0x1, 0x80
IFLA_ADDRESS, IFLA_IFNAME, IFLA_MTU, IFLA_LINKINFO, IFLA_NET_NS_PID = 1, 3, 4, 18, 19
IFLA_INFO_KIND, IFLA_INFO_DATA, VETH_INFO_PEER = 1, 2, 1
IFA_ADDRESS, IFA_LOCAL, IFA_F_NODAD = 1, 2, 0x2
RTA_DST, RTA_OIF, RTPROT_STATIC = 1, 4, 4
RT_TABLE_MAIN, RT_TABLE_LOCAL = 254, 255
RT_SCOPE_LINK, RT_SCOPE_HOST = 253, 254
RTN_UNICAST, RTN_LOCAL = 1, 2
FRA_IP_PROTO, FR_ACT_UNREACHABLE = 22, 7

_HEADER = struct.Struct("=IHHII")
_LINK = struct.Struct("=BxHiII")
_ADDRESS = struct.Struct("=BBBBI")
_ROUTE = struct.Struct("=BBBBBBBBI")  # a rule's header has the same layout


class Netlink:
    """Acts on the network namespace in which its socket was made. Addresses are packed bytes."""

    def __init__(self, route_socket: socket.socket) -> None:
        self._socket = route_socket

    def add_veth(self, name: str, index: int, peer_index: int, peer_pid: int, mtu: int) -> None:
        """The peer appears in the namespace of `peer_pid`.

        Both ends have one hardware address and no ARP, so every frame is for the other end.
        """
        common = (
            _attribute(IFLA_IFNAME, name.encode() + b"\0")
            + _attribute(IFLA_ADDRESS, b"\x02\0\0\0\0\x01")
            + _number(IFLA_MTU, mtu)
        )
        peer = (
            _LINK.pack(0, 0, peer_index, IFF_NOARP, IFF_NOARP) + common + _number(IFLA_NET_NS_PID, peer_pid)
        )
        info = _attribute(IFLA_INFO_KIND, b"veth") + _attribute(
            IFLA_INFO_DATA, _attribute(VETH_INFO_PEER, peer)
        )
        link = _LINK.pack(0, 0, index, IFF_NOARP, IFF_NOARP) + common + _attribute(IFLA_LINKINFO, info)
        self._request(RTM_NEWLINK, NLM_F_CREATE, link)

    def set_up(self, index: int) -> None:
        self._request(RTM_NEWLINK, 0, _LINK.pack(0, 0, index, IFF_UP, IFF_UP))

    def settle(self, index: int) -> None:
        """The kernel acts on a new carrier in the background, or at once when the link is read."""
        self._request(RTM_GETLINK, 0, _LINK.pack(0, 0, index, 0, 0))

    def add_address(self, index: int, address: bytes) -> None:
        header = _ADDRESS.pack(_family(address), len(address) * 8, IFA_F_NODAD, 0, index)
        self._request(RTM_NEWADDR, NLM_F_CREATE, header + _attribute(IFA_LOCAL, address))

    def add_route(self, index: int, address: bytes, prefix: int, table: int, kind: int = RTN_UNICAST) -> None:
        scope = RT_SCOPE_HOST if kind == RTN_LOCAL else RT_SCOPE_LINK
        header = _ROUTE.pack(_family(address), prefix, 0, 0, table, RTPROT_STATIC, scope, kind, 0)
        self._request(
            RTM_NEWROUTE, NLM_F_CREATE, header + _attribute(RTA_DST, address) + _number(RTA_OIF, index)
        )

    def make_unreachable(self, family: int, protocol: int) -> None:
        """Local addresses stay reachable, because the kernel's own rule for them comes first."""
        header = _ROUTE.pack(family, 0, 0, 0, 0, 0, 0, FR_ACT_UNREACHABLE, 0)
        self._request(RTM_NEWRULE, NLM_F_CREATE, header + _attribute(FRA_IP_PROTO, bytes([protocol])))

    def addresses(self) -> set[bytes]:
        found = set()
        for body in self._request(RTM_GETADDR, NLM_F_DUMP, bytes(_ADDRESS.size)):
            attributes = dict(_parts(body[_ADDRESS.size :], struct.Struct("=HH")))
            found.add(attributes.get(IFA_LOCAL) or attributes.get(IFA_ADDRESS, b""))
        return found

    def _request(self, kind: int, flags: int, body: bytes) -> list[bytes]:
        flags |= NLM_F_REQUEST | NLM_F_ACK
        self._socket.send(_HEADER.pack(_HEADER.size + len(body), kind, flags, 0, 0) + body)
        replies: list[bytes] = []
        while True:
            for reply_kind, reply in _parts(self._socket.recv(1 << 16), _HEADER):
                if reply_kind not in (NLMSG_ERROR, NLMSG_DONE):
                    replies.append(reply)
                elif error := -struct.unpack_from("=i", reply)[0]:
                    raise OSError(error, os.strerror(error))
                else:
                    return replies


def own_addresses() -> set[bytes]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as route_socket:
        return Netlink(route_socket).addresses()


def _family(address: bytes) -> int:
    return socket.AF_INET if len(address) == 4 else socket.AF_INET6


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _number(kind: int, value: int) -> bytes:
    return _attribute(kind, struct.pack("=I", value))


def _parts(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    """Messages and attributes alike begin with their length and type, and are padded to four bytes."""
    offset = 0
    while offset < len(data):
        length, kind = header.unpack_from(data, offset)[:2]
        yield kind, data[offset + header.size : offset + length]
        offset += (length + 3) & ~3
