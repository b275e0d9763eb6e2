"""Host rules, and the verdict on a name, an address or a connection. Nothing here does I/O."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network, ip_interface, ip_network
from typing import NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.policy.addresses import (
    SYNTHETIC,
    Address,
    AddressScope,
    Range,
    carried,
    parse_address,
    scope_of,
)
from sandbox.core.policy.model import NetworkSettings, Rule, Verdict
from sandbox.core.policy.reasons import NO_NETWORK, Reason

Host = str | Address  # a str is a canonical name

WEB_PORTS = (80, 443)
EVERY_PORT = range(1, 65536)

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_LABEL = re.compile(r"[a-z0-9_-]{1,63}")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")
_USE_HOST_PORT = "loopback is never reached through a host rule; use --host-port PORT (network.host_ports)"


class HostRule(NamedTuple):
    host: str | Range  # a name, `*.name` or a range
    ports: range | None  # None: 80 and 443 in `allow`, every port in `deny`

    def covers(self, host: Host) -> bool:
        if not isinstance(self.host, str):
            return not isinstance(host, str) and (host in self.host or carried(host) in self.host)
        if not isinstance(host, str):
            return False
        return host.endswith(self.host[1:]) if self.host.startswith("*") else host == self.host


def canonical_name(text: str) -> str:
    """The one spelling that is both judged and dialled. Raises ValueError."""
    name = (text if text.isascii() else _punycode(text)).lower().removesuffix(".")
    labels = name.split(".")
    if len(name) > 253 or not all(map(_LABEL.fullmatch, labels)):
        raise ValueError(f"{text!r} is not a host name")
    # The C library would read 0x7f.1 or 2130706433 as an address.
    if _NUMBER.fullmatch(labels[-1]):
        raise ValueError(f"{text!r} is not a host name, nor an address written as four decimal numbers")
    return name


def _punycode(text: str) -> str:
    """Clients disagree on letters that IDNA 2003 rewrites (faß or fass), so those are refused."""
    try:
        encoded = text.encode("idna")
        if encoded.lower().decode("idna") == unicodedata.normalize("NFC", text.lower()):
            return encoded.decode()
    except UnicodeError:
        pass
    raise ValueError(f"{text!r} has no single ASCII spelling; write it in its xn-- form")


@lru_cache(64)
def parse_host(text: str) -> Host:
    try:
        return parse_address(text)
    except ValueError:
        return canonical_name(text)


def split_port(text: str) -> tuple[str, str | None]:
    """`host`, `host:port`, `[v6]`, `[v6]:port` or a bare IPv6 address."""
    if match := re.fullmatch(r"\[([^\]:]*:[^\]]*)\](?::(.*))?", text, re.DOTALL):
        return match[1], match[2]
    if text.count(":") == 1:
        host, _, port = text.partition(":")
        return host, port
    return text, None


def join_port(host: Host, port: int) -> str:
    return f"[{host}]:{port}" if ":" in str(host) else f"{host}:{port}"


def rule_for(host: Host, port: int | None) -> str:
    """The text of a rule that allows this connection."""
    return str(host) if port is None or port in WEB_PORTS else join_port(host, port)


def apparent_scope(host: Host) -> AddressScope:
    """Until it is resolved, any name but localhost counts as public."""
    if not isinstance(host, str):
        return scope_of(host)
    return "loopback" if host == "localhost" or host.endswith(".localhost") else "public"


def parse_host_rule(text: str, denying: bool = False) -> HostRule:
    """Raises ValueError, also for a rule that could never allow anything, unless it is `denying`."""
    if "://" in text:
        raise ValueError(f"{text!r} is a URL; give only its host, such as example.com or example.com:8443")
    host_text, port_text = split_port(text.strip())
    rule = HostRule(_parse_pattern(host_text), None if port_text is None else _parse_ports(port_text))
    if not denying and (obstacle := _obstacle(rule.host)):
        raise ValueError(f"{text!r}: {obstacle}")
    return rule


def _parse_pattern(text: str) -> str | Range:
    if text == "*":
        raise ValueError("'*' is not a host rule; use --net open for every host, or --net none for none")
    if "*" in text.removeprefix("*."):
        raise ValueError(f"{text!r}: a wildcard stands only at the start, as in *.example.com")
    if text.startswith("*."):
        return "*." + canonical_name(text[2:])
    if "/" not in text:
        host = parse_host(text)
        return host if isinstance(host, str) else ip_network(host)
    try:
        network = ip_network(text, strict=False)
    except ValueError:
        raise ValueError(f"{text!r} is not a range such as 10.1.0.0/16, and a rule has no path") from None
    if (address := ip_interface(text).ip) != network.network_address:
        raise ValueError(f"{text!r} has host bits set; write {network} for the range, or {address} alone")
    if isinstance(network, IPv6Network) and (mapped := network.network_address.ipv4_mapped):
        return IPv4Network((mapped, network.prefixlen - 96))
    return network


def _parse_ports(text: str) -> range:
    if text == "*":
        return EVERY_PORT
    if match := re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", text):
        first, last = int(match[1]), int(match[2] or match[1])
        if 1 <= first <= last <= 65535:
            return range(first, last + 1)
    raise ValueError(f"{text!r} is not a port from 1 to 65535, a range such as 8000-8100, or *")


def _obstacle(pattern: str | Range) -> str | None:
    if isinstance(pattern, str):
        return _USE_HOST_PORT if apparent_scope(pattern) == "loopback" else None
    if pattern[0] in SYNTHETIC and pattern[-1] in SYNTHETIC:
        return f"{SYNTHETIC} stands for names inside the sandbox; allow the host by its name"
    scopes = {scope_of(pattern[0]), scope_of(pattern[-1])}
    if scopes == {"multicast"}:
        return "only TCP leaves the sandbox, so a multicast address cannot be reached"
    return _USE_HOST_PORT if scopes == {"loopback"} else None


class HostRules:
    """The rules of one `[network]` table, parsed once."""

    def __init__(self, network: NetworkSettings) -> None:
        self._network = network
        self._allow = [(parse_host_rule(rule.text), rule) for rule in network.allow]
        self._deny = [(parse_host_rule(rule.text, denying=True), rule) for rule in network.deny]

    def named_ports(self) -> list[range]:
        return [parsed.ports for parsed, _ in self._allow + self._deny if parsed.ports]

    def denial(self, host: Host, port: int | None) -> Verdict | None:
        """With no port, only a rule that denies every port."""
        for parsed, rule in self._deny:
            ports = parsed.ports or EVERY_PORT
            if parsed.covers(host) and (ports == EVERY_PORT if port is None else port in ports):
                return Verdict("deny", Reason("denied", rule.text, rule.source))
        return None

    def denial_of_host_port(self, port: int) -> Verdict | None:
        """Naming the port is the user's exception to their own `deny`, but none to the floor's."""
        denials = filter(None, (self.denial(parse_host(name), port) for name in _LOOPBACK))
        return next((denial for denial in denials if denial.reason.is_floor), None)

    def judge(self, host: Host, port: int | None) -> Verdict:
        """A connection as the client asks for it or, with no port, a lookup."""
        denial = self.denial(host, port)
        if self._network.mode == "none" and not (denial and denial.reason.is_floor):
            return Verdict("deny", NO_NETWORK)
        if denial:
            return denial
        scope = apparent_scope(host)
        if scope in ("loopback", "multicast"):
            return _refused_scope(scope)
        for parsed, rule in self._allowing(host, port):
            # A wide range such as 0.0.0.0/0 does not open the metadata service by accident.
            if scope != "link-local" or _is_link_local(parsed.host):
                return Verdict("allow", Reason("rule", rule.text, rule.source))
        if scope == "link-local":
            return _refused_scope(scope)
        if self._network.mode == "open":
            if scope == "public":
                return Verdict("allow", Reason("open"))
            return Verdict(self._network.unlisted, Reason("private address"))
        return Verdict(self._network.unlisted, Reason("not listed"))

    def refusal_of_address(
        self, host: Host, port: int, address: Address, is_own: Callable[[Address], bool], approved: bool
    ) -> Verdict | None:
        """Why an allowed `host` may not be dialled at `address`. `approved`: a person said yes to it."""
        if denial := self.denial(address, port):
            return denial
        scope = scope_of(address)
        if isinstance(host, str) and scope not in ("public", "private"):
            return _refused_scope(scope)
        spelled_out = any(parsed.host == host for parsed, _ in self._allowing(host, port))
        if approved or spelled_out or any(self._allowing(address, port)):
            return None
        if scope != "public":
            return _refused_scope(scope)
        return Verdict("deny", Reason("own address")) if is_own(address) else None

    def _allowing(self, host: Host, port: int | None) -> Iterable[tuple[HostRule, Rule]]:
        for parsed, rule in self._allow:
            if parsed.covers(host) and (port is None or port in (parsed.ports or WEB_PORTS)):
                yield parsed, rule


def _refused_scope(scope: AddressScope) -> Verdict:
    return Verdict("deny", Reason("private address") if scope == "private" else Reason("address", scope))


def _is_link_local(pattern: str | Range) -> bool:
    return not isinstance(pattern, str) and scope_of(pattern[0]) == scope_of(pattern[-1]) == "link-local"


def parse_target(target: str) -> tuple[Host, int]:
    """HOST, HOST:PORT or a URL. The port is 443 unless given."""
    scheme, _, rest = target.strip().rpartition("://")
    host_text, port_text = split_port(rest.partition("/")[0] if scheme else rest)
    try:
        host = parse_host(host_text)
        ports = _parse_ports(port_text or ("80" if scheme.lower() == "http" else "443"))
    except ValueError as error:
        raise SandboxError(str(error)) from None
    if len(ports) > 1:
        raise SandboxError(f"{target!r} names several ports; ask about one")
    return host, ports[0]


def judge_host(network: NetworkSettings, target: str) -> Verdict:
    """The verdict on a target, without resolving it."""
    host, port = parse_target(target)
    rules = HostRules(network)
    if apparent_scope(host) == "loopback" and port in network.host_ports:
        return rules.denial_of_host_port(port) or Verdict("allow", Reason("host port", str(port)))
    return rules.judge(host, port)
