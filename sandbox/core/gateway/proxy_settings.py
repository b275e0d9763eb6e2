"""HTTPS_PROXY, HTTP_PROXY and NO_PROXY: which way an allowed connection leaves the host."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.gateway.urls import Url, parse_url
from sandbox.core.policy.hosts import Host, HostRule, parse_host_rule

VARIABLES = ("HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY")


class Proxies(NamedTuple):
    https: Url | None
    http: Url | None  # for port 80
    exempt: tuple[HostRule, ...]

    @classmethod
    def of(cls, environ: Mapping[str, str]) -> "Proxies | None":
        exempt = _setting(environ, "NO_PROXY").replace(",", " ").split()
        if "*" in exempt:
            return None
        https, http = _proxy(environ, "HTTPS_PROXY"), _proxy(environ, "HTTP_PROXY")
        return cls(https, http or https, _exemptions(exempt)) if https or http else None

    def choose(self, host: Host, port: int | None) -> Url | None:
        """With no port: the proxy that some connection to this host would take."""
        if any(rule.covers(host) and (not rule.ports or port in rule.ports) for rule in self.exempt):
            return None
        return self.http if port in (80, None) else self.https

    def describe(self) -> list[str]:
        proxies = dict.fromkeys(filter(None, (self.https, self.http)))
        return [f"proxy {proxy.authority}: carries allowed traffic, except to NO_PROXY" for proxy in proxies]


def proxy_variables(environ: Mapping[str, str]) -> dict[str, str]:
    return {variable: _setting(environ, variable) for variable in VARIABLES}


def _setting(environ: Mapping[str, str], variable: str) -> str:
    return (environ.get(variable.lower()) or environ.get(variable, "")).strip()


def _proxy(environ: Mapping[str, str], variable: str) -> Url | None:
    if not (text := _setting(environ, variable)):
        return None
    if "://" in text and not text.lower().startswith("http://"):
        raise SandboxError(
            f"{variable} names a proxy that is not http://, the only kind supported; "
            "point it at the proxy's HTTP port, or unset it"
        )
    try:
        return parse_url(text if "://" in text else f"http://{text}")
    except ValueError as error:
        raise SandboxError(f"{variable} {error}") from None


def _exemptions(entries: list[str]) -> tuple[HostRule, ...]:
    """A name stands for its subdomains too. As in curl, an entry that means nothing is passed over."""
    rules = []
    for entry in entries:
        with suppress(ValueError):
            rule = parse_host_rule(entry.removeprefix("*").removeprefix("."), denying=True)
            rules.append(rule)
            if isinstance(rule.host, str):
                rules.append(rule._replace(host=f"*.{rule.host}"))
    return tuple(rules)
