"""Finds the names that a client claims to speak to: a TLS server name, or the Host of each HTTP request.

One address may serve many sites, so a connection to an allowed name could ask for another one there. A
ClientHello or a request's head is held back until its name has been checked. Other protocols are never held
up, since their client may wait for a reply: `EHLO a.test` passes at once. No I/O.
"""

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from sandbox.core.gateway.relay.client_hello import HANDSHAKE_RECORD, ClientHello
from sandbox.core.policy.hosts import split_port

if TYPE_CHECKING:
    import h11

MAX_HEAD = 65536

_LONGEST_METHOD = 32
# It looks for the line's end first, or each " HTTP/" in an unfinished line would be tried in turn.
_REQUEST_LINE = re.compile(rb"(?=[^\n]*+\n)(?!PRI \* HTTP/2)[!-~]{1,32}[ \t][^\n]*[ \t](?i:HTTP)/")
_MAY_BECOME_REQUEST_LINE = re.compile(rb"[!-~]{0,32}|[!-~]{1,32}[ \t][^\n]*+")
_SURELY_REQUEST_LINE = re.compile(rb"(?i)[a-z]+[ \t]+(?:/|https?://)")
_ABSOLUTE_TARGET = re.compile(rb"[^/]*//([^/?#]*)")


class Malformed(Exception):
    """Its message is the rule in the record."""


def has_ambiguous_framing(message: "h11.Request | h11.Response") -> bool:
    """h11 refuses the other ambiguities itself."""
    names = {name for name, _ in message.headers}
    return b"transfer-encoding" in names and (b"content-length" in names or message.http_version < b"1.1")


class Inspector:
    """`check` is called with each claimed name before its message is let through, and may raise."""

    def __init__(self, check: Callable[[str], None]) -> None:
        self._check = check
        self._step: Callable[[bytes], bytes] | None = self._opening
        self._line = bytearray()  # the start of a message, while its protocol is unknown
        self._held = bytearray()
        self._released = 0

    @property
    def finished(self) -> bool:
        """The rest of the stream is opaque."""
        return self._step is None

    @property
    def is_holding(self) -> bool:
        return bool(self._held)

    def feed(self, data: bytes) -> bytes:
        """Returns the bytes that may go on. Raises Malformed."""
        self._held += data
        while data and self._step:
            data = self._step(data)
        released = bytes(self._held if self.finished else self._held[: self._released])
        del self._held[: len(released)]
        self._released = 0
        return released

    # Each step takes new bytes, and returns those that are for the next step.

    def _opening(self, data: bytes) -> bytes:
        # Servers pass over empty lines, however many there are.
        self._line += data if self._line else data.lstrip(b"\r\n")
        if (
            len(self._line) - len(data) > _LONGEST_METHOD
            and len(self._line) <= MAX_HEAD
            and b"\n" not in data
        ):
            self._released = len(self._held)  # nothing is decided before the line ends
            return b""
        line, self._line = bytes(self._line), bytearray()
        if line.startswith(HANDSHAKE_RECORD):
            self._hello, self._step = ClientHello(), self._tls
            return line
        if _REQUEST_LINE.match(line):
            import h11

            from sandbox.core.gateway.http import new_connection

            self._parser = new_connection(h11.SERVER, MAX_HEAD)
            self._step = self._http
            return line
        if line == HANDSHAKE_RECORD[:1]:
            self._line += line
        elif len(line.partition(b"\n")[0]) > MAX_HEAD and _SURELY_REQUEST_LINE.match(line):
            raise Malformed("malformed HTTP request")
        elif len(line) <= MAX_HEAD and _MAY_BECOME_REQUEST_LINE.fullmatch(line):
            # No server acts on part of a request line, and another protocol may be waiting for a reply.
            self._line += line
            self._released = len(self._held)
        else:
            self._step = None
        return b""

    def _tls(self, data: bytes) -> bytes:
        try:
            names = self._hello.feed(data)
        except ValueError:
            raise Malformed("malformed TLS ClientHello") from None
        if names is not None:
            for name in names:
                self._check(name.decode("ascii", "backslashreplace"))
            self._step = None
        return b""

    def _http(self, data: bytes) -> bytes:
        import h11

        self._parser.receive_data(data)
        try:
            while (part := self._parser.next_event()) is not h11.NEED_DATA:
                if isinstance(part, h11.Request):
                    self._check_request(part)
                elif isinstance(part, h11.EndOfMessage):
                    rest = self._parser.trailing_data[0]
                    self._released, self._step = len(self._held) - len(rest), self._opening
                    return rest
        except h11.RemoteProtocolError:
            raise Malformed("malformed HTTP request") from None
        if self._parser.their_state is h11.SEND_BODY:
            self._released = len(self._held)
        return b""

    def _check_request(self, request: "h11.Request") -> None:
        if has_ambiguous_framing(request):
            raise Malformed("ambiguous HTTP framing")
        authorities = [value for name, value in request.headers if name == b"host"]
        if not request.target.startswith(b"/") and (absolute := _ABSOLUTE_TARGET.match(request.target)):
            authorities.append(absolute[1])
        elif request.method == b"CONNECT":
            authorities.append(request.target)
        for authority in authorities:
            text = authority.decode("ascii", "backslashreplace")
            host, port = split_port(text)
            self._check(host if not port or port.isdigit() else text)
