"""Policy + the host's settings -> the network's plan.

Every launch imports this module, so what only a network needs is imported on demand.
"""

from collections.abc import Mapping
from contextlib import suppress

from sandbox.core.folders import Folders
from sandbox.core.gateway.plan import NetworkPlan
from sandbox.core.git.repository import find_repository
from sandbox.core.ipc.messages import SignIns
from sandbox.core.policy.model import Policy
from sandbox.core.walls.broker_inside import BrokerInside


def plan_network(
    policy: Policy,
    environ: Mapping[str, str],
    folders: Folders,
    project: str | None = None,
    sign_ins: SignIns | None = None,
) -> NetworkPlan:
    """No program is run from inside `project`, and what its settings name is only asked about."""
    network = policy.network
    if network.switched_off:
        network = network._replace(mode="none")
    plan = NetworkPlan(network, {})
    if network.mode != "none" and network.registries:
        plan = _add_registries(plan, environ, folders, project)
    if policy.credentials:
        plan = _add_credentials(plan, policy, {**environ, **policy.environment.set}, folders)
    plan.check_ports()
    if plan.can_grant_hosts:
        plan = add_host_settings(plan._replace(sign_ins=sign_ins), environ, project)
    with_hosts = [each for each in plan.brokered if each.hosts]
    has_remotes = not network.switched_off and bool(
        policy.git.remotes or policy.git.push or _has_remotes(project, folders)
    )
    if has_remotes or with_hosts or policy.git.sign or plan.sign_ins or plan.logins:
        from sandbox.core.gateway.broker_plan import add_broker

        # A credential's host may be a forge, and a push with its key must be judged too.
        has_remotes |= any(not each.settings.habits.keeps_address for each in with_hosts)
        plan = add_broker(plan, policy, environ, folders, project, has_remotes)
    return plan


def _has_remotes(project: str | None, folders: Folders) -> bool:
    with suppress(OSError):  # the walls' plan says what is wrong
        if repository := project and find_repository(project):
            values = repository.settings(folders.home).values
            return any(
                key.endswith("url") and ":" in value and value[0] != "/" for key, value in values.items()
            )
    return False


def _add_registries(
    plan: NetworkPlan, environ: Mapping[str, str], folders: Folders, project: str | None
) -> NetworkPlan:
    from sandbox.core.gateway.registries.clients import find_registries
    from sandbox.core.policy.hosts import judge_host, rule_for

    found = find_registries(plan.network.registries, environ, folders, project)
    plan = plan._replace(
        registry_rules=tuple(dict.fromkeys(found.rules)),
        environment=found.environment,
        logins=tuple(dict.fromkeys(found.logins)),
        inside=BrokerInside({path: text.encode() for path, text in found.files.items()}),
    )
    host_ports = tuple(dict.fromkeys((*plan.network.host_ports, *found.host_ports)))
    network = plan.with_registries(plan.network)._replace(host_ports=host_ports)
    for path, url in dict.fromkeys(found.unopened[:10]):
        if judge_host(network, url.origin).decision != "allow":
            flag = (
                f"--host-port {url.port}"
                if url.is_loopback
                else f"--allow-host {rule_for(url.host, url.port)}"
            )
            found.notes.append(
                f"{path} names {url.authority}, but a project's file opens no host; to allow it: {flag}"
            )
    return plan._replace(network=network, notes=tuple(found.notes))


def _add_credentials(
    plan: NetworkPlan, policy: Policy, environ: Mapping[str, str], folders: Folders
) -> NetworkPlan:
    present = [each for each in policy.credentials if environ.get(each.name, "").strip() or each.from_command]
    unset = (each for each in policy.credentials if each.hosts and each not in present)
    notes = (f"{each.name} is not set, so {', '.join(each.hosts)} gets no credential" for each in unset)
    plan = plan._replace(notes=(*plan.notes, *notes))
    if not present:
        return plan
    if plan.network.switched_off:
        return plan._replace(notes=tuple(f"{each.name} is not brokered: --net none" for each in present))
    from sandbox.core.gateway.broker.credentials import plan_credentials

    brokered = plan_credentials(present, environ, folders, plan.ports_inside)
    variables = {name: value for credential in brokered for name, value in credential.variables().items()}
    return plan._replace(brokered=brokered, environment=plan.environment | variables)


def add_host_settings(plan: NetworkPlan, environ: Mapping[str, str], project: str | None) -> NetworkPlan:
    from sandbox.core.gateway.authorities import VARIABLES, find_authorities
    from sandbox.core.gateway.proxy_settings import Proxies

    # A registry's own CA setting has to pass the same checks as the host's variables.
    found = find_authorities({**environ, **plan.environment}, Folders.of(environ), project)
    kept = {name: value for name, value in plan.environment.items() if name not in VARIABLES}
    return plan._replace(
        environment=kept | found.environment,
        read=tuple(dict.fromkeys(found.read)),
        authorities=tuple(dict.fromkeys(found.trusted)),
        proxies=Proxies.of(environ),
        notes=tuple(dict.fromkeys((*plan.notes, *found.notes))),
    )
