"""The standard streams of every command but `run`, which hands its own to the sandbox."""

import io
import os
import sys
from typing import Any

from sandbox.core.errors import SandboxError
from sandbox.core.linux.descriptors import open_missing_streams, point_at_nothing


class _StandardOutput(io.FileIO):
    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            point_at_nothing(1)  # what is still buffered must not fail again at exit
            if isinstance(error, BrokenPipeError):
                raise BrokenPipeError from None  # with no errno, or typer would make it status 1
            raise _unwritable(error) from None


def _unwritable(error: OSError) -> SandboxError:
    return SandboxError(f"cannot write to standard output: {error.strerror}")


def open_output(encoding: str | None = None, buffered: bool = True) -> io.TextIOWrapper:
    """Standard output, where a write that fails raises SandboxError. Closing it leaves the descriptor."""
    file = io.BufferedWriter(_StandardOutput(1, "w", closefd=False))
    return io.TextIOWrapper(file, encoding, "backslashreplace", line_buffering=not buffered)


def set_up_streams() -> None:
    """For a stream that the caller closed, Python has None, and `print` says nothing or uses another."""
    open_missing_streams()
    if sys.stdout is None:
        with open(os.devnull, "rb") as read_only:
            os.dup2(read_only.fileno(), 1)
    sys.stdin = sys.stdin or os.fdopen(0, closefd=False)
    sys.stderr = sys.stderr or os.fdopen(2, "w", errors="backslashreplace", closefd=False)
    unbuffered = os.isatty(1) or getattr(sys.stdout, "write_through", False)
    sys.stdout = open_output(getattr(sys.stdout, "encoding", None), buffered=not unbuffered)


def require_output() -> None:
    """Before a change that is reported afterwards. A closed descriptor and /dev/full refuse even 0 bytes."""
    print(end="", flush=True)
    try:
        os.write(1, b"")
    except OSError as error:
        raise _unwritable(error) from None
