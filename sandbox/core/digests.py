"""Python's own digests, for a launch's short inputs. hashlib's are OpenSSL's, which takes 4 ms to load."""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

__all__ = ["blake2b", "path_digest", "sha256", "shake_128"]


def _built_in(module: str, name: str) -> Any:
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError):  # a Python can be built without them
        return getattr(importlib.import_module("hashlib"), name)


if TYPE_CHECKING:
    from hashlib import blake2b, sha256, shake_128
else:
    blake2b = _built_in("_blake2", "blake2b")
    sha256 = _built_in("_sha2" if sys.version_info >= (3, 12) else "_sha256", "sha256")
    shake_128 = _built_in("_sha3", "shake_128")


def path_digest(path: str, length: int = 16) -> str:
    """A file name that stands for the path."""
    return sha256(os.fsencode(path)).hexdigest()[:length]
