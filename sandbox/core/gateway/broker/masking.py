"""Keeps a key out of a stream that arrives in pieces. No I/O."""


class Masker:
    """Replaces the key with as many asterisks, so that lengths and frames stay valid.

    A piece that ends with the start of the key is held back until the next one settles it.
    Where nothing may wait, the first `harmless` bytes of such a start are let through.
    An empty key masks nothing.
    """

    def __init__(self, key: bytes, harmless: int = 0) -> None:
        self._key = key
        self._harmless = harmless
        self._tail = b""
        self._passed = 0  # how much of the tail has gone out

    def whole(self, data: bytes) -> bytes:
        return data.replace(self._key, b"*" * len(self._key))

    def feed(self, data: bytes) -> bytes:
        text = self.whole(self._tail + data)
        start = self._start_of_key(text)
        end = max(self._passed, min(len(text), start + self._harmless))
        released = text[self._passed : end]
        self._tail, self._passed = text[start:], end - start
        return released

    def flush(self) -> bytes:
        rest = self._tail[self._passed :]
        self._tail, self._passed = b"", 0
        return rest

    def _start_of_key(self, text: bytes) -> int:
        start = max(0, len(text) - len(self._key))
        while self._key and (start := text.find(self._key[:1], start)) >= 0:
            if self._key.startswith(text[start:]):
                return start
            start += 1
        return len(text)
