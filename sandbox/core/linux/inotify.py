"""inotify(7). Events stay bytes until they reach the process that has time to parse them."""

import os
import struct
from collections.abc import Collection

from sandbox.core.linux.libc import checked, libc

ACCESS, MODIFY, ATTRIB, CLOSE_WRITE, OPEN = 0x1, 0x2, 0x4, 0x8, 0x20
MOVED_FROM, MOVED_TO, CREATE, DELETE, MOVE_SELF = 0x40, 0x80, 0x100, 0x200, 0x800
OVERFLOW, IGNORED, EXCL_UNLINK, IS_FOLDER = 0x4000, 0x8000, 0x4000000, 0x40000000
MASK_ADD = 0x20000000
CHANGES = MODIFY | ATTRIB | CLOSE_WRITE | MOVED_FROM | MOVED_TO | CREATE | DELETE | EXCL_UNLINK

_unpack_header = struct.Struct("iIII").unpack_from
_CHUNK = 1 << 16


def init() -> int:
    return checked(libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))


def add_watch(fd: int, path: bytes, mask: int) -> int:
    return checked(libc.inotify_add_watch(fd, path, mask))


def remove_watch(fd: int, watch: int) -> None:
    libc.inotify_rm_watch(fd, watch)  # fails only if the folder is gone already


def drain(fd: int) -> bytes:
    data = b""
    try:
        chunk = data = os.read(fd, _CHUNK)
        # Bounded, so that a busy writer cannot keep us here. That is more than the kernel queues.
        while len(chunk) >= _CHUNK - 512 and len(data) < 128 * _CHUNK:
            data += (chunk := os.read(fd, _CHUNK))
    except BlockingIOError:
        pass
    return data


def parse(data: bytes) -> list[tuple[int, int, int, bytes]]:
    """Each event's watch, mask, cookie and name."""
    events, position, end = [], 0, len(data)
    while position < end:
        watch, mask, cookie, size = _unpack_header(data, position)
        position += 16 + size
        events.append((watch, mask, cookie, data[position - size : position].rstrip(b"\0")))
    return events


def without(data: bytes, names: Collection[bytes]) -> bytes:
    """Leaves out the events on these names, and the other ends of their moves."""
    kept, moves = [], set()
    position, end = 0, len(data)
    while position < end:
        _, _, cookie, size = _unpack_header(data, position)
        start, position = position, position + 16 + size
        if data[position - size : position].rstrip(b"\0") in names:
            moves.add(cookie)
        elif not cookie or cookie not in moves:
            kept.append(data[start:position])
    return b"".join(kept)
