"""One JSON object a line, checked against its type. No I/O.

The standard library's JSON carries names that are not UTF-8, which msgspec's own encoders refuse.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, Generic, TypeVar, get_args

import msgspec

from sandbox.core.errors import SandboxError

MessageT = TypeVar("MessageT")

_WORTH_A_DECODER = 16_000  # bytes; it takes milliseconds to make one

_dumps = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class BadMessage(SandboxError):
    """Nothing that follows it on the same connection can be trusted."""


def to_json(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)  # ten times as fast, and paused calls wait for it
    except UnicodeEncodeError:
        return _dumps(msgspec.to_builtins(value)).encode()


def encode(message: msgspec.Struct, limit: int) -> bytes:
    if len(line := to_json(message)) > limit:
        raise BadMessage(f"a message is longer than {limit:,} bytes")
    return line + b"\n"


def prepare_checks(schema: Any) -> None:
    """msgspec reads a type's annotations at its first use, which takes milliseconds."""
    msgspec.json.Decoder(schema)


class Decoder(Generic[MessageT]):
    def __init__(self, schema: Any, limit: int) -> None:
        """`schema` is a tagged struct, a union of them, or None where nothing may arrive."""
        self._types = {each.__struct_config__.tag: each for each in get_args(schema) or [schema] if each}
        self._schema, self._limit = schema, limit
        self._unfinished = bytearray()
        self.is_bulky = False  # if set, a long message that fits the schema does not go through `checked`

    def feed(self, data: bytes) -> list[MessageT]:
        """The messages that these bytes complete. Raises BadMessage."""
        messages = []
        for count, part in enumerate(data.split(b"\n")):
            if count:
                messages.append(self._decoded(self._unfinished))
                self._unfinished.clear()
            self._unfinished += part
            if len(self._unfinished) > self._limit:
                raise BadMessage(f"a message is longer than {self._limit:,} bytes")
        return messages

    def _decoded(self, line: bytearray) -> MessageT:
        if self.is_bulky and len(line) > _WORTH_A_DECODER:
            with suppress(ValueError, RecursionError):  # the slow way names the fault, or takes the odd name
                return self._decode_quickly(line)
        return self.checked(_parse(line))

    @cached_property
    def _decode_quickly(self) -> Callable[[bytearray], MessageT]:
        return msgspec.json.Decoder(self._schema).decode

    def checked(self, fields: dict[str, Any]) -> MessageT:
        name = fields["type"]
        if name not in self._types:
            raise BadMessage(f"unexpected message {name[:40]!r}")
        try:
            message: MessageT = msgspec.convert(fields, self._types[name])
        except (ValueError, RecursionError) as error:
            raise BadMessage(f"bad message {name!r}: {str(error)[:200]}") from None
        return message


def _parse(line: bytearray) -> dict[str, Any]:
    try:
        fields = json.loads(line.decode())
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or not isinstance(fields.get("type"), str):
        raise BadMessage("a message must be a JSON object with a type")
    return fields
