"""Reads the arguments of a paused call. A bad one raises the OSError that the kernel would give."""

import ctypes
import errno

from sandbox.core.linux.libc import last_error, libc, plain_libc
from sandbox.core.linux.lookup import PATH_MAX

_PAGE = 4096  # the smallest there is
_USUAL_PATH = 256
_LONGEST_ARGUMENT = 1 << 17  # the kernel's own limits
_MOST_ARGUMENT_BYTES = 6 << 20


class Memory:
    """process_vm_readv(2), with its buffers made once."""

    def __init__(self) -> None:
        self._buffer = ctypes.create_string_buffer(_PAGE)
        self._local = (ctypes.c_uint64 * 2)(ctypes.addressof(self._buffer), _PAGE)
        self._remote = (ctypes.c_uint64 * 2)()
        self._wanted = memoryview(self._remote).cast("B").cast("Q")
        self._view = memoryview(self._buffer)
        # Converted here, which ctypes would otherwise do at each call.
        one, zero = map(ctypes.c_ulong.from_param, (1, 0))
        self._arguments = (ctypes.byref(self._local), one, ctypes.byref(self._remote), one, zero)
        self._call, self._call_without_errno = libc.process_vm_readv, plain_libc.process_vm_readv

    def read(self, pid: int, address: int, size: int) -> bytes:
        """Up to a page. The result is short where the mapping ends."""
        remote = self._wanted
        remote[0], remote[1] = address, size
        count = self._call(pid, *self._arguments)
        if count < 0:
            raise last_error()
        return self._view[:count].tobytes()

    def string(self, pid: int, address: int, limit: int = PATH_MAX) -> bytes:
        remote = self._wanted
        remote[0], remote[1] = address, _USUAL_PATH
        count = self._call_without_errno(pid, *self._arguments)
        text: bytes = self._buffer.value  # up to the first NUL
        if len(text) < count:
            return text
        text = end = b""
        while not end and len(text) < limit:
            more, end, _ = self.read(pid, address + len(text), _PAGE).partition(b"\0")
            text += more
        if len(text) >= limit:
            raise OSError(errno.ENAMETOOLONG, "too long")
        return text


class Pages:
    """For one exec. Its path and arguments mostly share a page, which is then read once."""

    __slots__ = ("_memory", "_page", "_pid", "_start")

    def __init__(self, memory: Memory, pid: int) -> None:
        self._memory, self._pid = memory, pid
        self._start, self._page = -_PAGE, b""

    def string(self, address: int, limit: int = PATH_MAX) -> bytes:
        offset = self._turn_to(address)
        end = self._page.find(0, offset)
        return self._page[offset:end] if end >= 0 else self._memory.string(self._pid, address, limit)

    def strings(self, address: int) -> list[bytes]:
        """An array of pointers that ends with NULL, such as argv."""
        found: list[bytes] = []
        total = 0
        while address:
            offset = self._turn_to(address)
            whole = (_PAGE - offset) & ~7
            pointers = self._page[offset : offset + whole] or self._memory.read(self._pid, address, 8)
            if len(pointers) < 8:
                raise OSError(errno.EFAULT, "bad pointer")
            address += len(pointers)
            for pointer in memoryview(pointers).cast("Q"):
                if not pointer:
                    return found
                found.append(text := self.string(pointer, _LONGEST_ARGUMENT))
                if (total := total + len(text) + 9) > _MOST_ARGUMENT_BYTES:
                    raise OSError(errno.E2BIG, "too many arguments")
        return found

    def _turn_to(self, address: int) -> int:
        if not 0 <= address - self._start < _PAGE:
            start = address & -_PAGE
            self._page, self._start = self._memory.read(self._pid, start, _PAGE), start
        return address - self._start
