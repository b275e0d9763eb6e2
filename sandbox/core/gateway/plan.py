"""Policy + the host's settings -> what the gateway will do, and what the sandbox is told.

Every launch imports this module, so what only a network needs is imported on demand.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.policy.model import NetworkSettings, Policy, Rules

if TYPE_CHECKING:
    from sandbox.core.gateway.broker.credentials import Brokered
    from sandbox.core.gateway.proxy_settings import Proxies


class NetworkPlan(NamedTuple):
    network: NetworkSettings  # the policy's table, with the registries' hosts and ports added
    environment: dict[str, str]  # set inside, over the profile's
    read: tuple[str, ...] = ()  # host files to show read-only
    brokered: tuple["Brokered", ...] = ()
    registry_rules: Rules = ()
    proxies: "Proxies | None" = None
    authorities: tuple[str, ...] = ()  # CA files and folders that the broker trusts beside the system's
    notes: tuple[str, ...] = ()  # warnings, printed at launch

    @property
    def needs_gateway(self) -> bool:
        network = self.network
        return bool(network.mode != "none" or network.host_ports or network.publish or self.brokered)

    @property
    def can_grant_hosts(self) -> bool:
        """Whether host rules that are added while the session runs take effect."""
        return self.needs_gateway and not self.network.switched_off

    @property
    def secrets(self) -> tuple[str, ...]:
        return tuple(credential.key for credential in self.brokered if credential.is_secret)

    @property
    def base_urls(self) -> dict[str, str]:
        return {credential.name: credential.base_url for credential in self.brokered}

    def with_registries(self, network: NetworkSettings) -> NetworkSettings:
        """A reloaded table, with the registries that were found at launch."""
        return network._replace(allow=network.allow + self.registry_rules)

    def describe(self) -> list[str]:
        network = self.network
        lines = [_MODES[network.mode]]
        if network.mode != "none":
            lines += [f"allow {rule.text} ({rule.source})" for rule in network.allow]
            lines += ["ask about other hosts"] if network.unlisted == "ask" else []
        if self.needs_gateway:
            lines += [f"deny {rule.text} ({rule.source})" for rule in network.deny]
        lines += [f"host port {port}: reaches the host's loopback" for port in network.host_ports]
        lines += [f"publish {port}: offered on the host's loopback" for port in network.publish]
        lines += [credential.describe() for credential in self.brokered]
        lines += self.proxies.describe() if self.proxies else []
        lines += [f"certificates from {path}" for path in self.authorities]
        return lines + list(self.notes)


_MODES = {
    "none": "mode none: no host can be reached",
    "allowlist": "mode allowlist: TCP to the allowed hosts only",
    "open": "mode open: TCP to any public address; the host and private networks stay closed",
}


def plan_network(
    policy: Policy, environ: Mapping[str, str], folders: Folders, project: str | None = None
) -> NetworkPlan:
    """No setting is read, and no program is run, from inside `project`."""
    network = policy.network
    if network.switched_off:
        network = network._replace(mode="none")
    plan = NetworkPlan(network, {})
    if network.mode != "none" and network.registries:
        plan = _add_registries(plan, environ, folders, project)
    if both := set(plan.network.host_ports) & set(network.publish):
        raise SandboxError(f"port {min(both)} is both a host port and published; it can lead only one way")
    if policy.credentials:
        plan = _add_credentials(plan, policy, {**environ, **policy.environment.set}, folders)
    return _add_host_settings(plan, environ) if plan.can_grant_hosts else plan


def _add_registries(
    plan: NetworkPlan, environ: Mapping[str, str], folders: Folders, project: str | None
) -> NetworkPlan:
    from sandbox.core.gateway.registries import find_registries

    found = find_registries(plan.network.registries, environ, folders, project)
    plan = plan._replace(
        registry_rules=tuple(found.rules), environment=found.environment, notes=tuple(found.notes)
    )
    host_ports = tuple(dict.fromkeys((*plan.network.host_ports, *found.host_ports)))
    return plan._replace(network=plan.with_registries(plan.network)._replace(host_ports=host_ports))


def _add_credentials(
    plan: NetworkPlan, policy: Policy, environ: Mapping[str, str], folders: Folders
) -> NetworkPlan:
    present = [credential for credential in policy.credentials if environ.get(credential.name, "").strip()]
    if not present:
        return plan
    if plan.network.switched_off:
        return plan._replace(notes=tuple(f"{each.name} is not brokered: --net none" for each in present))
    from sandbox.core.gateway.broker.credentials import plan_credentials

    brokered = plan_credentials(present, environ, folders, {*plan.network.host_ports, *plan.network.publish})
    for credential in brokered:
        if credential.upstream.is_loopback and credential.upstream.port in plan.network.publish:
            raise SandboxError(
                f"port {credential.upstream.port} is published and is {credential.name}'s upstream, "
                "which would hand the key to the sandbox"
            )
    variables = {name: value for credential in brokered for name, value in credential.variables().items()}
    return plan._replace(brokered=brokered, environment=plan.environment | variables)


def _add_host_settings(plan: NetworkPlan, environ: Mapping[str, str]) -> NetworkPlan:
    from sandbox.core.gateway.authorities import GENERAL_VARIABLES, VARIABLES, find_authorities
    from sandbox.core.gateway.proxy_settings import Proxies

    # A registry's own CA setting has to pass the same checks as the host's variables.
    found = find_authorities({**environ, **plan.environment})
    kept = {name: value for name, value in plan.environment.items() if name not in VARIABLES}
    return plan._replace(
        environment=kept | found.environment,
        read=tuple(dict.fromkeys(found.read)),
        authorities=tuple(dict.fromkeys(filter(None, map(found.environment.get, GENERAL_VARIABLES)))),
        proxies=Proxies.of(environ),
        notes=(*plan.notes, *found.notes),
    )
