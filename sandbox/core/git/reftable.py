"""One table of git's reftable format, in versions 1 and 2.

A repository's refs are a stack of tables, named oldest first in `tables.list`. A record in a newer table
hides that in an older one, and a record without a value deletes. So any change is one more table.
"""

import os
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from sandbox.core.git.errors import GitFormatError, check_size

SIZE_LIMIT = 1 << 28

LogKey = tuple[str, int]  # a ref's name, and the number of the update

_HEADER = struct.Struct(">4sB3sQQ")
_ID_SIZES = {b"": 20, b"sha1": 20, b"s256": 32}
_POSITIONS = 40  # bytes in the footer, between its copy of the header and its checksum
_LARGEST_BLOCK = (1 << 24) - 1
_LAST_UPDATE = (1 << 64) - 1
_DELETION, _ONE_ID, _PEELED, _SYMBOLIC = range(4)
_EXPANSION = 64  # of a table's size, by deflation and by keys that repeat one another


class ReflogRecord(NamedTuple):
    old: str
    new: str
    rest: bytes  # who, when and why, as stored


class Reftable(NamedTuple):
    hash_name: bytes  # empty in version 1
    last_update: int
    refs: dict[str, str | None]  # a hex id, or `ref: NAME`
    logs: dict[LogKey, ReflogRecord | None]


class _BlockReader:
    def __init__(self, data: bytes) -> None:
        self._data, self.at = data, 0

    def take(self, size: int) -> bytes:
        self.at += size
        if self.at > len(self._data):
            raise GitFormatError("a record is cut short")
        return self._data[self.at - size : self.at]

    def number(self) -> int:
        value = -1
        for _ in range(10):
            byte = self.take(1)[0]
            value = (value + 1) << 7 | byte & 0x7F
            if byte < 0x80:
                return value
        raise GitFormatError("a number is too long")

    def text(self) -> bytes:
        return self.take(self.number())

    def records(self) -> Iterator[tuple[bytes, int]]:
        """Each key with its type. The caller takes the value before it asks for the next."""
        end, key = len(self._data) - 2 - 3 * int.from_bytes(self._data[-2:]), b""
        while self.at < end:
            kept, size_and_type = self.number(), self.number()
            key = key[:kept] + self.take(size_and_type >> 3)
            yield key, size_and_type & 7


def parse(data: bytes) -> Reftable:
    check_size(data, SIZE_LIMIT)
    hash_name = data[_HEADER.size : _HEADER.size + 4] if data[4:5] == b"\2" else b""
    header = data[: _HEADER.size + len(hash_name)]
    end = len(data) - len(header) - _POSITIONS - 4
    if end < len(header) or data[:5] not in (b"REFT\1", b"REFT\2") or hash_name not in _ID_SIZES:
        raise GitFormatError("not a reftable of version 1 or 2")
    if not data.startswith(header, end) or zlib.crc32(data[end:-4]) != int.from_bytes(data[-4:]):
        raise GitFormatError("a reftable's footer is damaged")
    table = Reftable(hash_name, _HEADER.unpack_from(data)[4], {}, {})
    room = _EXPANSION * len(data) + (1 << 20)
    for kind, block in _blocks(data[:end], len(header)):
        room, reader = _room_after(room, block), _BlockReader(block)
        for key, value_type in reader.records():
            room = _room_after(room, key)
            (_read_ref if kind == b"r" else _read_log)(table, reader, key, value_type)
    return table


def _room_after(room: int, unpacked: bytes) -> int:
    if len(unpacked) > room:
        raise GitFormatError("a reftable unpacks to too much")
    return room - len(unpacked)


def _blocks(data: bytes, at: int) -> Iterator[tuple[bytes, bytes]]:
    """Those of refs and of logs. The first block's length counts the file's header too."""
    start = 0
    while at < len(data):
        kind, size = data[at : at + 1], start + int.from_bytes(data[at + 1 : at + 4]) - at - 4
        if size < 2 or kind not in b"rgio":
            raise GitFormatError("a reftable's block is damaged")
        if kind == b"g":
            block, at = _inflate(data, at + 4, size)
        else:
            block, at = data[at + 4 : at + 4 + size], at + 4 + size
        if len(block) != size:
            raise GitFormatError("a reftable's block is cut short")
        if kind in b"rg":
            yield kind, block
        while data[at : at + 1] == b"\0":
            at += 1
        start = at


