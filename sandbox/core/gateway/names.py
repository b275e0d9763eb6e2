"""Which synthetic address stands for which name."""

from collections import OrderedDict
from ipaddress import IPv4Address
from itertools import count

from sandbox.core.policy.addresses import SYNTHETIC, Address
from sandbox.core.policy.hosts import Host

MAX_NAMES = 16384
_FIRST = 2  # after the network's address and the sandbox's own


class Names:
    """Forgets the name that was used longest ago. An address is only a label: every connection is judged."""

    def __init__(self) -> None:
        self._addresses: OrderedDict[str, IPv4Address] = OrderedDict()
        self._names: dict[Address, str] = {}
        self._unused = (SYNTHETIC[_FIRST + n % (SYNTHETIC.num_addresses - _FIRST - 1)] for n in count())

    def address_of(self, name: str) -> IPv4Address:
        if name not in self._addresses:
            if len(self._addresses) == MAX_NAMES:
                del self._names[self._addresses.popitem(last=False)[1]]
            address = next(each for each in self._unused if each not in self._names)
            self._addresses[name], self._names[address] = address, name
        self._addresses.move_to_end(name)
        return self._addresses[name]

    def host_at(self, address: Address) -> Host:
        if (name := self._names.get(address)) is None:
            return address
        self._addresses.move_to_end(name)
        return name
