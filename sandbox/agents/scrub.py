"""Keeps keys out of the copies of the user's settings. It goes by names and shapes, so it is a guard."""

import re
from collections.abc import Iterable
from typing import Any

from sandbox.agents import documents
from sandbox.agents.documents import KeyPath, SettingsDocument
from sandbox.core.gateway.broker.masking import SHORTEST_SECRET

REMOVED = "removed-by-sandbox"

_SECRET_NAME = (
    r"(?i)(api.?key|[_-]key|(access|secret|private).?key|token|secret|passw(or)?d|[_-]pass|[_-]pat"
    r"|authorization|credentials?|cookie|custom_headers)$"
)
_NAMES_A_VARIABLE = r"(?i)^env_key$"
_REFERENCE = r"(Bearer )?(\$\{\w+(:-)?\}|\$\w+|\{env:\w+\})"
_KEY_SHAPE = (
    r"\b(sk-[\w-]{20,}|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|xox[abp]-[\w-]{20,}"
    r"|AIza[\w-]{30,}|AKIA[A-Z0-9]{16})"
)
# In a URL, a header or a command line. Group 1 stays.
_AFTER_A_LABEL = (
    r"(?i)(://[^/:@\s]*+:(?=[^/@\s]++@)|\bBearer |(?:api.?key|token|secret|password)=)(?![$<{])[^\s@&\"']+"
)
_SECRET_FILE = (
    r"(?i)\.env(\.(?!example|sample|template).*)?|\.(npmrc|netrc|pypirc)|id_(rsa|ecdsa|ed25519)|.*\.(pem|key)"
    r"|\.?(auth|credentials|secrets|tokens?)\.(json|ya?ml|toml)"
)


def is_secret_file(name: str) -> bool:
    return bool(re.fullmatch(_SECRET_FILE, name))


class Scrubber:
    def __init__(self, keys: Iterable[str]) -> None:
        self._keys = [key for key in keys if len(key) >= SHORTEST_SECRET]

    def file(self, data: bytes) -> bytes:
        """Instructions and skills are prose and code, so only the keys that we know of are taken out."""
        for key in self._keys:
            data = data.replace(key.encode(errors="surrogateescape"), REMOVED.encode())
        return data

    def document(self, document: SettingsDocument) -> tuple[SettingsDocument, list[KeyPath]]:
        """A clean copy, and the keys whose values were removed or changed."""
        clean = self._value(document, "")
        changed = [keys for keys, value in documents.leaves(document) if documents.get(clean, keys) != value]
        return clean, changed

    def _value(self, value: Any, before: Any) -> Any:
        """`before` is the item before it in a list, which may be an option such as --token."""
        if isinstance(value, dict):
            return {key: self._value(item, "") for key, item in value.items() if not _is_secret(key, item)}
        if isinstance(value, list):
            return [self._value(item, previous) for previous, item in zip(["", *value], value, strict=False)]
        if not isinstance(value, str):
            return value
        if isinstance(before, str) and before.startswith("-") and _is_secret(before, value):
            return REMOVED
        for key in self._keys:
            value = value.replace(key, REMOVED)
        return re.sub(_AFTER_A_LABEL, rf"\1{REMOVED}", re.sub(_KEY_SHAPE, REMOVED, value))


def _is_secret(name: str, value: Any) -> bool:
    return (
        isinstance(value, str)
        # A permission rule such as `"*.secret": "deny"` must survive.
        and value not in ("", "allow", "ask", "deny")
        and bool(re.search(_SECRET_NAME, name))
        and not re.search(_NAMES_A_VARIABLE, name)
        and not re.fullmatch(_REFERENCE, value)
    )
