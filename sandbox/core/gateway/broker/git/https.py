"""Git's smart HTTP, with the login from the user's credential helper and with the user's TLS settings."""

import asyncio
import re
from typing import NamedTuple

from sandbox.core.gateway.broker.asking import listed_request, upstream_by_host_rules
from sandbox.core.gateway.broker.errands import Errands
from sandbox.core.gateway.broker.exchange import ANONYMOUS, CLIENT_IDLE_SECONDS, Exchange, Login
from sandbox.core.gateway.broker.git.lfs import LfsProxy, LfsServer
from sandbox.core.gateway.broker.git.wall import GitWall
from sandbox.core.gateway.broker.keys import Credential
from sandbox.core.gateway.broker.masking import secrets_of
from sandbox.core.gateway.broker.rewriting import Rejected, swap_stand_in
from sandbox.core.gateway.broker.upstreams import Upstream
from sandbox.core.gateway.context import GatewayContext
from sandbox.core.gateway.urls import Url, basic_auth, parse_url
from sandbox.core.git.addresses import RemoteAddress, checked
from sandbox.core.ipc.errands import FetchedSecret, FetchGitLogin, HttpSettings, ReadHttpSettings
from sandbox.core.ipc.messages import LFS_STAND_IN

_ENDINGS = (
    r"GET (?P<path>/[^?#]*)/info/refs\?service=git-(?P<service>upload|receive)-pack",
    r"POST (?P<path>/[^?#]*)/git-(?P<service>upload|receive)-pack",
    r"(?:GET|POST) (?P<path>/[^?#]*)/info/(?P<service>lfs)(?P<rest>/(?:objects/batch|locks(?:[/?].*)?))",
)
_RESULT = "application/x-git-receive-pack-result"
_MOST_SERVERS = 256


class GitRequest(NamedTuple):
    address: RemoteAddress
    service: str  # upload, receive or lfs
    rest: str  # of an LFS request's target


def git_request(origin: Url, method: str, target: str) -> GitRequest | None:
    for ending in _ENDINGS:
        if match := re.fullmatch(ending, f"{method} {target}"):
            address = checked(RemoteAddress(origin.scheme, "", str(origin.host), origin.port, match["path"]))
            return address and GitRequest(address, match["service"], match.groupdict().get("rest", ""))
    return None


class HelperLogin(Login):
    """As git does, it asks the helper only once the server wants a login."""

    def __init__(self, errands: Errands, address: RemoteAddress, settings: HttpSettings) -> None:
        self.settings = settings
        self._errands, self._address = errands, address
        self._asking = asyncio.Lock()
        self._secret = ""
        lines = (each.partition(":") for each in settings.headers)  # from http.extraHeader
        extra = [(name.strip(), value.strip()) for name, _, value in lines]
        self.headers = self._extra = [(name.encode(), value.encode()) for name, value in extra]
        self.secrets = [secret for _, value in extra for secret in secrets_of(value)]

    async def renew(self) -> bool:
        if any(name.lower() == b"authorization" for name, _ in self._extra):
            return False
        before = self._secret
        async with self._asking:
            if self._secret == before:
                self._secret = (await self._errands.run(FetchGitLogin(self._address), FetchedSecret)).text
        if self._secret:
            basic = basic_auth(self._secret)
            self.headers = [*self._extra, (b"Authorization", basic.encode())]
            self.secrets = list(dict.fromkeys([*self.secrets, *secrets_of(basic)]))
        return bool(self._secret)

    def refusal(self) -> Rejected | None:
        """With no login of ours, the client may have one of its own."""
        if not self.secrets:
            return None
        return Rejected(
            502, f"{self._address.origin} refused your login; it may have expired, so renew it on the host"
        )


