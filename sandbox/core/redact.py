"""Keeps the values of secret variables out of the record, in processes that are not told those values.

A worker knows each secret by its length and a salted digest. To spare it a digest at every position of
every text, it also knows one salted bit of each of the secret's first 16 bytes: its shape.
"""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

from sandbox.core.digests import blake2b, shake_128
from sandbox.core.ipc.events import Event
from sandbox.core.ipc.messages import Fingerprint, Fingerprints
from sandbox.core.policy.reasons import Reason

_SHORTEST_SECRET = 6
_SHAPE = 16
_SECRET_WORDS = r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|COOKIE|AUTH)S?|PASS|PAT|DSN"
_is_secret_name = re.compile(rf"(?:\A|_|API|PG)(?:{_SECRET_WORDS})(?:\Z|_)").search
_NAMES_A_PLACE = ("_SOCK", "_FILE", "_PATH", "_DIR")
_KEPT_WHOLE = {"cwd", "project", "plan", "action", "about", "answer", "time_ns", "outcome", "actor"}
# These two are compiled when they are first needed, which is seldom before the command starts.
_URL_PASSWORD = r"(://[^/\s:@]*:)([^/\s@]+)(?=@)"
_ASSIGNMENT = r"""\b([A-Z][A-Z0-9_]{0,80})=("[^"$]+"|'[^']+'|[^\s'"$;&|]+)"""


def _is_secret(name: str) -> bool:
    return bool(_is_secret_name(name.upper())) and not name.upper().endswith(_NAMES_A_PLACE)


def fingerprints(environments: Iterable[Mapping[str, str]], also: Iterable[str] = ()) -> Fingerprints:
    names = dict.fromkeys(also, "key")
    for environment in environments:
        names |= {value: name for name, value in environment.items() if _is_secret(name)}
    salt = os.urandom(16)
    bits = _bits(salt)
    secrets = [(name, _encoded(value)) for value, name in names.items() if len(value) >= _SHORTEST_SECRET]
    secrets.sort(key=lambda secret: len(secret[1]), reverse=True)  # one may hold another
    return Fingerprints(
        salt,
        [
            Fingerprint(name, len(data), data[:_SHAPE].translate(bits), _digest(salt, data))
            for name, data in secrets
        ],
    )


def _bits(salt: bytes) -> bytes:
    return bytes(byte & 1 for byte in shake_128(salt).digest(256))


def _digest(salt: bytes, data: bytes) -> bytes:
    return blake2b(data, key=salt, digest_size=16).digest()


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


class Redactor:
    def __init__(self, known: Fingerprints) -> None:
        self._salt, self._secrets, self._bits = known.salt, known.secrets, _bits(known.salt)

    def text(self, text: str) -> str:
        if len(text) < _SHORTEST_SECRET:
            return text
        if "=" in text:
            text = re.sub(
                _ASSIGNMENT,
                lambda match: f"{match[1]}=[redacted]" if _is_secret(match[1]) else match[0],
                text,
            )
        if "://" in text:
            text = re.sub(_URL_PASSWORD, r"\1[redacted]", text)
        if not self._secrets:
            return text
        data = _encoded(text)
        shapes = data.translate(self._bits)
        for secret in self._secrets:
            if secret.shape in shapes:
                data = self._without(secret, data, shapes)
                shapes = data.translate(self._bits)
        return data.decode(errors="surrogatepass")

    def _without(self, secret: Fingerprint, data: bytes, shapes: bytes) -> bytes:
        parts, start, at = [], 0, 0
        while 0 <= (at := shapes.find(secret.shape, at)) <= len(data) - secret.length:
            if _digest(self._salt, data[at : at + secret.length]) == secret.digest:
                parts.append(data[start:at])
                start = at = at + secret.length
            else:
                at += 1
        return _encoded(f"[redacted {secret.name}]").join([*parts, data[start:]])

    def clean(self, event: Event) -> None:
        """In place. Not for file events: their paths stay whole, because `undo` needs them."""
        for name in event.__struct_fields__:
            if name not in _KEPT_WHOLE:
                setattr(event, name, self._value(getattr(event, name)))

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, Reason):
            return value._replace(pattern=self.text(value.pattern))
        if isinstance(value, list | tuple):
            return list(map(self._value, value))
        if isinstance(value, dict):
            return {key: self._value(each) for key, each in value.items()}
        return value
