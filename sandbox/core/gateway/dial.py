"""The host's side of a connection: resolving a name, and reaching it directly or through the proxy."""

import asyncio
import os
import re
import socket
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address, IPv6Address
from itertools import zip_longest

from sandbox.core.gateway.proxy_settings import Proxies
from sandbox.core.gateway.pump import tune
from sandbox.core.gateway.urls import Url, basic_auth
from sandbox.core.policy.addresses import Address, carried, parse_address
from sandbox.core.policy.hosts import Host, apparent_scope, join_port

DIAL_SECONDS = 30.0
MAX_LOOKUPS = 1024
LOOPBACK = (IPv4Address("127.0.0.1"), IPv6Address("::1"))

_NEXT_ADDRESS_SECONDS = 0.25  # RFC 8305
_OPTIONAL_LOOKUP_SECONDS = 2.0
_KEEP_SECONDS = 30.0
_KEPT_LOOKUPS = 1024
_MAX_PROXY_REPLY = 16384

MakeSocket = Callable[[int, int], socket.socket]


class Dialer:
    def __init__(self, proxies: Proxies | None) -> None:
        self._proxies = proxies
        self._threads = ThreadPoolExecutor(16)
        self._lookups: dict[str, tuple[float, asyncio.Future[list[Address]]]] = {}
        self._pending: set[asyncio.Future[list[Address]]] = set()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def proxy_for(self, host: Host, port: int | None) -> Url | None:
        if not self._proxies or apparent_scope(host) == "loopback":
            return None
        return self._proxies.choose(host, port)

    async def resolve(self, host: Host, optional: bool = False) -> list[Address]:
        """One lookup serves the client's query and the connections that follow it. Raises OSError.

        An `optional` lookup is waited for only briefly, and is not tried again soon after it failed.
        """
        if not isinstance(host, str):
            return [host]
        if apparent_scope(host) == "loopback":
            return list(LOOPBACK)
        now = time.monotonic()
        started, lookup = self._lookups.pop(host, (now, None))
        is_old = now > started + _KEEP_SECONDS
        if lookup is None or (lookup.done() and (is_old or (lookup.exception() and not optional))):
            started, lookup = now, self._start_lookup(host)
        self._lookups[host] = started, lookup
        if len(self._lookups) > _KEPT_LOOKUPS:
            del self._lookups[next(iter(self._lookups))]
        if lookup.done():
            return lookup.result()
        async with asyncio.timeout(started + _OPTIONAL_LOOKUP_SECONDS - now if optional else None):
            return await asyncio.shield(lookup)

    def _start_lookup(self, name: str) -> asyncio.Future[list[Address]]:
        if len(self._pending) >= MAX_LOOKUPS:
            raise socket.gaierror(socket.EAI_AGAIN, f"{MAX_LOOKUPS} lookups are waiting already")
        lookup = asyncio.get_running_loop().run_in_executor(self._threads, _look_up, name)
        self._pending.add(lookup)
        lookup.add_done_callback(self._pending.discard)
        lookup.add_done_callback(lambda _: lookup.cancelled() or lookup.exception())  # Nobody may be waiting.
        return lookup

    async def dial(
        self,
        host: Host,
        port: int,
        permitted: Callable[[list[Address]], list[Address]],
        proxy: Url | None = None,
    ) -> tuple[socket.socket, Address | None]:
        """Returns the address too, unless the proxy chose it. `permitted` raises if none is."""
        async with asyncio.timeout(DIAL_SECONDS):
            if not (proxy := proxy or self.proxy_for(host, port)):
                return await connect_any(permitted(await self.resolve(host)), port)
            try:
                addresses = await self.resolve(host, optional=True)
            except OSError:
                pass  # Behind a proxy, the host often cannot resolve outside names.
            else:
                # The proxy may pick any of them, so each has to be permitted.
                for address in addresses:
                    permitted([address])
            connection, _ = await connect_any(await self.resolve(proxy.host), proxy.port)
            try:
                await _open_tunnel(connection, proxy, join_port(host, port))
            except BaseException:
                connection.close()
                raise
            return connection, None


def _look_up(name: str) -> list[Address]:
    """The families take turns, so that a broken one costs a single attempt."""
    rows = socket.getaddrinfo(name.encode(), None, type=socket.SOCK_STREAM)
    addresses = list(dict.fromkeys(parse_address(str(row[4][0])) for row in rows))
    preferred = [address for address in addresses if address.version == addresses[0].version]
    others = [address for address in addresses if address not in preferred]
    return [address for pair in zip_longest(preferred, others) for address in pair if address is not None]


async def connect_any(
    addresses: Sequence[Address], port: int, make: MakeSocket = socket.socket
) -> tuple[socket.socket, Address]:
    """Starts on the next address when one fails or is slow. The first to answer wins."""
    if len(addresses) == 1:
        return await _connect(addresses[0], port, make)
    untried = list(addresses)
    attempts: set[asyncio.Task[tuple[socket.socket, Address]]] = set()
    errors = []
    try:
        while untried or attempts:
            if untried:
                attempts.add(asyncio.create_task(_connect(untried.pop(0), port, make)))
            patience = _NEXT_ADDRESS_SECONDS if untried else None
            ended, _ = await asyncio.wait(attempts, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            for attempt in ended:
                attempts.remove(attempt)
                if (error := attempt.exception()) is None:
                    return attempt.result()
                errors.append(error)
        raise errors[0]
    finally:
        for attempt in attempts:
            if not attempt.cancel() and not attempt.exception():
                attempt.result()[0].close()


async def _connect(address: Address, port: int, make: MakeSocket) -> tuple[socket.socket, Address]:
    connection = make(socket.AF_INET if address.version == 4 else socket.AF_INET6, socket.SOCK_STREAM)
    try:
        await asyncio.get_running_loop().sock_connect(tune(connection), (str(address), port))
    except BaseException:
        connection.close()
        raise
    return connection, address


async def _open_tunnel(connection: socket.socket, proxy: Url, target: str) -> None:
    loop = asyncio.get_running_loop()
    lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
    if proxy.login:
        lines.append(f"Proxy-Authorization: {basic_auth(proxy.login)}")
    await loop.sock_sendall(connection, "\r\n".join([*lines, "", ""]).encode())
    reply = b""
    # A byte at a time, because what follows the reply belongs to the client.
    while not reply.endswith((b"\n\r\n", b"\n\n")):
        if len(reply) > _MAX_PROXY_REPLY or not (byte := await loop.sock_recv(connection, 1)):
            raise ConnectionError("the proxy's reply is not HTTP")
        reply += byte
    if not (status := re.match(rb"HTTP/1\.[01] (\d{3})", reply)):
        raise ConnectionError("the proxy's reply is not HTTP")
    if not status[1].startswith(b"2"):
        raise ConnectionError(f"the proxy answered {status[1].decode()}")


def is_own(address: Address) -> bool:
    import psutil  # few connections need it

    listed = (each for addresses in psutil.net_if_addrs().values() for each in addresses)
    own = {parse_address(each.address) for each in listed if each.family in (socket.AF_INET, socket.AF_INET6)}
    return carried(address) in own or address in own


def reason_for(error: OSError) -> str:
    if isinstance(error, socket.gaierror):
        return f"cannot resolve the name: {error.strerror}"
    # asyncio replaces the text of a failed connect with one that does not say why.
    return os.strerror(error.errno) if error.errno else str(error) or "timed out"