class GitOverHttps:
    def __init__(self, context: GatewayContext, errands: Errands, wall: GitWall, lfs: LfsProxy) -> None:
        self._context, self._errands, self._wall, self._lfs = context, errands, wall, lfs
        self._logins: dict[str, HelperLogin] = {}

    async def serve(
        self, exchange: Exchange, origin: Url, request: GitRequest, credential: Credential | None
    ) -> None:
        """`credential` has this origin among its hosts."""
        exchange.is_for_git = request.service != "lfs"
        if swap_stand_in(exchange.header("authorization").encode("latin-1"), LFS_STAND_IN, ""):
            exchange.drop_header("authorization")
        upstream, login = await self._upstream_and_login(exchange, origin, request.address, credential)
        exchange.destination = upstream
        if upstream.standing != "named" or upstream.reason.kind == "host port":
            # It goes by the host rules, with no login. Only a 401 makes it a question about the user's.
            response = await exchange.send(upstream)
            is_first = exchange.method == "GET" and not exchange.header("authorization")
            if response.status_code != 401 or not is_first:
                return await exchange.pass_on(response)
            try:
                upstream, login = await self._with_helper(exchange, origin, request.address)
            except Rejected:  # the client may yet have a login of its own
                return await exchange.pass_on(response)
        if request.service == "lfs":
            path = f"{request.address.path}/info/lfs"
            server = LfsServer(request.address, upstream, path, login, origin.host)
            await self._lfs.serve_api(exchange, server, request.rest)
        elif request.service == "receive" and exchange.method == "POST":
            await self._push(exchange, request.address, upstream, login)
        else:
            await exchange.peek()  # so that it can be sent again
            response = await exchange.send(upstream, login)
            is_pack = exchange.method == "POST" and response.status_code == 200
            await exchange.pass_on(response, is_packed=is_pack)

    async def _upstream_and_login(
        self, exchange: Exchange, origin: Url, address: RemoteAddress, credential: Credential | None
    ) -> tuple[Upstream, Login]:
        """Tries the credential, then the user's git login, then no login.

        A host that is open anyway gets no login at first, unless the repository is confirmed.
        """
        context = self._context
        if denial := context.rules.denial(origin.host, origin.port):
            raise Rejected(403, f"blocked {origin.authority} ({denial.reason})", denial.reason)
        is_confirmed = self._wall.confirmed(address, exchange)
        if credential and (
            credential.is_in(exchange) or (not is_confirmed and credential.may_go_without(exchange))
        ):
            refs = f"{address.path}/info/refs"
            if credential.permits("GET", origin, refs) or listed_request(context, "GET", origin, refs):
                return Upstream(origin, credential.reason), await credential.login_for(exchange)
            if credential.is_in(exchange):
                reason = await self._wall.confirm(address, exchange)
                return Upstream(origin, reason), await credential.login_for(exchange)
        decision = context.rules.judge(origin.host, origin.port).decision
        is_open = decision == "allow" or (origin.is_loopback and origin.port in context.network.host_ports)
        if is_confirmed or not (is_open or (exchange.actor, origin) in context.approved_hosts):
            try:
                return await self._with_helper(exchange, origin, address)
            except Rejected as refusal:
                if not (refusal.is_unheard and decision == "ask"):
                    raise
        return await upstream_by_host_rules(context, exchange.actor, origin), ANONYMOUS

    async def _with_helper(
        self, exchange: Exchange, origin: Url, address: RemoteAddress
    ) -> tuple[Upstream, Login]:
        exchange.destination = Upstream(origin, reason := await self._wall.confirm(address, exchange))
        if address.key not in self._logins:
            settings = await self._errands.run(ReadHttpSettings(address), HttpSettings)
            self._logins.setdefault(address.key, HelperLogin(self._errands, address, settings))
            if len(self._logins) > _MOST_SERVERS:
                del self._logins[next(iter(self._logins))]
        login = self._logins[address.key]
        proxy = parse_url(login.settings.proxy) if login.settings.proxy else None
        return Upstream(origin, reason, trust=login.settings.trust, proxy=proxy), login

    async def _push(
        self, exchange: Exchange, address: RemoteAddress, upstream: Upstream, login: Login
    ) -> None:
        if exchange.header("content-encoding") not in ("", "identity"):
            raise Rejected(400, f"refused a compressed push to {address}, which cannot be judged")
        if not (judged := await self._wall.judge_push(exchange, address, CLIENT_IDLE_SECONDS)):
            raise Rejected(400, f"refused an empty push to {address}")
        if judged.refusal is not None:
            await exchange.discard_body()
            return await exchange.answer(judged.refusal, _RESULT, 200 if judged.refusal else 403)
        if judged.push.has_pack:
            exchange.put_back(judged.head)
            await exchange.peek()  # a small one can then be sent again
        else:
            await exchange.discard_body()
        with self._wall.recording(address, exchange.actor, judged) as report:
            response = await exchange.send(
                upstream, login, body=None if judged.push.has_pack else judged.head
            )
            if response.status_code != 200:
                report.results |= {each.ref: f"HTTP {response.status_code}" for each in judged.push.updates}
            await exchange.pass_on(response, report.feed)
