"""What a fuzz target is, and the ways of cutting and growing an input that targets share."""

import random
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple


class FuzzTarget(NamedTuple):
    # Takes any bytes. It catches only its parser's own error, and asserts what must hold of a result.
    check: Callable[[bytes], None]
    seeds: Callable[[], list[bytes]]
    limit: int  # the most bytes that the product hands to the parser
    timeout: int = 10  # seconds by the clock, for one input of that size


def pieces(data: bytes) -> Iterator[bytes]:
    """The data as a socket might deliver it, at times byte by byte. The same data is always cut alike."""
    chance = random.Random(zlib.crc32(data))
    longest, position = chance.choice([1, 3, 20, 500]), 0
    while position < len(data):
        size = 1 + int(chance.random() * longest)
        yield data[position : position + size]
        position += size


def inflated(data: bytes, limit: int) -> bytes:
    """Repeats one short stretch until the input has `limit` bytes, which shows work that is not linear."""
    if not data:
        return data
    chance = random.Random(zlib.crc32(data))
    start = chance.randrange(len(data))
    end = start + chance.choice([1, 1, 2, 3, 4, 5, 6, 8, 12, 16, 32, 64, len(data)])
    stretch = data[start:end]
    return data[:start] + stretch * max((limit - len(data)) // len(stretch), 1) + data[end:]
