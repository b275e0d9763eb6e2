"""Remembers results that are slow to compute, in the state folder, where no sandbox can write.

An entry's name covers the whole input and the code that computed it, so an upgrade never meets a stale one.
Its first line is a checksum of its name and content, so only what was stored under that name is ever used.
"""

import contextlib
import functools
import json
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from sandbox.core.digests import sha256
from sandbox.core.folders import PACKAGE, Folders, shipped, write_atomically
from sandbox.core.linux.beneath import read_file

_MOST_ENTRIES = 256
_LARGEST_ENTRY = 16 << 20
_PYTHON_LIBRARIES = ("pydantic", "pydantic_core", "pyroute2", "pyseccomp")
_SHARED_LIBRARY = "/libseccomp.so"


def remembered(folders: Folders, given: bytes, compute: Callable[[], Any]) -> Any:
    """`compute` must return what JSON can hold, and depend only on `given`, core/ and the libraries above."""
    name = sha256(_code_stamp() + given).hexdigest()
    path = f"{folders.state}/cache/{name}"
    with contextlib.suppress(OSError):
        checksum, _, entry = read_file(path, _LARGEST_ENTRY).partition(b"\n")
        if checksum == _checksum(name, entry):
            result, libraries = json.loads(entry)
            if all(_file_stamp(library) == stamp for library, stamp in libraries.items()):
                return result
    result = compute()
    with contextlib.suppress(OSError):  # the next launch computes it again
        entry = json.dumps([result, _loaded_libraries()]).encode()
        folder = folders.made("cache")
        if len(names := os.listdir(folder)) > _MOST_ENTRIES:
            for old in names:
                os.unlink(f"{folder}/{old}")
        write_atomically(path, _checksum(name, entry) + b"\n" + entry)
    return json.loads(json.dumps(result))


def _checksum(name: str, entry: bytes) -> bytes:
    return sha256(name.encode() + entry).hexdigest().encode()


@functools.cache
def _code_stamp() -> bytes:
    """Imports no library: an upgrade replaces the file that an import would start from."""
    files = [*sorted(_files_below(f"{PACKAGE}/core")), *filter(None, map(_origin, _PYTHON_LIBRARIES))]
    # Which libseccomp gets loaded, and what the kernel lets it do.
    loader = (os.environ.get("LD_LIBRARY_PATH"), _file_stamp("/etc/ld.so.cache"), os.uname().release)
    return sha256(repr((sys.version, loader, files, list(map(_file_stamp, files)))).encode()).digest()


def _files_below(folder: str) -> Iterator[str]:
    for entry in os.scandir(folder):
        if not entry.is_dir():
            yield entry.path
        elif entry.name != "__pycache__":
            yield from _files_below(entry.path)


def _origin(module: str) -> str | None:
    specs = (finder.find_spec(module, None) for finder in sys.meta_path)
    return next((spec.origin for spec in specs if spec), None)


def _file_stamp(path: str) -> list[int]:
    try:
        status = os.stat(path)
    except OSError:
        return []  # equal to no stamp of a file that was there
    return [status.st_ino, status.st_ctime_ns, status.st_size]


def _loaded_libraries() -> dict[str, list[int]]:
    """Finding libseccomp's file takes as long as using it, so each entry notes the one that was in use."""
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        paths = {line.split(maxsplit=5)[5].rstrip("\n") for line in maps if _SHARED_LIBRARY in line}
    stamps = {path: _file_stamp(path) for path in paths}
    if not all(stamps.values()):
        raise FileNotFoundError("it was replaced after it was loaded")
    return stamps


def shipped_table(folders: Folders, name: str) -> dict[str, Any]:
    """One of the TOML files in bwrap/."""
    with open(f"{shipped('bwrap')}/{name}", "rb") as file:
        data = file.read()

    def parse() -> dict[str, Any]:
        import tomllib

        return tomllib.loads(data.decode())

    table: dict[str, Any] = remembered(folders, b"table " + data, parse)
    return table