def _inflate(data: bytes, at: int, size: int) -> tuple[bytes, int]:
    inflater, packed = zlib.decompressobj(), data[at : at + size + size // 100 + 1024]
    try:
        block = inflater.decompress(packed, size + 1)
    except zlib.error:
        block = b""
    return block if inflater.eof else b"", at + len(packed) - len(inflater.unused_data)


def _read_ref(table: Reftable, reader: _BlockReader, key: bytes, value_type: int) -> None:
    reader.number()  # of its update
    size, value = _ID_SIZES[table.hash_name], None
    if value_type in (_ONE_ID, _PEELED):
        value = reader.take(size * value_type)[:size].hex()
    elif value_type == _SYMBOLIC:
        value = "ref: " + os.fsdecode(reader.text())
    elif value_type != _DELETION:
        raise GitFormatError("a ref of an unknown type")
    table.refs[os.fsdecode(key)] = value


def _read_log(table: Reftable, reader: _BlockReader, key: bytes, value_type: int) -> None:
    if value_type > 1 or key[-9:-8] != b"\0":
        raise GitFormatError("a reflog record of an unknown type")
    record = None
    if value_type:
        old, new = (reader.take(_ID_SIZES[table.hash_name]).hex() for _ in range(2))
        name, email, time, zone = reader.text(), reader.text(), reader.number(), reader.take(2)
        record = ReflogRecord(
            old, new, _text(name) + _text(email) + _number(time) + zone + _text(reader.text())
        )
    table.logs[os.fsdecode(key[:-9]), _LAST_UPDATE - int.from_bytes(key[-8:])] = record


def serialise(table: Reftable) -> bytes:
    """The table of one update, with one block of refs and one of logs."""
    refs = b"".join(_ref_record(name, table.refs[name]) for name in sorted(table.refs, key=os.fsencode))
    keys = {os.fsencode(name) + b"\0" + (_LAST_UPDATE - n).to_bytes(8): (name, n) for name, n in table.logs}
    logs = b"".join(_log_record(key, table.logs[keys[key]]) for key in sorted(keys))
    block_size = max(len(refs), len(logs)) + 4096
    if block_size > _LARGEST_BLOCK or table.last_update > _LAST_UPDATE:
        raise GitFormatError("too many refs for one reftable")
    version, update = 2 if table.hash_name else 1, table.last_update
    data = header = _HEADER.pack(b"REFT", version, block_size.to_bytes(3), update, update) + table.hash_name
    if refs:
        data += _block(b"r", refs, len(header))
    log_position = len(data) if refs and logs else 0
    if logs:
        block = _block(b"g", logs, 0 if refs else len(header))
        data += block[:4] + zlib.compress(block[4:])
    footer = header + struct.pack(">5Q", 0, 0, 0, log_position, 0)
    return data + footer + zlib.crc32(footer).to_bytes(4)


def _block(kind: bytes, records: bytes, header_size: int) -> bytes:
    body = records + (header_size + 4).to_bytes(3) + (1).to_bytes(2)  # one restart point, at the start
    return kind + (header_size + 4 + len(body)).to_bytes(3) + body


def _ref_record(name: str, value: str | None) -> bytes:
    value_type, stored = _DELETION, b""
    if value and value.startswith("ref: "):
        value_type, stored = _SYMBOLIC, _text(os.fsencode(value.removeprefix("ref: ")))
    elif value:
        value_type, stored = _ONE_ID, bytes.fromhex(value)
    return _key(os.fsencode(name), value_type) + _number(0) + stored


def _log_record(key: bytes, record: ReflogRecord | None) -> bytes:
    return _key(key, 1) + bytes.fromhex(record.old + record.new) + record.rest if record else _key(key, 0)


def _key(key: bytes, value_type: int) -> bytes:
    return _number(0) + _number(len(key) << 3 | value_type) + key


def _text(text: bytes) -> bytes:
    return _number(len(text)) + text


def _number(value: int) -> bytes:
    digits = [value & 0x7F]
    while value := value >> 7:
        value -= 1
        digits.append(0x80 | value & 0x7F)
    return bytes(reversed(digits))
