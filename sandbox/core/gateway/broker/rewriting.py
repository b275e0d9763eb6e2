"""What the broker accepts, and how it rewrites a request and its response. No I/O."""

import base64
import binascii
import hmac
import json
import re
from collections.abc import Collection, Sequence
from typing import Any
from urllib.parse import unquote

import h11

from sandbox.core.gateway.broker.masking import Masker
from sandbox.core.gateway.relay.inspection import has_ambiguous_framing
from sandbox.core.gateway.urls import Url
from sandbox.core.policy.reasons import Reason

Headers = Sequence[tuple[bytes, bytes]]

_HOP_BY_HOP = {b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"te", b"trailer"}
# A compressed or partial reply could carry a secret past the mask. The others would change what was judged.
_NOT_WITH_A_SECRET = {
    b"accept-encoding", b"sec-websocket-extensions", b"range",
    b"x-http-method-override", b"x-http-method", b"x-method-override", b"x-original-url", b"x-rewrite-url",
}  # fmt: skip
_COMPRESSING = (b"content-encoding", b"sec-websocket-extensions")
_FRAMING = {b"content-length", b"transfer-encoding"}


class Rejected(Exception):
    """The broker answers this request itself: 4xx for a refusal, 5xx for a failure."""

    def __init__(
        self,
        status: int,
        message: str,
        rule: Reason | None = None,
        allow: str | None = None,
        is_unheard: bool = False,
    ) -> None:
        self.status = status
        self.message = message
        self.rule = rule
        self.allow = allow  # the flag that would lift it
        self.is_unheard = is_unheard  # it is a question that nobody answered


def path_of(target: bytes) -> str:
    return re.split(rb"[?#]", target)[0].decode()


def lenient_path(path: str) -> str:
    """As the most lenient server might read it."""
    return re.sub(r";[^/]*", "", re.sub(r"[/\\]+", "/", unquote(unquote(path)).lower()))


def has_dot_segment(path: str) -> bool:
    return bool({".", ".."} & set(re.split(r"[/\\;]", unquote(unquote(path)))))


def names_a_method(query: str) -> bool:
    """Some servers let `?_method=DELETE` override the request's own."""
    return bool(re.search(r"(?i)[?&;]_method(?!\w)", unquote(query)))


def check_request(request: h11.Request) -> None:
    """Raises Rejected."""
    if has_ambiguous_framing(request):
        raise Rejected(400, "ambiguous HTTP framing")
    if request.method.upper() in (b"CONNECT", b"TRACE"):
        raise Rejected(405, f"{request.method.decode()} is not brokered")


def target_below(request: h11.Request, upstream: Url, paths: Sequence[tuple[str, str]]) -> bytes:
    """For a base URL. `paths` maps prefixes that a client sends to the real ones. Raises Rejected."""
    target = request.target
    for asked, meant in paths:
        if target.startswith(asked.encode()):
            target = meant.encode() + target[len(asked) :]
    path = path_of(target)
    if not f"{path}/".startswith(f"{upstream.path}/") or (upstream.path and has_dot_segment(path)):
        raise Rejected(403, f"outside {upstream}")
    return target


def swap_stand_in(value: bytes, stand_in: str, key: str) -> bytes | None:
    """A header's value with the real key, in the form that the client used. None if it has no stand-in."""
    scheme, _, given = value.rpartition(b" ")
    wanted, real = stand_in.encode(), key.encode()
    word = {b"": b"", b"bearer": b"Bearer ", b"token": b"token "}.get(scheme := scheme.strip().lower())
    if word is not None:
        return word + real if hmac.compare_digest(given, wanted) else None
    try:
        parts = base64.b64decode(given, validate=True).split(b":", 1) if scheme == b"basic" else []
    except binascii.Error:
        return None
    with_key = [real if hmac.compare_digest(part, wanted) else part for part in parts]
    return b"Basic " + base64.b64encode(b":".join(with_key)) if wanted in parts else None


def upstream_request(
    request: h11.Request, upstream: Url, target: bytes, login: Headers, has_secret: bool, length: int | None
) -> h11.Request:
    """`login` replaces the client's headers of those names. `length` is that of a body of our own."""
    dropped = _HOP_BY_HOP | {b"host", b"upgrade", b"expect"} | {name.lower() for name, _ in login}
    headers = [(b"Host", upstream.authority.encode()), *login]
    if has_secret:
        dropped |= _NOT_WITH_A_SECRET
        headers.append((b"Accept-Encoding", b"identity"))
    if length is not None:
        dropped |= _FRAMING
        headers.append((b"Content-Length", b"%d" % length))
    for name, value in request.headers.raw_items():
        if name.lower() == b"upgrade" and value.lower() == b"websocket":
            headers += [(name, value), (b"Connection", b"Upgrade")]
        elif name.lower() not in dropped:
            headers.append((name, value))
    try:
        return h11.Request(method=request.method, target=target, headers=headers)
    except h11.LocalProtocolError:  # whose message would quote the secret
        raise Rejected(502, "a login or an address holds a character that HTTP does not take") from None


def client_response(
    response: h11.Response | h11.InformationalResponse,
    masker: Masker | None,
    dropped: Collection[bytes] = (),
    length: int | None = None,
) -> h11.Response | h11.InformationalResponse:
    """With no `masker`, the request had no secret. Raises Rejected."""
    if isinstance(response, h11.Response) and has_ambiguous_framing(response):
        raise Rejected(502, "the upstream's framing is ambiguous")
    for name, value in response.headers if masker else ():
        if name in _COMPRESSING and value.lower() not in (b"", b"identity"):
            raise Rejected(502, "the upstream compressed its reply, although asked not to")
    left_out = {*dropped, *(() if response.status_code == 101 else _HOP_BY_HOP)}
    left_out |= {b"accept-ranges"} if masker else set()
    left_out |= _FRAMING if length is not None else set()
    masker = masker or Masker(())
    headers = [
        (masker.whole(name), masker.whole(value))
        for name, value in response.headers.raw_items()
        if name.lower() not in left_out
    ]
    headers += [] if length is None else [(b"Content-Length", b"%d" % length)]
    return type(response)(
        status_code=response.status_code, reason=masker.whole(response.reason), headers=headers
    )


def json_object(body: bytes) -> dict[str, Any] | None:
    """None also where a key comes twice, since servers disagree on which counts."""

    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(fields := dict(pairs)) < len(pairs):
            raise ValueError
        return fields

    try:
        found = json.loads(body.decode(), object_pairs_hook=once_each)
    except (ValueError, RecursionError):
        return None
    return found if isinstance(found, dict) else None


def without_fields(body: bytes, names: Collection[str]) -> bytes:
    """JSON, with the texts of those fields emptied."""
    field = rb'(?<!\\)("(?:%s)"\s*+:\s*+)"(?:[^"\\]|\\.)*+"' % b"|".join(re.escape(n.encode()) for n in names)
    return re.sub(field, rb'\1""', body) if names else body
