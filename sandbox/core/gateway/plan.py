"""What the gateway will do, and what the sandbox is told."""

from typing import TYPE_CHECKING, NamedTuple

from sandbox.core.errors import SandboxError
from sandbox.core.ipc.messages import RegistryLogin, SignIns
from sandbox.core.policy.model import NetworkSettings, RemoteAccess, Rules
from sandbox.core.policy.shapes import port_sides
from sandbox.core.walls.broker_inside import BrokerInside

if TYPE_CHECKING:
    from sandbox.core.gateway.broker.credentials import Brokered
    from sandbox.core.gateway.git_plan import GitPlan
    from sandbox.core.gateway.proxy_settings import Proxies


class NetworkPlan(NamedTuple):
    network: NetworkSettings  # the policy's table, with the registries' hosts and ports added
    environment: dict[str, str]  # set inside, over the profile's
    read: tuple[str, ...] = ()  # host files to show read-only
    brokered: tuple["Brokered", ...] = ()
    registry_rules: Rules = ()
    proxies: "Proxies | None" = None
    authorities: tuple[str, ...] = ()  # CA files and folders that the broker trusts beside the system's
    notes: tuple[str, ...] = ()  # printed at launch
    warnings: tuple[str, ...] = ()  # those of the notes that no flag silences
    logins: tuple[RegistryLogin, ...] = ()
    sign_ins: SignIns | None = None
    git: "GitPlan | None" = None
    access: RemoteAccess = RemoteAccess()
    inside: BrokerInside = BrokerInside()
    trusts_at_once: bool = False  # some client reads its trust store before it connects

    @property
    def needs_gateway(self) -> bool:
        """For more than git's door."""
        network = self.network
        return bool(network.mode != "none" or network.host_ports or network.publish or self.brokered)

    def check_ports(self) -> None:
        """Raises SandboxError."""
        if self.network.host_ports and self.network.deny:
            from sandbox.core.policy.hosts import HostRules

            for port in self.network.host_ports:
                if denial := HostRules(self.network).denial_of_host_port(port):
                    raise SandboxError(f"host port {port} cannot be opened ({denial.reason})")
        published = [port_sides(each) for each in self.network.publish]
        for host, inside in published:
            if both := {host, inside}.intersection(self.network.host_ports):
                raise SandboxError(
                    f"port {min(both)} is both a host port and published; it can lead only one way"
                )
        for name, url in ((each.name, url) for each in self.brokered for url in each.destinations):
            if url.is_loopback and url.port in dict(published):
                raise SandboxError(
                    f"port {url.port} is published and is {name}'s upstream, "
                    "which would hand the key to the sandbox"
                )

    @property
    def ports_inside(self) -> set[int]:
        return {*self.network.host_ports, *(port_sides(each)[1] for each in self.network.publish)}

    @property
    def brokered_remotes(self) -> tuple[str, ...]:
        return self.git.judged_on_the_wire(self.access) if self.git else ()

    @property
    def can_grant_hosts(self) -> bool:
        """Whether host rules that are added while the session runs take effect."""
        return self.needs_gateway and not self.network.switched_off

    @property
    def secrets(self) -> tuple[str, ...]:
        return tuple(credential.key for credential in self.brokered if credential.is_secret)

    def __repr__(self) -> str:
        """Never with a secret."""
        return "\n".join(self.describe())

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
        lines += [f"request {rule.text}: sent without asking ({rule.source})" for rule in network.requests]
        for login in self.logins:
            doubt = login.named_by and f", after a yes, since only {login.named_by} names it"
            lines.append(f"broker {login.client}'s login: for reading below {login.prefix}{doubt}")
        for provider in self.sign_ins.providers if self.sign_ins else ():
            lines.append(
                f"broker the sign-in to {provider.name}: TLS ends here for {', '.join(provider.hosts)}"
            )
        lines += self._describe_git(self.git) if self.git else []
        lines += self.proxies.describe() if self.proxies else []
        lines += [f"certificates from {path}" for path in self.authorities]
        return lines + list(self.notes)

    def _describe_git(self, git: "GitPlan") -> list[str]:
        lines = [
            f"git fetch {address}: with your login ({rule.source})" for address, rule in self.access.remotes
        ]
        lines += [
            f"git push {branch} to {address} ({rule.source})" for address, branch, rule in self.access.pushes
        ]
        if git.door.carries_ssh:
            lines.append(
                f"git asks about any other repository or ref at {', '.join([*git.door.origins, 'ssh hosts'])}"
            )
        if git.door.signs:
            lines.append("git signs commits and tags with a key that stays outside")
        return lines


_MODES = {
    "none": "mode none: no host can be reached",
    "allowlist": "mode allowlist: TCP to the allowed hosts only",
    "open": "mode open: TCP to any public address; the host and private networks stay closed",
}
