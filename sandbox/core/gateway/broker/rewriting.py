"""What the broker accepts, and how it rewrites a request and its response. No I/O."""

import hmac
import re
from urllib.parse import unquote_to_bytes

import h11

from sandbox.core.gateway.broker.credentials import Brokered
from sandbox.core.gateway.broker.masking import Masker
from sandbox.core.gateway.relay.inspection import has_ambiguous_framing

_HOP_BY_HOP = {b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"te", b"trailer"}
# A compressed or partial reply could carry the key past the mask.
_NOT_SENT_UP = _HOP_BY_HOP | {b"host", b"upgrade", b"accept-encoding", b"sec-websocket-extensions", b"range"}
_COMPRESSING = (b"content-encoding", b"sec-websocket-extensions")


class Rejected(Exception):
    """The broker answers this request itself: 4xx for a refusal, 5xx for a failure."""

    def __init__(self, status: int, reason: str) -> None:
        self.status = status
        self.reason = reason


def path_of(request: h11.Request) -> str:
    return re.split(rb"[?#]", request.target)[0].decode()


def upstream_request(request: h11.Request, credential: Brokered) -> h11.Request:
    """Raises Rejected."""
    if has_ambiguous_framing(request):
        raise Rejected(400, "ambiguous HTTP framing")
    if request.method.upper() in (b"CONNECT", b"TRACE"):
        raise Rejected(405, f"{request.method.decode()} is not brokered")
    allowed = [name.lower().encode() for name in (credential.header, *credential.habits.other_headers)]
    given = [(name, value) for name, value in request.headers if name in allowed]
    key, key_header = _with_real_key([value for _, value in given], credential), given[0][0]
    for asked, meant in credential.habits.paths:
        if request.target.startswith(asked.encode()):
            target = meant.encode() + request.target[len(asked) :]
            request = h11.Request(
                method=request.method,
                target=target,
                headers=request.headers,
                http_version=request.http_version,
            )
    path, prefix = path_of(request), credential.upstream.path
    climbs = b".." in re.split(rb"[/\\;]", unquote_to_bytes(unquote_to_bytes(path)))
    if not f"{path}/".startswith(f"{prefix}/") or (prefix and climbs):
        raise Rejected(403, f"outside {credential.upstream}")
    headers = [(b"Host", credential.upstream.authority.encode()), (b"Accept-Encoding", b"identity")]
    for name, value in request.headers.raw_items():
        if name.lower() == key_header:
            headers.append((name, key))
        elif name.lower() == b"upgrade" and value.lower() == b"websocket":
            headers += [(name, value), (b"Connection", b"Upgrade")]
        elif name.lower() not in _NOT_SENT_UP:
            headers.append((name, value))
    return h11.Request(method=request.method, target=request.target, headers=headers)


def _with_real_key(values: list[bytes], credential: Brokered) -> bytes:
    """In the form that the client used, plain or Bearer. No other key may be sent in this header."""
    match = re.fullmatch(rb"((?i:bearer) +)?(.*)", values[0]) if len(values) == 1 else None
    if not match or not hmac.compare_digest(match[2], credential.stand_in.encode()):
        raise Rejected(401, f"{credential.header} does not hold the stand-in from ${credential.name}")
    return (b"Bearer " if match[1] else b"") + credential.key.encode()


def client_response(
    response: h11.Response | h11.InformationalResponse, masker: Masker
) -> h11.Response | h11.InformationalResponse:
    """Raises Rejected."""
    if isinstance(response, h11.Response) and has_ambiguous_framing(response):
        raise Rejected(502, "the upstream's framing is ambiguous")
    for name, value in response.headers:
        if name in _COMPRESSING and value.lower() not in (b"", b"identity"):
            raise Rejected(502, "the upstream compressed its reply, although asked not to")
    dropped = set() if response.status_code == 101 else _HOP_BY_HOP
    headers = [
        (masker.whole(name), masker.whole(value))
        for name, value in response.headers.raw_items()
        if name.lower() not in dropped
    ]
    return type(response)(
        status_code=response.status_code, reason=masker.whole(response.reason), headers=headers
    )
