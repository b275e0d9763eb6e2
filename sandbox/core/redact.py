"""Keeps the values of secret variables out of the record."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from sandbox.core.ipc.events import Event
from sandbox.core.policy.reasons import Reason

_SHORTEST_SECRET = 6
_SECRET_WORDS = r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|COOKIE|AUTH)S?|PASS|PAT|DSN"
_is_secret_name = re.compile(rf"(?:\A|_|API|PG)(?:{_SECRET_WORDS})(?:\Z|_)", re.IGNORECASE).search
_NAMES_A_PLACE = ("_SOCK", "_FILE", "_PATH", "_DIR")
_KEPT_WHOLE = {"cwd", "project", "plan", "action", "about", "answer", "time_ns", "outcome", "actor"}
_URL_PASSWORD = re.compile(r"(://[^/\s:@]*:)([^/\s@]+)(?=@)")
_ASSIGNMENT = re.compile(r"""\b([A-Z][A-Z0-9_]{0,80})=("[^"$]+"|'[^']+'|[^\s'"$;&|]+)""")


def _is_secret(name: str) -> bool:
    return bool(_is_secret_name(name)) and not name.upper().endswith(_NAMES_A_PLACE)


class Redactor:
    def __init__(self, environments: Iterable[Mapping[str, str]], also: Iterable[str] = ()) -> None:
        names = dict.fromkeys(also, "key")
        for environment in environments:
            for name, value in environment.items():
                if _is_secret(name):
                    names[value] = name
        long_enough = [value for value in names if len(value) >= _SHORTEST_SECRET]
        self._secrets = [
            (value, f"[redacted {names[value]}]") for value in sorted(long_enough, key=len, reverse=True)
        ]

    def text(self, text: str) -> str:
        if len(text) < _SHORTEST_SECRET:
            return text
        if "=" in text:
            text = _ASSIGNMENT.sub(
                lambda match: f"{match[1]}=[redacted]" if _is_secret(match[1]) else match[0], text
            )
        if "://" in text:
            text = _URL_PASSWORD.sub(r"\1[redacted]", text)
        for value, replacement in self._secrets:
            text = text.replace(value, replacement)
        return text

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
