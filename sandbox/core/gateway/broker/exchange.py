"""One request from the sandbox, and its reply. A service reads it, decides, and sends it on or answers it.

A secret is added only in `send`, through a `Login`, and that login's secrets are masked in the reply:

    response = await exchange.send(upstream, login)
    await exchange.pass_on(response)

A body is streamed, unless `peek` has read all of it. Only then can the request be sent twice, as after a 401.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Protocol

import h11

from sandbox.core.gateway.broker.masking import Masker
from sandbox.core.gateway.broker.rewriting import (
    Headers,
    Rejected,
    client_response,
    path_of,
    upstream_request,
)
from sandbox.core.gateway.broker.upstreams import HttpConnection, Upstream
from sandbox.core.ipc.events import Actor

CLIENT_IDLE_SECONDS = 120.0  # for a request's head, and for each piece of its body
UPSTREAM_IDLE_SECONDS = 3600.0  # a model may think for a long time before its first byte
LONGEST_READ_BODY = 1 << 20  # of a request that is judged by its body, or sent twice
LONGEST_READ_REPLY = 16 << 20  # that is rewritten

UpstreamResponse = h11.Response | h11.InformationalResponse


class Login:
    """The headers that the broker adds to a request. This base class adds none."""

    headers: Headers = ()
    secrets: Sequence[str] = ()  # masked in the reply
    keeps_cookies = False  # a cookie may be a login of its own

    async def renew(self) -> bool:
        """After a 401: whether there is something else to try."""
        return False

    def refusal(self) -> Rejected | None:
        """What to say in place of a 401."""
        return None


class FixedLogin(Login):
    def __init__(self, headers: Headers, secrets: Sequence[str], expired: str = "") -> None:
        self.headers, self.secrets, self._expired = headers, secrets, expired

    def refusal(self) -> Rejected | None:
        return Rejected(502, self._expired) if self._expired else None


ANONYMOUS = Login()


class RequestSource(Protocol):
    """The connection that a request came on."""

    client: HttpConnection
    actor: Actor | None

    async def reach(self, upstream: Upstream) -> HttpConnection: ...
    def note_reply(self, status: int) -> None: ...


class Exchange:
    def __init__(self, source: RequestSource, request: h11.Request, destination: Upstream | None) -> None:
        self.source, self.request, self.actor = source, request, source.actor
        self.method, self.target = request.method.decode(), request.target
        self.destination = destination  # for the record
        self.is_for_git = False  # which shows an error only if it is plain text
        self._client = source.client
        self._held = b""  # of the body: read, and not yet sent on
        self._has_ended = False
        self._login = ANONYMOUS
        self._server: HttpConnection | None = None
        self._upload: asyncio.Task[None] | None = None
        self._upload_error: Exception | None = None

    @property
    def path(self) -> str:
        return path_of(self.target)

    @property
    def query(self) -> str:
        return self.target[len(self.path) :].decode()

    def values(self, *names: str) -> list[tuple[bytes, bytes]]:
        return [(name, value) for name, value in self.request.headers if name.decode() in names]

    def header(self, name: str) -> str:
        return b", ".join(value for _, value in self.values(name)).decode("latin-1")

    def drop_header(self, name: str) -> None:
        given = self.request
        kept = [each for each in given.headers.raw_items() if each[0].lower().decode() != name]
        self.request = h11.Request(
            method=given.method, target=given.target, headers=kept, http_version=given.http_version
        )

    async def take(self, seconds: float | None = CLIENT_IDLE_SECONDS) -> bytes:
        """The body's next piece. Empty at its end."""
        if self._held:
            piece, self._held = self._held, b""
            return piece
        if self._client.http.they_are_waiting_for_100_continue:
            await self._client.send(h11.InformationalResponse(status_code=100, headers=[]))
        while not self._has_ended:
            part = await next_from_client(self._client, seconds)
            self._has_ended = not isinstance(part, h11.Data)
            if isinstance(part, h11.Data) and part.data:
                return bytes(part.data)
        return b""

    def put_back(self, data: bytes) -> None:
        self._held = data + self._held

    async def peek(self) -> tuple[bytes, bool]:
        """The start of the body, and whether that is all of it. It can still be sent on."""
        body = bytearray()
        while len(body) <= LONGEST_READ_BODY and (piece := await self.take()):
            body += piece
        self.put_back(bytes(body))
        return self._held, self._has_ended

    async def body(self) -> bytes:
        body, is_whole = await self.peek()
        if not is_whole:
            raise Rejected(413, f"a body of over {LONGEST_READ_BODY:,} bytes cannot be judged")
        return body

    async def discard_body(self) -> None:
        while await self.take():
            pass

    @property
    def can_repeat(self) -> bool:
        return self._has_ended and not self._upload

    async def send(
        self, upstream: Upstream, login: Login = ANONYMOUS, target: bytes = b"", body: bytes | None = None
    ) -> UpstreamResponse:
        """Returns the head of the reply. `body` replaces the client's, which must have been read."""
        self.destination, self._login = upstream, login
        if self.header("content-length") in ("", "0") and not self.header("transfer-encoding"):
            await self.peek()
        response = await self._send_once(upstream, target or self.target, body)
        if response.status_code == 401 and self.can_repeat and await login.renew():
            response = await self._send_once(upstream, target or self.target, body)
        if response.status_code == 401 and (refusal := login.refusal()):
            raise refusal
        return response

    async def pass_on(
        self, response: UpstreamResponse, tap: Callable[[bytes], None] | None = None, is_packed: bool = False
    ) -> None:
        """`is_packed`: the body is git's own compressed data, in which a mask finds nothing."""
        await self._begin(response)
        if response.status_code == 101:
            return await self._tunnel()
        masker = Masker.of(() if is_packed else self._login.secrets)
        while piece := await self._piece_from_server():
            if tap:
                tap(piece)
            if data := masker.feed(piece):
                await self._client.send(h11.Data(data))
        await self._end(masker.flush())

    async def reply_body(self, response: UpstreamResponse) -> bytes:
        client_response(response, Masker(()))  # which refuses a compressed one
        body = bytearray()
        while piece := await self._piece_from_server():
            body += piece
            if len(body) > LONGEST_READ_REPLY:
                raise Rejected(
                    502, f"a reply of over {LONGEST_READ_REPLY:,} bytes cannot be checked for secrets"
                )
        return bytes(body)

    async def reply_with(self, response: UpstreamResponse, body: bytes) -> None:
        """The upstream's head, with another body."""
        is_empty = self.method == "HEAD" or response.status_code in (204, 304)
        await self._begin(response, None if is_empty else len(body))
        await self._end(b"" if is_empty else Masker.of(self._login.secrets).whole(body))

    async def answer(self, body: bytes, content_type: str, status: int = 200) -> None:
        """With no upstream."""
        headers = [("Content-Type", content_type), ("Content-Length", str(len(body)))]
        await self._client.send(h11.Response(status_code=status, headers=headers))
        await self._end(body)

    async def close(self) -> None:
        if self._upload:
            self._upload.cancel()
            await asyncio.gather(self._upload, return_exceptions=True)

    async def _send_once(self, upstream: Upstream, target: bytes, body: bytes | None) -> UpstreamResponse:
        login, length = self._login, None if body is None else len(body)
        request = upstream_request(
            self.request, upstream.url, target, login.headers, login is not ANONYMOUS, length
        )
        self._server = server = await self.source.reach(upstream)
        if self._has_ended:
            with suppress(OSError):  # The upstream may have answered early, and its reply will tell.
                whole = self._held if body is None else body
                parts = (request, *([h11.Data(whole)] if whole else []), h11.EndOfMessage())
                await server.write(b"".join(server.http.send(part) or b"" for part in parts))
        else:
            self._upload = asyncio.create_task(self._stream_up(request, server))
        while True:
            response = await self._from_server()
            assert isinstance(response, UpstreamResponse)
            if response.status_code >= 200 or response.status_code == 101:
                return response

    async def _stream_up(self, request: h11.Request, server: HttpConnection) -> None:
        part: h11.Event = request
        while True:
            try:
                await server.send(part)
            except OSError:
                return
            if isinstance(part, h11.EndOfMessage):
                return
            try:
                part = h11.Data(piece) if (piece := await self.take()) else h11.EndOfMessage()
            except (OSError, Rejected) as error:
                self._upload_error = error
                return server.writer.transport.abort()

    async def _from_server(self) -> object:
        assert self._server
        with self._reading_reply():
            return await self._server.next(UPSTREAM_IDLE_SECONDS)

    async def _piece_from_server(self) -> bytes:
        assert self._server
        with self._reading_reply():
            return await self._server.next_piece(UPSTREAM_IDLE_SECONDS)

    @contextmanager
    def _reading_reply(self) -> Iterator[None]:
        try:
            yield
        except (OSError, h11.RemoteProtocolError):
            # h11's own message may quote the reply, and so the key.
            raise self._upload_error or Rejected(
                502, "the upstream's reply broke off, or is not HTTP"
            ) from None

    async def _begin(self, response: UpstreamResponse, length: int | None = None) -> None:
        login = self._login
        masker = None if login is ANONYMOUS else Masker.of(login.secrets)
        dropped = (b"set-cookie",) if login.secrets and not login.keeps_cookies else ()
        rewritten = client_response(response, masker, dropped, length)
        self.source.note_reply(response.status_code)
        await self._client.send(rewritten)

    async def _end(self, data: bytes) -> None:
        if data:
            await self._client.send(h11.Data(data))
        await self._client.send(h11.EndOfMessage())

    async def _tunnel(self) -> None:
        """A WebSocket, until the upstream ends it or the client is gone."""
        client, server = self._client, self._server
        assert server

        async def send() -> None:
            with suppress(OSError):
                await server.write(client.http.trailing_data[0])
                while data := await client.read():
                    await server.write(data)
            server.writer.close()

        # A frame that happens to end as a key begins must not wait for the next frame.
        secrets = self._login.secrets
        masker = Masker.of(secrets, harmless=min([4, *(len(secret) // 4 for secret in secrets)]))
        sending = asyncio.create_task(send())
        try:
            await client.write(masker.feed(server.http.trailing_data[0]))
            while data := await server.read():
                await client.write(masker.feed(data))
            await client.write(masker.flush())
        finally:
            sending.cancel()


async def next_from_client(client: HttpConnection, seconds: float | None = CLIENT_IDLE_SECONDS) -> object:
    try:
        return await client.next(seconds)
    except h11.RemoteProtocolError as error:
        raise Rejected(431 if error.error_status_hint == 431 else 400, "malformed HTTP request") from None
