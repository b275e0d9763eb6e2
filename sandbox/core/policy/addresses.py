"""What kind of place an IP address leads to.

The tables are spelled out because `ipaddress.is_global` differs between Python releases.
"""

from functools import cache, lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Literal

Address = IPv4Address | IPv6Address
Range = IPv4Network | IPv6Network
AddressScope = Literal["public", "private", "link-local", "loopback", "multicast"]

# Inside the sandbox, names resolve to addresses from this range (RFC 2544 reserves it for benchmarks).
SYNTHETIC = IPv4Network("198.18.0.0/15")

# The first row that holds an address decides.
_SCOPES: tuple[tuple[AddressScope, str], ...] = (
    ("loopback", "127.0.0.0/8 0.0.0.0/8 ::/127"),
    ("link-local", "169.254.0.0/16 fe80::/10"),
    # Cloud metadata services that live outside the link-local ranges.
    ("link-local", "100.100.100.200/32 168.63.129.16/32 192.0.0.192/32 fd00:ec2::/32 fd20:ce::254/128"),
    ("multicast", "224.0.0.0/4 255.255.255.255/32 ff00::/8"),
    ("private", "10.0.0.0/8 100.64.0.0/10 172.16.0.0/12 192.168.0.0/16 198.18.0.0/15 240.0.0.0/4"),
    ("private", "192.0.0.0/24 192.0.2.0/24 198.51.100.0/24 203.0.113.0/24 2001::/23 2001:db8::/32 3fff::/20"),
    ("public", "0.0.0.0/0 2000::/3"),
)
_NAT64_PREFIX = bytes.fromhex("0064ff9b") + bytes(8)


@lru_cache(256)
def parse_address(text: str) -> Address:
    """An IPv4-mapped address is the IPv4 address. Raises ValueError."""
    address = ip_address(text.partition("%")[0])
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address


def carried(address: Address) -> Address:
    """The IPv4 address at which a NAT64 or 6to4 address ends, or else the address itself."""
    if isinstance(address, IPv4Address):
        return address
    if address.packed.startswith(_NAT64_PREFIX):
        return IPv4Address(address.packed[12:])
    return address.ipv4_mapped or address.sixtofour or address


@lru_cache(256)
def scope_of(address: Address) -> AddressScope:
    address = carried(address)
    return next((scope for scope, network in _scope_table() if address in network), "private")


@cache
def _scope_table() -> list[tuple[AddressScope, Range]]:
    return [(scope, ip_network(text)) for scope, texts in _SCOPES for text in texts.split()]
