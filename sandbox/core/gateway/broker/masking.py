"""Keeps secrets out of a stream that arrives in pieces. No I/O."""

import base64
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import quote_from_bytes

SHORTEST_SECRET = 8  # local models take placeholders such as `x`, and masking those would mangle text
STAND_IN_MARK = "sandbox-stand-in-"  # in every text that the sandbox holds in place of a secret
STAND_IN_ENDING = f"{STAND_IN_MARK}key"


class Masker:
    """Replaces each key with as many asterisks, so that lengths and frames stay valid.

    A piece that ends with the start of a key is held back until the next one settles it.
    The first `harmless` bytes of such a start go out at once, for WebSockets, whose frames cannot wait.
    """

    def __init__(self, keys: Iterable[bytes], harmless: int = 0) -> None:
        self._keys = sorted(filter(None, keys), key=len, reverse=True)  # one may hold another
        self._harmless = harmless
        self._tail = b""
        self._passed = 0  # how much of the tail has gone out

    @classmethod
    def of(cls, secrets: Iterable[str], harmless: int = 0) -> "Masker":
        return cls({each for secret in secrets for each in spellings(secret)}, harmless)

    def whole(self, data: bytes) -> bytes:
        for key in self._keys:
            data = data.replace(key, b"*" * len(key))
        return data

    def feed(self, data: bytes) -> bytes:
        text = self.whole(self._tail + data)
        start = min((_start_of(key, text) for key in self._keys), default=len(text))
        end = max(self._passed, min(len(text), start + self._harmless))
        released = text[self._passed : end]
        self._tail, self._passed = text[start:], end - start
        return released

    def flush(self) -> bytes:
        rest = self._tail[self._passed :]
        self._tail, self._passed = b"", 0
        return rest


def _start_of(key: bytes, text: bytes) -> int:
    start = max(0, len(text) - len(key))
    while (start := text.find(key[:1], start)) >= 0:
        if key.startswith(text[start:]):
            return start
        start += 1
    return len(text)


@lru_cache(maxsize=64)
def spellings(secret: str) -> frozenset[bytes]:
    """As it is, in a URL, in JSON, in hex, and in base64 at each of its three alignments."""
    if len(plain := secret.encode(errors="surrogateescape")) < SHORTEST_SECRET:
        return frozenset()
    in_json = plain.replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    found = {plain, quote_from_bytes(plain, "").encode(), in_json, in_json.replace(b"/", b"\\/")}
    found |= {plain.hex().encode(), plain.hex().upper().encode()}
    for shift in range(3):
        # Only the characters that depend on no neighbour.
        certain = slice((shift * 8 + 5) // 6, (shift + len(plain)) * 8 // 6)
        found |= {
            encode(bytes(shift) + plain)[certain] for encode in (base64.b64encode, base64.urlsafe_b64encode)
        }
    return frozenset(found)


def secrets_of(authorization: str) -> list[str]:
    """What to mask for this header's value. A token may be sent as the user of a Basic login."""
    scheme, _, value = authorization.rpartition(" ")
    if scheme.lower() != "basic":
        return [value]
    try:
        user, _, password = base64.b64decode(value).decode().partition(":")
    except ValueError:
        return [value]
    return [value, password if password not in ("", "x-oauth-basic") else user]
