"""copy_file_range(2), which conda's and uv's Pythons lack in `os`."""

import ctypes

from sandbox.core.linux.libc import checked, libc


def copy_file_range(source: int, target: int, count: int, offset: int) -> int:
    """From `offset` of the source to the target's own position. It may copy less."""
    position = ctypes.byref(ctypes.c_int64(offset))
    return checked(
        libc.copy_file_range(source, position, target, None, ctypes.c_size_t(min(count, 1 << 30)), 0)
    )
