"""JSON-RPC, one message a line. No I/O.

No line is passed on as it came. It is parsed here and written anew, so the two ends cannot read it otherwise
than we did.
"""

import json
import math
import re
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

from sandbox.core.text import shorten

LONGEST_LINE = 16 << 20
DEEPEST = 64
MOST_VALUES = 200_000
LONGEST_ID = 256

PARSE_ERROR, INVALID_REQUEST, NO_SUCH_METHOD, INVALID_PARAMS = -32700, -32600, -32601, -32602
INTERNAL_ERROR = -32603

JsonObject = dict[str, Any]
RpcId = int | str

_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
# How the common libraries begin a message.
_HEAD = re.compile(
    rb'\{(?:"jsonrpc": ?"2\.0", ?)?"id": ?(0|[1-9]\d{0,14}|"[\w.:-]{1,256}"), ?'
    rb'(?:"jsonrpc": ?"2\.0", ?)?"(method|result|error)"'
)


class RpcCall(NamedTuple):
    id: RpcId | None  # None for a notification
    method: str
    params: JsonObject


class RpcResponse(NamedTuple):
    id: RpcId | None
    result: Any
    error: JsonObject | None


class BadRpcLine(NamedTuple):
    code: int
    why: str
    id: RpcId | None = None  # that it seems to have, so that nobody waits for it for ever
    is_response: bool = False


RpcMessage = RpcCall | RpcResponse | BadRpcLine


class RpcReader:
    def __init__(self) -> None:
        self._line = bytearray()
        self._is_skipping = False  # the rest of a line that was refused

    def feed(self, data: bytes) -> Iterator[RpcMessage]:
        """A line is refused as soon as it is too long, not when it ends."""
        pieces = data.split(b"\n")
        for number, piece in enumerate(pieces, 1):
            if not self._is_skipping:
                self._line += piece
            if len(self._line) > LONGEST_LINE:
                refusal = _bad(self._line, INVALID_REQUEST, f"it is longer than {LONGEST_LINE >> 20} MiB")
                self._line, self._is_skipping = bytearray(), True
                yield refusal
            if number < len(pieces):
                line, self._line, self._is_skipping = bytes(self._line), bytearray(), False
                if line.strip():
                    yield parse(line)


def parse(line: bytes) -> RpcMessage:
    try:
        _check_extent(line)
        message = json.loads(
            line.decode(), object_pairs_hook=_without_repeats, parse_float=_finite, parse_constant=_finite
        )
    except (json.JSONDecodeError, UnicodeError):
        return _bad(line, PARSE_ERROR, f"it is not JSON: {shorten(line[:200].decode(errors='replace'), 60)}")
    except ValueError as error:
        return _bad(line, INVALID_REQUEST, str(error))
    if isinstance(message, list):
        return BadRpcLine(INVALID_REQUEST, "it is a batch")
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        return _bad(line, INVALID_REQUEST, "it is not JSON-RPC 2.0")
    parts, id = message.keys() & {"method", "result", "error"}, message.get("id")
    if not (is_id(id) or "id" not in message or (id is None and parts == {"error"})):
        return BadRpcLine(INVALID_REQUEST, "its id is neither a whole number nor a short string")
    params = {} if message.get("params") is None else message["params"]
    if parts == {"method"} and isinstance(message["method"], str) and isinstance(params, dict):
        return RpcCall(id, message["method"], params)
    if parts == {"result"} or (parts == {"error"} and isinstance(message["error"], dict)):
        return RpcResponse(id, message.get("result"), message.get("error"))
    return BadRpcLine(INVALID_REQUEST, "it is neither a call nor a response", id, "method" not in parts)


def is_id(value: object) -> bool:
    """Python would take `true` and `1.0` for 1."""
    return (type(value) is int and abs(value) < 1 << 63) or (type(value) is str and len(value) <= LONGEST_ID)


def _bad(line: bytes | bytearray, code: int, why: str) -> BadRpcLine:
    if head := _HEAD.match(line):
        return BadRpcLine(code, why, json.loads(head[1]), head[2] != b"method")
    return BadRpcLine(code, why)


def _check_extent(line: bytes) -> None:
    """Before it is parsed, which takes some forty times the line's size in memory."""
    too_many = ValueError(f"it holds more than {MOST_VALUES:,} values")
    unescaped = line.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 4 * MOST_VALUES:
        raise too_many
    outside_strings = b"".join(unescaped.split(b'"')[::2])
    brackets = outside_strings.translate(None, _NOT_BRACKETS)
    if outside_strings.count(b",") + len(brackets) // 2 > MOST_VALUES:
        raise too_many
    if max(accumulate(1 if each in b"[{" else -1 for each in brackets), default=0) > DEEPEST:
        raise ValueError(f"it is nested more than {DEEPEST} deep")


def _without_repeats(pairs: list[tuple[str, Any]]) -> JsonObject:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("it has the same key twice")
    return members


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError("it holds a number that is not finite")
    return number


def call_line(id: RpcId | None, method: str, params: JsonObject) -> bytes:
    return _line(({} if id is None else {"id": id}) | {"method": method, "params": params})


def result_line(id: RpcId, result: JsonObject) -> bytes:
    return _line({"id": id, "result": result})


def error_line(id: RpcId | None, code: int, message: str, data: str | None = None) -> bytes:
    return _line({"id": id, "error": {"code": code, "message": message} | ({"data": data} if data else {})})


def _line(members: JsonObject) -> bytes:
    text = json.dumps({"jsonrpc": "2.0"} | members, ensure_ascii=False, separators=(",", ":"))
    for separator in "\x85\u2028\u2029":  # some readers end a line at these too
        text = text.replace(separator, f"\\u{ord(separator):04x}")
    return text.encode(errors="replace") + b"\n"  # strict parsers refuse half a surrogate pair
