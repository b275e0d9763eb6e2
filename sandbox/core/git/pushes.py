"""A push on the wire, as gitprotocol-pack(5) has it: the ref updates at its head, and the report. No I/O.

The server reads the same bytes after us, so whatever it might read in another way is refused.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sandbox.core.git.errors import GitFormatError

LONGEST_HEAD = 1 << 20
FLUSH = b"0000"
BRANCH = "refs/heads/"

_LONGEST_PACKET = 65520
_ID = rb"([0-9a-f]{40}|[0-9a-f]{64})"
_UPDATE = re.compile(rb"%s %s (refs/[^\0-\x20\x7f~^:?*\[\\]{1,1000})" % (_ID, _ID))
_BAD_NAME = re.compile(rb"\.\.|//|/\.|@\{|\.lock(/|\Z)|[/.]\Z")
_DATA, _PROGRESS = b"\1", b"\2"  # side bands


class RefUpdate(NamedTuple):
    ref: str
    old: str
    new: str

    @property
    def creates(self) -> bool:
        return not self.old.strip("0")

    @property
    def deletes(self) -> bool:
        return not self.new.strip("0")


class Push(NamedTuple):
    updates: list[RefUpdate]
    capabilities: bytes
    options: list[str]  # a server may act on them, say by merging
    size: int  # of the head, in bytes

    @property
    def has_pack(self) -> bool:
        return not all(update.deletes for update in self.updates)


def packet(data: bytes) -> bytes:
    return b"%04x%s" % (len(data) + 4, data)


class PacketReader:
    def __init__(self) -> None:
        self.taken = 0
        self._held = bytearray()

    def feed(self, data: bytes) -> Iterator[bytes | None]:
        """The packets that these bytes complete, with None for a flush. Raises GitFormatError."""
        self._held += data
        while len(self._held) >= 4:
            size = int(self._held[:4], 16) if re.fullmatch(b"[0-9a-f]{4}", self._held[:4]) else None
            if size is None or (size and not 4 < size <= _LONGEST_PACKET):
                raise GitFormatError("a packet has no valid length")
            if len(self._held) < size:
                return
            payload = bytes(self._held[4:size]) if size else None
            del self._held[: size or 4]
            self.taken += size or 4
            yield payload


class PushReader:
    def __init__(self) -> None:
        self._packets = PacketReader()
        self._updates: dict[str, RefUpdate] = {}
        self._capabilities = b""
        self._options: list[str] | None = None  # until their part begins

    def feed(self, data: bytes) -> Push | None:
        """None while more is needed. Raises GitFormatError."""
        for line in self._packets.feed(data):
            if self._packets.taken > LONGEST_HEAD:
                raise GitFormatError(f"its list of refs is longer than {LONGEST_HEAD:,} bytes")
            if line is not None and self._options is not None:
                self._options.append(line.removesuffix(b"\n").decode(errors="surrogateescape"))
            elif line is not None:
                self._add(line.removesuffix(b"\n"))
            elif self._options is None and b"push-options" in self._capabilities:
                self._options = []
            else:
                updates = list(self._updates.values())
                return Push(updates, self._capabilities, self._options or [], self._packets.taken)
        return None

    def _add(self, line: bytes) -> None:
        if not self._updates:
            if re.fullmatch(b"shallow " + _ID, line):
                return
            line, _, self._capabilities = line.partition(b"\0")
            if line == b"push-cert":
                raise GitFormatError("a signed push cannot be judged; push with --no-signed")
            if not re.fullmatch(b"[ -~]*", self._capabilities):
                raise GitFormatError("its capabilities are not text")
        match = _UPDATE.fullmatch(line)
        if not match or len(match[1]) != len(match[2]) or _BAD_NAME.search(match[3]):
            raise GitFormatError("a line of it is no update of a ref")
        ref = match[3].decode(errors="surrogateescape")
        if ref in self._updates:
            raise GitFormatError("it updates one ref twice")
        self._updates[ref] = RefUpdate(ref, match[1].decode(), match[2].decode())


class ReportReader:
    """What the server says became of each ref. It never raises: what it cannot read stays unknown."""

    def __init__(self, push: Push) -> None:
        self.results: dict[str, str | None] = {}  # None, or why it was rejected
        self._refs = {update.ref for update in push.updates}
        self._bands = PacketReader() if b"side-band" in push.capabilities else None
        self._lines: PacketReader | None = PacketReader()

    def feed(self, data: bytes) -> None:
        try:
            for line in self._lines.feed(self._of_data_band(data)) if self._lines else ():
                word, _, rest = (
                    (line or b"").decode(errors="surrogateescape").removesuffix("\n").partition(" ")
                )
                ref, _, why = rest.partition(" ")
                if word in ("ok", "ng") and ref in self._refs:
                    self.results[ref] = None if word == "ok" else why[:200]
        except GitFormatError:
            self._lines = None

    def _of_data_band(self, data: bytes) -> bytes:
        if not self._bands:
            return data
        return b"".join(each[1:] for each in self._bands.feed(data) if each and each[:1] == _DATA)


def refusal(push: Push, reasons: Iterable[str], message: str) -> bytes:
    """The report of a server that took none of it. `reasons` has a few words for each ref."""
    lines = [f"ng {update.ref} {why}\n" for update, why in zip(push.updates, reasons, strict=True)]
    report = [packet(line.encode(errors="surrogateescape")) for line in ("unpack ok\n", *lines)] + [FLUSH]
    if b"report-status" not in push.capabilities:
        return b""  # such a client would take any reply for a success
    if b"side-band" not in push.capabilities:
        return b"".join(report)
    said = packet(_PROGRESS + message.encode(errors="replace")[:900] + b"\n")
    return said + b"".join(packet(_DATA + each) for each in report) + FLUSH
