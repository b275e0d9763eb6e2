"""Fits the policy and the command line to the agent that a profile describes."""

import functools
import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sandbox.agents import sign_in
from sandbox.agents.providers import ModelProvider, find_providers, is_set, needs_sign_in
from sandbox.agents.setting_edits import edits_for, variables_of
from sandbox.agents.shielding import shield
from sandbox.agents.subscriptions import brokers_sign_ins, is_subcommand
from sandbox.agents.user_settings import UserSettings
from sandbox.core.errors import SandboxError
from sandbox.core.folders import Folders
from sandbox.core.gateway.plan import NetworkPlan
from sandbox.core.policy.hosts import judge_host, rule_for
from sandbox.core.policy.model import CredentialSettings, NetworkSettings, Policy, Rule
from sandbox.core.policy.options import Options


class AgentLaunch(NamedTuple):
    command: list[str]
    environment: dict[str, str]
    notes: list[str]


def survey(
    policy: Policy, environ: Mapping[str, str], folders: Folders
) -> tuple[UserSettings, list[ModelProvider]]:
    if "name" not in policy.agent:
        raise SandboxError('the [agent] table needs a name, such as name = "my-agent"')
    settings = UserSettings(policy, environ, folders)
    return settings, find_providers(policy, settings, sign_in.shared_entries(policy.agent, folders))


def adapt_policy(
    policy: Policy, command: Sequence[str], project: str, environ: Mapping[str, str], folders: Folders
) -> Policy:
    """Adds the providers' hosts, ports and credentials, and shields the real settings."""
    settings, providers = survey(policy, environ, folders)
    _refuse_two_agents(policy, command)
    network = policy.network if policy.network.switched_off else _network(policy, command, providers)
    policy = policy._replace(network=network, credentials=_credentials(policy, providers))
    return shield(policy, settings, project, folders)


def _network(policy: Policy, command: Sequence[str], providers: list[ModelProvider]) -> NetworkSettings:
    """Opens the providers that the agent reaches without the broker, and what a sign-in needs."""
    in_use = [provider for provider in providers if provider.in_use]
    direct = [provider for provider in in_use if not provider.is_brokered]
    asks = _asks_to_sign_in(policy, command)
    signing_in = asks or needs_sign_in(providers)
    if signing_in:
        chosen = [] if asks else [each for each in in_use if each.chosen]
        direct += [provider for provider in chosen or providers if provider.table.get("hosts")]

    network = policy.network
    allow, host_ports = list(network.allow), list(network.host_ports)
    for provider in direct:
        source = f"{policy.agent['name']}: provider {provider.name}"
        if not provider.url.is_loopback:
            allow.append(Rule(rule_for(provider.url.host, provider.url.port), source))
        elif not _is_server_inside(policy, command, provider):
            host_ports.append(provider.url.port)
        if signing_in or provider.signed_in or not (provider.url_place or provider.key):
            allow += [Rule(host, source) for host in provider.table.get("hosts", ())]
    ports = policy.agent.get("sign_in", {}).get("ports", ()) if signing_in else ()
    callbacks = [port for port in ports if port not in host_ports and _is_free(port)]
    return network._replace(
        allow=tuple(dict.fromkeys(allow)),
        deny=(*network.deny, *_unneeded(policy)),
        host_ports=tuple(dict.fromkeys(host_ports)),
        publish=tuple(dict.fromkeys([*network.publish, *callbacks])),
    )


def _credentials(policy: Policy, providers: list[ModelProvider]) -> tuple[CredentialSettings, ...]:
    """One that the user declares wins over a provider's."""
    credentials = {credential.name: credential for credential in policy.credentials}
    for provider in providers:
        if provider.is_brokered and (key := provider.key):
            brokered = CredentialSettings(key.variable, str(provider.url), key.header, habits=key.habits)
            if (
                provider.table.get("keeps_address")
                and not provider.url_place
                and brokers_sign_ins(policy.agent)
            ):
                habits = key.habits._replace(keeps_address=True)
                brokered = brokered._replace(hosts=(provider.url.authority,), habits=habits)
            credentials.setdefault(key.variable, brokered)
    return tuple(credentials.values())


def _refuse_two_agents(policy: Policy, command: Sequence[str]) -> None:
    """The later profile's name would give the command another agent's home and sign-in."""
    name, program = policy.agent["name"], os.path.basename(command[0]) if command else ""
    if program in policy.layers and name in policy.layers[policy.layers.index(program) + 1 :]:
        raise SandboxError(f"the profiles {program} and {name} each describe an agent; use one at a time")


def _unneeded(policy: Policy) -> Iterator[Rule]:
    """Spares the user a question at every start, and yields to a rule of theirs that allows the host."""
    for host in policy.agent.get("unneeded_hosts", ()):
        if judge_host(policy.network, host).decision == "ask":
            yield Rule(host, f"{policy.agent['name']}: not needed; --allow-host {host} lifts this")


