"""Our own messages. A worker that the sandbox has taken over could send any bytes."""

import json
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, get_args

from msgspec import Struct, inspect

from fuzz.target import FuzzTarget, pieces
from sandbox.core.guards.marking.door import LONGEST_EVENT, parse_event
from sandbox.core.ipc import control_messages, errands, messages, protocol
from sandbox.core.ipc.codec import BadMessage, Decoder, encode
from sandbox.core.ipc.notes import Batch

_BETWEEN_WORKERS = (
    messages.FromGuard
    | messages.FromRecorder
    | messages.ToRecorder
    | messages.ObserverToGateway
    | messages.GatewayToObserver
)
_ON_THE_CONTROL_SOCKET = control_messages.FromClient | control_messages.ToClient
_OF_AN_ERRAND = errands.Errand | errands.ErrandReply
_LIMIT = protocol.LONGEST_MESSAGE


def _line(message: Struct) -> bytes:
    """Without its times, since one that is left out is read from the clock."""
    return re.sub(rb'(?<=[{,]"time_ns":)-?\d+', b"0", encode(message, 8 * _LIMIT))


def _check(new_decoder: Callable[[], Decoder[Struct]], data: bytes) -> None:
    """However the stream is cut, it gives the same messages, and each can be sent on unchanged."""

    def lines(stream: Iterable[bytes]) -> list[bytes] | None:
        decoder = new_decoder()
        try:
            found = [message for piece in stream for message in decoder.feed(piece)]
        except BadMessage:
            return None
        return list(map(_line, found))

    whole = lines([data])
    assert lines(pieces(data)) == whole
    if whole and max(map(len, whole)) <= _LIMIT:
        again = lines(whole)
        # A set's members may come in another order.
        assert again and [sorted(line) for line in again] == [sorted(line) for line in whole]


def check_worker_messages(data: bytes) -> None:
    _check(lambda: Decoder(_BETWEEN_WORKERS, _LIMIT), data)


def check_errands(data: bytes) -> None:
    _check(lambda: Decoder(_OF_AN_ERRAND, _LIMIT), data)


def check_batches(data: bytes) -> None:
    """A long batch takes a quicker decoder, which gives what the usual one does wherever that accepts it."""
    usual, quick = (Decoder[Struct](Batch, 2 * _LIMIT) for _ in range(2))
    quick.is_bulky, line = True, data.replace(b"\n", b"") + b" " * 20_000 + b"\n"
    with suppress(BadMessage):
        found = quick.feed(line)
        assert list(map(_line, found)) == list(map(_line, usual.feed(line)))


def batch_seeds() -> list[bytes]:
    seed = json.dumps(_example(inspect.type_info(Batch))).encode()
    return [seed, seed.replace(b"\\udcff", b"")]


def check_hook_event(data: bytes) -> None:
    assert isinstance(parse_event(os.fsdecode(data)), dict)


def check_control_messages(data: bytes) -> None:
    _check(lambda: protocol.ControlDecoder(_ON_THE_CONTROL_SOCKET), data)


def _example(kind: inspect.Type, depth: int = 0) -> Any:
    """JSON that fits the type. A list holds one item for each type that it may hold."""

    def inner(other: inspect.Type) -> Any:
        return _example(other, depth + 1)

    match kind:
        case inspect.CollectionType() if depth > 5:  # some types hold themselves
            return []
        case inspect.StructType(array_like=False):
            tag = {kind.tag_field: kind.tag} if kind.tag_field else {}
            return tag | {field.encode_name: inner(field.type) for field in kind.fields}
        case inspect.StructType() | inspect.NamedTupleType():
            return [inner(field.type) for field in kind.fields]
        case inspect.TupleType():
            return [inner(item) for item in kind.item_types]
        case inspect.CollectionType(item_type=inspect.UnionType(types=items)):
            return [inner(item) for item in items]
        case inspect.CollectionType():
            return [inner(kind.item_type)]
        case inspect.DictType():
            return {"a": inner(kind.value_type)}
        case inspect.UnionType():
            return inner(kind.types[0])
        case inspect.LiteralType():
            return kind.values[0]
    plain = {
        inspect.StrType: "a\udcff",
        inspect.BytesType: "YQ==",
        inspect.BoolType: True,
        inspect.NoneType: None,
    }
    return plain.get(type(kind), 1)


def _seeds(schema: Any) -> list[bytes]:
    """One valid message of each type."""
    return [json.dumps(_example(inspect.type_info(each))).encode() + b"\n" for each in get_args(schema)]


TARGETS = {
    "batches": FuzzTarget(check_batches, batch_seeds, _LIMIT, timeout=30),
    "hook-event": FuzzTarget(
        check_hook_event, lambda: [b'{"prompt": "a\\ud83d\\ude00", "b": [1]}'], LONGEST_EVENT
    ),
    "worker-messages": FuzzTarget(
        check_worker_messages, lambda: _seeds(_BETWEEN_WORKERS), _LIMIT, timeout=30
    ),
    "errands": FuzzTarget(check_errands, lambda: _seeds(_OF_AN_ERRAND), _LIMIT, timeout=30),
    "control-messages": FuzzTarget(
        check_control_messages, lambda: _seeds(_ON_THE_CONTROL_SOCKET), _LIMIT, timeout=30
    ),
}
