"""Which edits to a profile a running session can take, and which need a restart. No I/O."""

from collections.abc import Iterable

from sandbox.core.ipc.events import About, Grantable
from sandbox.core.ipc.requests import GRANTED_IN
from sandbox.core.policy.model import Policy, Rule, Rules


def with_edits(old: Policy, edited: Policy, has_network: bool, has_remotes: bool) -> Policy:
    """`old`, with each setting of `edited` that can change in this session."""
    network_keys = ["host_ports", "publish"]
    if has_network:
        network_keys += ["mode", "allow", "unlisted"]
    if has_network or has_remotes:
        network_keys += ["deny", "requests"]
    return old._replace(
        layers=edited.layers,
        files=edited.files,
        floor=edited.floor,
        filesystem=old.filesystem._replace(read=edited.filesystem.read, write=edited.filesystem.write),
        session=old.session._replace(refuse=edited.session.refuse),
        commands=old.commands if old.session.observe == "basic" else edited.commands,
        network=old.network._replace(**{key: getattr(edited.network, key) for key in network_keys}),
        git=edited.git._replace(sign=old.git.sign) if has_remotes else old.git,
    )


def allow_rules(policy: Policy, about: About) -> Rules:
    section, key = GRANTED_IN[about]
    rules: Rules = getattr(getattr(policy, section), key)
    return rules


def paths_and_ports(policy: Policy) -> dict[tuple[Grantable, str], Rule]:
    """An agent's callback ports are published only if they are free, which at a reload they are not."""
    network, callbacks = policy.network, policy.agent.get("sign_in", {}).get("ports", ())
    listed: dict[Grantable, Iterable[Rule]] = {
        "read": policy.filesystem.read,
        "write": policy.filesystem.write,
        "host port": (Rule(str(port), "a profile") for port in network.host_ports),
        "publish": (Rule(str(port), "a profile") for port in network.publish if port not in callbacks),
    }
    return {(about, rule.text): rule for about, rules in listed.items() for rule in rules}


def rules_of(policy: Policy) -> list[object]:
    """To compare two policies by, apart from their "always" answers."""

    def without_answers(rules: Rules) -> list[Rule]:
        return [rule for rule in rules if rule.origin != "answer"]

    sections = (
        policy.commands._replace(allow=()),
        policy.network._replace(allow=(), requests=()),
        policy.filesystem,
    )
    return [*sections, *(without_answers(allow_rules(policy, about)) for about in GRANTED_IN)]


def differences(applied: Policy, wanted: Policy) -> list[str]:
    """The names of the settings in which they differ."""
    names = []
    for section, ours, theirs in zip(Policy._fields, applied, wanted, strict=True):
        if ours and hasattr(ours, "_fields"):
            names += [
                f"{section}.{key}" for key in ours._fields if getattr(ours, key) != getattr(theirs, key)
            ]
        elif ours != theirs:
            names.append(section)
    return names