def _is_the_agent(policy: Policy, command: Sequence[str]) -> bool:
    """Not so in `sandbox run -p AGENT sh`, where the agent's arguments would not fit."""
    return bool(command) and os.path.basename(command[0]) == policy.agent["name"]


def _asks_to_sign_in(policy: Policy, command: Sequence[str]) -> bool:
    return is_subcommand(command, policy.agent.get("sign_in", {}).get("commands", ()))


def _is_server_inside(policy: Policy, command: Sequence[str], provider: ModelProvider) -> bool:
    """A script that was handed a loopback URL by --env may mean to listen there itself."""
    return is_set(policy, provider.url_place) and not _is_the_agent(policy, command)


@functools.cache  # on a reload, the port is taken by this very session
def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def broker_environ(policy: Policy, environ: Mapping[str, str], folders: Folders) -> dict[str, str]:
    """The host's variables, and under their credentials' names the keys that only settings hold."""
    keys = (provider.key for provider in survey(policy, environ, folders)[1] if provider.is_brokered)
    return {**environ, **{key.variable: key.value for key in keys if key and key.value}}


def adapt_launch(
    policy: Policy,
    command: Sequence[str],
    options: Options,
    environ: Mapping[str, str],
    folders: Folders,
    network: NetworkPlan,
) -> AgentLaunch:
    agent = policy.agent
    settings, providers = survey(policy, environ, folders)
    edits = edits_for(agent, providers, settings, network)
    own = variables_of(edits.default) | variables_of(edits.set)
    groups = list(agent.get("arguments", ()))
    if options.acp and _is_the_agent(policy, command):
        command = _speaking_acp(policy, command)
    if options.auto:
        _check_auto(policy, command, options)
        groups += agent["auto"].get("arguments", ())
        own |= agent["auto"].get("set", {})
    # Some agents refuse an option that is given twice.
    added = [word for group in groups if not _holds(command, group) for word in group]
    at = 2 if command[1:] and command[1] in agent.get("arguments_after", ()) else 1
    arguments = [*command[:at], *added, *command[at:]] if _is_the_agent(policy, command) else list(command)
    exposed = _keys_inside(policy, providers, settings) - own.keys() - network.environment.keys()
    notes = [f"{name} is not brokered: the sandbox sees its real value" for name in sorted(exposed)]
    return AgentLaunch(arguments, own, [*notes, *_notes(policy, command, providers)])


def _check_auto(policy: Policy, command: Sequence[str], options: Options) -> None:
    name, auto = policy.agent["name"], policy.agent.get("auto")
    if auto is None:
        raise SandboxError(f"--auto: the profile for {name} has no [agent.auto] table")
    if auto.get("arguments") and not _is_the_agent(policy, command):
        raise SandboxError(f"--auto adds a flag of {name}, but the command is {command[0]}")
    if auto.get("arguments") and options.acp:
        raise SandboxError(f"--auto: {name}'s flag does not go with --acp; use the editor's modes")


def _speaking_acp(policy: Policy, command: Sequence[str]) -> Sequence[str]:
    if not (words := list(policy.agent.get("acp", ()))) and not command[1:]:
        raise SandboxError(
            f"--acp: the profile for {command[0]} has no `acp` arguments; to run an adapter for it: "
            f"sandbox run --acp -p {policy.agent['name']} ADAPTER"
        )
    return command if _holds(command, words) else [command[0], *words, *command[1:]]


def _keys_inside(policy: Policy, providers: list[ModelProvider], settings: UserSettings) -> set[str]:
    places = [place for provider in providers for place in provider.places("key")]
    places += [provider.key.place for provider in providers if provider.key]
    names = {place.keys[0] for place in places if place.file is None and settings.value(place)}
    passed = {rule.text for rule in policy.environment.passed} - {each.name for each in policy.credentials}
    return names & {*policy.environment.set, *passed}


def _holds(command: Sequence[str], group: list[str]) -> bool:
    return any(list(command[start : start + len(group)]) == group for start in range(1, len(command)))


def _notes(policy: Policy, command: Sequence[str], providers: list[ModelProvider]) -> Iterator[str]:
    name, how = policy.agent["name"], policy.agent.get("sign_in", {})
    if policy.network.switched_off:
        return
    for provider in providers:
        if (key := provider.key) and key.value and not provider.is_brokered:
            yield f"{provider.url} is plain HTTP, so its key is not sent; a server that needs one needs https"
        elif key and provider.signed_in:
            yield f"{key.variable} is used in place of your sign-in to {name}; unset it to use the sign-in"
    unready, asks = needs_sign_in(providers), _asks_to_sign_in(policy, command)
    if "how" in how and unready and not asks:
        yield f"{name} has no key and is not signed in here. Sign in once, for every project: {how['how']}"
    if unready or asks:
        ports = how.get("ports", ())
        if offered := [f"http://localhost:{port}" for port in ports if port in policy.network.publish]:
            yield f"a sign-in through your browser can return to {' or '.join(offered)}"
        for port in ports:
            if port not in policy.network.publish:
                yield f"port {port} is taken on the host, so a sign-in cannot return to it"
