"""Remembers results that are slow to compute, in the state folder, where no sandbox can write.

The key holds the whole input and the state of our own code, so an entry is never stale.
"""

import contextlib
import functools
import hashlib
import json
import os
from collections.abc import Callable
from typing import Any

from sandbox.core.folders import PACKAGE, Folders, shipped, write_atomically

_MOST_ENTRIES = 256


@functools.cache
def _code_stamp() -> bytes:
    entries = [entry for part in ("core/policy", "core/walls") for entry in os.scandir(f"{PACKAGE}/{part}")]
    stamps = [(e.path, e.stat().st_ctime_ns, e.stat().st_size) for e in entries if e.is_file()]
    return repr(sorted(stamps)).encode()


def remembered(folders: Folders, given: bytes, compute: Callable[[], Any]) -> Any:
    """`compute` must depend on `given` alone, and return what JSON can hold."""
    path = f"{folders.state}/cache/{hashlib.sha256(_code_stamp() + given).hexdigest()}"
    with contextlib.suppress(OSError, ValueError), open(path, "rb") as file:
        return json.load(file)
    text = json.dumps(compute())
    with contextlib.suppress(OSError):
        folder = folders.made("cache")
        if len(names := os.listdir(folder)) > _MOST_ENTRIES:
            for name in names:
                os.unlink(f"{folder}/{name}")
        write_atomically(path, text.encode())
    return json.loads(text)


def shipped_table(folders: Folders, name: str) -> dict[str, Any]:
    """One of the TOML files in bwrap/."""
    with open(f"{shipped('bwrap')}/{name}", "rb") as file:
        data = file.read()

    def parse() -> dict[str, Any]:
        import tomllib

        return tomllib.loads(data.decode())

    table: dict[str, Any] = remembered(folders, b"table " + data, parse)
    return table
