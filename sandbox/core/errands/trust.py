"""Adds the session's authority to the copies of trust stores. In place, since they are mounted already."""

import base64
import hashlib
import os
import struct
from collections.abc import Sequence

from sandbox.core.gateway.authorities import SYSTEM_BUNDLES, certificates_in
from sandbox.core.walls.broker_inside import TrustStore

_JKS = struct.Struct(">4sII")  # the magic number, the version, and the count of entries
_JKS_MAGIC, _JKS_VERSION, _TRUSTED_CERTIFICATE = b"\xfe\xed\xfe\xed", 2, 2
_JKS_SEAL = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"  # what Java hashes before the content


def publish(stores: Sequence[TrustStore], folder: str, certificate: str) -> None:
    for store in stores:
        with open(f"{folder}/{store.name}", "r+b") as file:
            before = file.read()
            file.seek(0)
            file.write(
                _for_java(before, certificate) if store.is_javas else before + f"\n{certificate}".encode()
            )
            file.truncate()


def _for_java(store: bytes, certificate: str) -> bytes:
    """Java reads its old format under any name. A store in the newer one starts from the system's bundle."""
    if store.startswith(_JKS.pack(_JKS_MAGIC, _JKS_VERSION, 0)[:8]):
        count, entries = _JKS.unpack_from(store)[2], store[_JKS.size : -hashlib.sha1().digest_size]
    else:
        count, entries = 0, b""
        certificate += "".join(map(certificates_in, [*filter(os.path.exists, SYSTEM_BUNDLES)][:1]))
    for block in certificate.split("-----")[2::4]:
        count, encoded = count + 1, base64.b64decode(block)
        entries += (
            struct.pack(">I", _TRUSTED_CERTIFICATE) + _text(f"sandbox-{count}") + bytes(8) + _text("X.509")
        )
        entries += struct.pack(">I", len(encoded)) + encoded
    content = _JKS.pack(_JKS_MAGIC, _JKS_VERSION, count) + entries
    return content + hashlib.sha1(_JKS_SEAL + content).digest()


def _text(text: str) -> bytes:
    return struct.pack(">H", len(text)) + text.encode()
