"""Git over the user's own ssh, which runs on the host.

The client inside sends what git writes as the body of one request, and gets what the server writes as the
body of the reply. A trailer says how it ended.
"""

import asyncio
import re
import shlex
import socket
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from typing import NamedTuple
from urllib.parse import parse_qsl, quote

import h11

from sandbox.core.gateway.broker.errands import Errands
from sandbox.core.gateway.broker.exchange import LONGEST_READ_BODY, Exchange
from sandbox.core.gateway.broker.git.lfs import LfsProxy
from sandbox.core.gateway.broker.git.wall import GitWall
from sandbox.core.gateway.broker.rewriting import Rejected
from sandbox.core.gateway.broker.upstreams import READ_SIZE, Upstream
from sandbox.core.gateway.context import GatewayContext
from sandbox.core.gateway.urls import Url
from sandbox.core.git.addresses import RemoteAddress, checked
from sandbox.core.ipc.errands import SSH_SERVICES, ErrandDone, ResolveSsh, RunSsh, SshTarget
from sandbox.core.ipc.events import NetworkEvent
from sandbox.core.policy.hosts import Host, parse_host
from sandbox.core.policy.reasons import Reason
from sandbox.core.text import printable, shorten

GO_DIRECT = 305  # the status that tells the client to run the ssh inside


class SshCall(NamedTuple):
    address: RemoteAddress
    service: str


def ssh_call(destination: str, port: str, command: str) -> SshCall | None:
    """None for anything but one of git's own commands."""
    try:
        program, path, *more = shlex.split(command[:4096])
    except ValueError:
        return None
    user, _, host = destination.rpartition("@")
    if not re.fullmatch("[0-9]{0,5}", port) or (service := " ".join([program, *more])) not in SSH_SERVICES:
        return None
    address = checked(RemoteAddress("ssh", user, host.strip("[]"), int(port) if port else None, path))
    return address and SshCall(address, service)


