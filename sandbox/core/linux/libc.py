"""The C library, for the calls that Python does not wrap."""

import ctypes
import os

libc = ctypes.CDLL(None, use_errno=True)
# For a process with one thread. A call keeps the interpreter's lock and no errno, and so costs less.
plain_libc = ctypes.PyDLL(None)


def last_error() -> OSError:
    number = ctypes.get_errno()
    return OSError(number, os.strerror(number))


def checked(result: int) -> int:
    if result < 0:
        raise last_error()
    return result
