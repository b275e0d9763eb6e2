"""For our own processes on the launch path, and never for a program that uses the API."""

import sys


def import_msgspec_quickly() -> None:
    """Where typing_extensions is installed, msgspec loads it and `inspect`, which doubles its import time."""
    if "typing_extensions" not in sys.modules:
        sys.modules["typing_extensions"] = None  # type: ignore[assignment]
        try:
            import msgspec  # noqa: F401
        finally:
            del sys.modules["typing_extensions"]