class GitOverSsh:
    def __init__(self, context: GatewayContext, errands: Errands, wall: GitWall, lfs: LfsProxy) -> None:
        self._context, self._errands, self._wall, self._lfs = context, errands, wall, lfs

    async def serve(self, exchange: Exchange) -> None:
        exchange.is_for_git = True
        asked = dict(parse_qsl(exchange.query[1:], errors="surrogateescape"))
        command = asked.get("command", "")
        call = ssh_call(asked.get("destination", ""), asked.get("port", ""), command)
        direct_verdict = self._direct_verdict(asked)
        if not call and direct_verdict != "deny":
            return await exchange.answer(b"", "text/plain", GO_DIRECT)
        if not call:
            if command.startswith("git-lfs-transfer "):  # git-lfs then asks for its HTTPS address
                return await exchange.answer(b"sandbox: LFS goes over HTTPS\n", "text/plain", 501)
            raise Rejected(
                403, f"only git's own commands go through the broker, not `{shorten(command, 80)}`"
            )
        address = call.address
        with suppress(ValueError):
            exchange.destination = Upstream(
                Url("ssh", parse_host(address.host), address.port or 22, "", None), Reason("rule", "ssh")
            )
        reason = self._wall.confirmed(address, exchange)
        if not reason and direct_verdict != "allow":
            try:
                reason = await self._wall.confirm(address, exchange)
            except Rejected as refusal:
                if not (refusal.is_unheard and direct_verdict == "ask"):
                    raise
        if not reason:
            return await exchange.answer(address.key.encode(), "text/plain", GO_DIRECT)
        exchange.destination = upstream = await self._upstream(address, reason)
        await self._run(exchange, call, upstream, asked.get("protocol", ""))

    def _direct_verdict(self, asked: dict[str, str]) -> str:
        """The host rules' verdict on where the client says that its own ssh would go. It opens nothing."""
        try:
            host, port = parse_host(asked.get("dials", "")), int(asked.get("dials_port", ""))
        except ValueError:
            return "deny"
        if Url("ssh", host, port, "", None).is_loopback and port in self._context.network.host_ports:
            return "allow"
        return self._context.rules.judge(host, port).decision

    async def _upstream(self, address: RemoteAddress, reason: Reason) -> Upstream:
        """A deny rule applies to the alias, to the host that it stands for, and to that host's addresses."""
        target = await self._errands.run(ResolveSsh(address), SshTarget)
        hosts: list[Host] = []
        for name in (address.host, target.host):
            with suppress(ValueError):
                hosts.append(parse_host(name))
        upstream = Upstream(Url("ssh", hosts[-1] if hosts else address.host, target.port, "", None), reason)
        if self._context.network.deny:
            with suppress(OSError):  # behind a jump host, only ssh may be able to resolve it
                hosts += await self._context.dialer.resolve(upstream.url.host, optional=True)
        for host in hosts:
            if denial := self._context.rules.denial(host, target.port):
                raise Rejected(403, f"blocked {address} ({denial.reason})", denial.reason)
        return upstream

    async def _run(self, exchange: Exchange, call: SshCall, upstream: Upstream, protocol: str) -> None:
        def record(event: NetworkEvent) -> None:
            self._context.record.add(upstream.fill_in(event, exchange.actor))

        client, failure = exchange.source.client, ""
        await client.send(h11.Response(status_code=200, headers=[("Transfer-Encoding", "chunked")]))
        record(NetworkEvent("connect"))
        ours, theirs = socket.socketpair()
        stream = _SshStream(exchange, ours)
        try:
            with ours, theirs:
                async with self._errands.open([theirs.fileno()]) as channel:
                    theirs.close()
                    running = asyncio.create_task(channel.call(RunSsh(*call, protocol), ErrandDone))
                    try:
                        await self._converse(stream, call, upstream, running)
                    finally:
                        running.cancel()
                        await asyncio.gather(running, return_exceptions=True)
        except Rejected as rejection:
            failure = rejection.message
            if rejection.status < 500:
                record(NetworkEvent("connect", rule=Reason("protocol", failure), outcome="blocked"))
            else:
                record(NetworkEvent("connect", error=failure, outcome="failed"))
        finally:
            record(NetworkEvent("close", sent=stream.sent, received=stream.received))
        trailers = [("Failure", quote(printable(failure)))] if failure else []
        await client.send(h11.EndOfMessage(headers=trailers))

    async def _converse(
        self, stream: "_SshStream", call: SshCall, upstream: Upstream, running: Awaitable[object]
    ) -> None:
        if call.service.startswith("git-lfs-authenticate"):
            reply = await stream.whole_output()
            await running
            return await stream.to_client(
                self._lfs.ticket_for_login(call.address, upstream, upstream.url.host, reply)
            )
        with ExitStack() as recording:
            is_push = call.service == "git-receive-pack"
            sending = asyncio.create_task(
                self._push(stream, call.address, recording) if is_push else stream.send_rest()
            )
            receiving = asyncio.create_task(stream.receive_all())
            try:
                await asyncio.wait([sending, receiving], return_when=asyncio.FIRST_COMPLETED)
                was_refused = sending.done() and sending.result() is False
                if not was_refused:
                    await receiving
                    await running
            finally:
                for task in (sending, receiving):
                    task.cancel()
                await asyncio.gather(sending, receiving, return_exceptions=True)

    async def _push(self, stream: "_SshStream", address: RemoteAddress, recording: ExitStack) -> bool:
        """False if it was refused. The server has then seen nothing of it."""
        exchange = stream.exchange
        judged = await self._wall.judge_push(exchange, address, None)
        if judged and judged.refusal is not None:
            if not judged.refusal:
                raise Rejected(403, f"blocked a push to {address}")
            await stream.to_client(judged.refusal)
            if judged.push.has_pack:
                await exchange.discard_body()
            return False
        if judged:
            stream.tap = recording.enter_context(self._wall.recording(address, exchange.actor, judged)).feed
            await stream.to_server(judged.head)
        if judged and judged.push.has_pack:
            await stream.send_rest()
        else:
            stream.end_input()
        return True


class _SshStream:
    def __init__(self, exchange: Exchange, ssh: socket.socket) -> None:
        self.exchange = exchange
        self.sent = self.received = 0
        self.tap: Callable[[bytes], None] | None = None
        self._ssh, self._loop = ssh, asyncio.get_running_loop()
        ssh.setblocking(False)

    async def to_server(self, data: bytes) -> None:
        with suppress(OSError):  # ssh has ended, and will say why
            await self._loop.sock_sendall(self._ssh, data)
            self.sent += len(data)

    async def to_client(self, data: bytes) -> None:
        await self.exchange.source.client.send(h11.Data(data))

    async def send_rest(self) -> None:
        while piece := await self.exchange.take(None):
            await self.to_server(piece)
        self.end_input()

    def end_input(self) -> None:
        with suppress(OSError):
            self._ssh.shutdown(socket.SHUT_WR)

    async def receive_all(self) -> None:
        while data := await self._from_server():
            if self.tap:
                self.tap(data)
            await self.to_client(data)

    async def whole_output(self) -> bytes:
        self.end_input()
        output = b""
        while len(output) < LONGEST_READ_BODY and (data := await self._from_server()):
            output += data
        if len(output) >= LONGEST_READ_BODY:
            raise Rejected(502, "the LFS server's reply is too long")
        return output

    async def _from_server(self) -> bytes:
        await asyncio.sleep(0)  # Reading does not yield while its socket is ready.
        try:
            data = await self._loop.sock_recv(self._ssh, READ_SIZE)
        except ConnectionResetError:  # ssh left some input unread
            return b""
        self.received += len(data)
        return data
