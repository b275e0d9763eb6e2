"""DNS queries and the resolver's answers (RFC 1035). No I/O, and no compression pointer is followed."""

import struct
from typing import NamedTuple

PORT = 53
REVERSE_ZONES = (".in-addr.arpa", ".ip6.arpa")
TYPE_A, TYPE_AAAA = 1, 28
NO_ERROR, SERVER_FAILURE, NO_SUCH_NAME = 0, 2, 3
TIME_TO_LIVE = 30

_HEADER = struct.Struct("!HHHHHH")
_RESPONSE, _OPCODE, _RECURSION_DESIRED, _RECURSION_AVAILABLE = 0x8000, 0x7800, 0x100, 0x80
_CLASS_INTERNET = 1
_POINTER_TO_QUESTION = 0xC000 | _HEADER.size


class Query(NamedTuple):
    identifier: int
    flags: int
    name: str  # as sent; a dot within a label and any byte outside ASCII are escaped
    type: int
    question: bytes


def parse_query(packet: bytes) -> Query:
    """Raises ValueError for anything but a standard query with one question."""
    try:
        identifier, flags, questions, *_ = _HEADER.unpack_from(packet)
        labels, offset = [], _HEADER.size
        while length := packet[offset]:
            offset += 1 + length
            if length > 63 or offset > _HEADER.size + 254:
                raise ValueError("the name is compressed or too long")
            labels.append(packet[offset - length : offset].replace(b".", b"\\."))
        kind, question_class = struct.unpack_from("!HH", packet, offset + 1)
    except (IndexError, struct.error):
        raise ValueError("the query is cut short") from None
    if flags & (_RESPONSE | _OPCODE) or questions != 1 or question_class != _CLASS_INTERNET:
        raise ValueError("not a standard query")
    name = b".".join(labels).decode("ascii", "backslashreplace")
    return Query(identifier, flags, name, kind, packet[_HEADER.size : offset + 5])


def answer(query: Query, code: int, address: bytes | None = None) -> bytes:
    flags = _RESPONSE | _RECURSION_AVAILABLE | query.flags & _RECURSION_DESIRED | code
    packet = _HEADER.pack(query.identifier, flags, 1, address is not None, 0, 0) + query.question
    if address is None:
        return packet
    return packet + struct.pack(
        "!HHHIH4s", _POINTER_TO_QUESTION, TYPE_A, _CLASS_INTERNET, TIME_TO_LIVE, 4, address
    )
